name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements.lock
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - uses: actions/cache@v4
        with:
          path: ~/.cache/slackwater
          key: toolchain-${{ hashFiles('src/slackwater/toolchain/pins.py', 'src/slackwater/toolchain/*/go.sum') }}
      # The runner's image has Chrome and chromedriver. The script fetches promtool.
      - run: .ci/run
