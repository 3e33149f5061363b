name: Set up Slackwater
description: Installs requirements.txt into .venv, where Pulumi.yaml looks for it, and writes the kubeconfig

inputs:
  kubeconfig:
    description: The text of a kubeconfig with every context that the stack names
    default: ""
  git-token:
    description: A token that may read the git address in requirements.txt, if that is private
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        cache: pip
    - name: Install Slackwater
      shell: bash
      env:
        SLACKWATER_GIT_TOKEN: ${{ inputs.git-token }}
      # The runner has a Pulumi of its own, so put the watcher's version first on PATH.
      run: |
        sh deploy/install.sh .venv >> "$GITHUB_PATH"
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    - name: Write the kubeconfig
      shell: bash
      env:
        KUBECONFIG_TEXT: ${{ inputs.kubeconfig }}
      run: |
        umask 077
        printenv KUBECONFIG_TEXT > "$RUNNER_TEMP/kubeconfig"
        echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig" >> "$GITHUB_ENV"
