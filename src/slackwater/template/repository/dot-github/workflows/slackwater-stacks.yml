name: Slackwater stacks

on:
  workflow_call:
    outputs:
      names:
        description: The names of the stacks in stacks/, as a JSON list
        value: ${{ jobs.list.outputs.names }}

permissions:
  contents: read

jobs:
  list:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      names: ${{ steps.list.outputs.names }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: list
        shell: python
        run: |
          import json, os, pathlib

          names = sorted(fleet.parent.name for fleet in pathlib.Path().glob("stacks/*/fleet.yaml"))
          with open(os.environ["GITHUB_OUTPUT"], "a") as output:
              print(f"names={json.dumps(names)}", file=output)
