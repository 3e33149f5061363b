#!/bin/sh
# Installs requirements.txt into the virtual environment $1, and prints the folder of the Pulumi that goes with it.
# The image and the workflows both run this, so that they use one engine on one state.
set -eu
python -m venv "$1"
if [ -n "${SLACKWATER_GIT_TOKEN:-}" ]; then
    # For a private git address. The token stays in the environment, and out of every URL, file and log.
    export GIT_CONFIG_COUNT=2
    export GIT_CONFIG_KEY_0=credential.helper GIT_CONFIG_KEY_1=url.https://.insteadOf GIT_CONFIG_VALUE_1=ssh://git@
    # shellcheck disable=SC2016
    export GIT_CONFIG_VALUE_0='!f() { echo username=x-access-token; printf "password=%s\n" "$SLACKWATER_GIT_TOKEN"; }; f'
fi
GIT_TERMINAL_PROMPT=0 "$1/bin/python" -m pip install --quiet -r requirements.txt >&2
"$1/bin/python" -m slackwater.toolchain --pinned-engine
