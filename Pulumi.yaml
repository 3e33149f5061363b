name: slackwater
description: Puts idle Kubernetes capacity to work
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
plugins:
  providers:
    - name: slackwater
      path: .venv/bin
