description: Limits on what Slackwater may lend and offer
runtime:
  name: python
  options:
    virtualenv: ../.venv
