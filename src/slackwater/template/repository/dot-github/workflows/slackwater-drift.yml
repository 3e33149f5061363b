name: Slackwater drift

on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  stacks:
    uses: ./.github/workflows/slackwater-stacks.yml

  drift:
    needs: stacks
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.names) }}
    env:
      STACK: ${{ matrix.stack }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/slackwater
        with:
          kubeconfig: ${{ secrets.READ_KUBECONFIG }}
          git-token: ${{ secrets.SLACKWATER_GIT_TOKEN }}
      - name: Check
        run: slackwater drift --stack="$STACK" --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
      # Whoever can open a pull request can read the cache, and so the names and labels of all nodes and pods,
      # and their past replica counts.
      - name: Take a snapshot for the previews of forks
        id: snapshot
        if: ${{ !cancelled() && (github.event.repository.private || vars.PUBLISH_SNAPSHOTS == 'true') }}
        run: slackwater snapshot --stack="$STACK" "snapshots/$STACK"
      - if: ${{ !cancelled() && steps.snapshot.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: snapshots/${{ matrix.stack }}
          key: slackwater-snapshot/${{ matrix.stack }}/${{ github.run_id }}
