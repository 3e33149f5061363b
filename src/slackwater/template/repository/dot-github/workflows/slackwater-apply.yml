name: Slackwater apply

on:
  push:
    branches: [main, master]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  stacks:
    if: github.ref_name == github.event.repository.default_branch
    uses: ./.github/workflows/slackwater-stacks.yml

  apply:
    needs: stacks
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.stacks.outputs.names) }}
    # Keep the APPLY_ secrets in this environment, and limit it to the default branch.
    environment: ${{ matrix.stack }}
    # Never cancelled: a killed update would leave the stack locked.
    concurrency:
      group: slackwater-apply-${{ matrix.stack }}
      cancel-in-progress: false
    env:
      STACK: ${{ matrix.stack }}
    steps:
      - uses: actions/checkout@v5
        with:
          # The branch's tip, so that a late or repeated run cannot bring back an older commit.
          ref: ${{ github.event.repository.default_branch }}
          persist-credentials: false
      - uses: ./.github/actions/slackwater
        with:
          kubeconfig: ${{ secrets.APPLY_KUBECONFIG }}
          git-token: ${{ secrets.SLACKWATER_GIT_TOKEN }}
      # If the state is in a bucket, sign in to its cloud here, with write access.
      - name: Apply
        env:
          PULUMI_ORG: ${{ vars.PULUMI_ORG }}
          PULUMI_BACKEND_URL: ${{ secrets.PULUMI_BACKEND_URL }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.APPLY_PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        # The watcher may hold the lock for the length of a drain.
        run: slackwater apply --stack="${PULUMI_ORG:+$PULUMI_ORG/}$STACK" --yes --wait 30m
