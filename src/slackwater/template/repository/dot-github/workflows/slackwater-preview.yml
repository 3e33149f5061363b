name: Slackwater preview

on: pull_request

permissions:
  contents: read

concurrency:
  group: slackwater-preview-${{ github.event.pull_request.number }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  stacks:
    uses: ./.github/workflows/slackwater-stacks.yml

  live:
    if: github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]'
    needs: stacks
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pull-requests: write
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.names) }}
    env:
      STACK: ${{ matrix.stack }}
    steps:
      - uses: actions/checkout@v5
        with:
          # HEAD is the merge that GitHub made, so its first parent is the base.
          fetch-depth: 2
          persist-credentials: false
      - uses: ./.github/actions/slackwater
        with:
          kubeconfig: ${{ secrets.READ_KUBECONFIG }}
          git-token: ${{ secrets.SLACKWATER_GIT_TOKEN }}
      # If the state is in a bucket, sign in to its cloud here, with read access.
      - name: Plan
        id: plan
        env:
          PULUMI_ORG: ${{ vars.PULUMI_ORG }}
          PULUMI_BACKEND_URL: ${{ secrets.PULUMI_BACKEND_URL }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.READ_PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        run: slackwater plan --stack="${PULUMI_ORG:+$PULUMI_ORG/}$STACK" --base HEAD^1 --format markdown > plan.md
      # A Prometheus that is down must not block a merge. If it needs a credential, add that to `env` here and above.
      - name: Backtest
        continue-on-error: true
        run: |
          echo >> plan.md
          slackwater backtest --stack="$STACK" --base HEAD^1 --if-changed --format markdown >> plan.md
      - name: Comment
        if: ${{ !cancelled() && steps.plan.outcome != 'skipped' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: slackwater comment --stack="$STACK" plan.md
      - name: Draw the plan
        run: slackwater plan --stack="$STACK" --base HEAD^1 --format html --no-preview > plan.html
      - uses: actions/upload-artifact@v6
        with:
          name: plan-${{ matrix.stack }}
          path: plan.html
          retention-days: 14

  # Forks and Dependabot get no secret and cannot comment. Their report is in the run's summary.
  snapshot:
    if: github.event.pull_request.head.repo.full_name != github.repository || github.actor == 'dependabot[bot]'
    needs: stacks
    runs-on: ubuntu-latest
    timeout-minutes: 10
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.names) }}
    env:
      STACK: ${{ matrix.stack }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: ./.github/actions/slackwater
      - name: Fetch the snapshot that the last drift check saved
        uses: actions/cache/restore@v5
        with:
          path: snapshots/${{ matrix.stack }}
          key: slackwater-snapshot/${{ matrix.stack }}/${{ github.run_id }}
          restore-keys: slackwater-snapshot/${{ matrix.stack }}/
      - name: Plan
        run: |
          if [ -d "snapshots/$STACK" ]; then
            slackwater plan --stack="$STACK" --base HEAD^1 --format markdown \
              --snapshot "snapshots/$STACK" | tee -a "$GITHUB_STEP_SUMMARY"
          else
            slackwater validate --stack="$STACK"
            echo "The files are valid. There is no snapshot to plan against; see README.md." >> "$GITHUB_STEP_SUMMARY"
          fi
