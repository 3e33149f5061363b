"""`python -m slackwater.toolchain` fetches every program, and prints where each is."""

import argparse
import sys

from slackwater.errors import SlackwaterError
from slackwater.toolchain.programs import (
    control_plane_programs,
    current_engine_folder,
    pinned_engine,
    prometheus_program,
    sandbox_pulumi,
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m slackwater.toolchain", description=__doc__)
    parser.add_argument("--current-engine", action="store_true", help="build a current Pulumi and print its folder")
    parser.add_argument("--pinned-engine", action="store_true", help="fetch the pinned Pulumi and print its folder")
    arguments = parser.parse_args()
    try:
        if arguments.current_engine or arguments.pinned_engine:
            print(current_engine_folder() if arguments.current_engine else pinned_engine().parent)
            return
        for path in (*control_plane_programs().values(), prometheus_program(), *sandbox_pulumi()):
            print(f"{path.name:27} {path}")
    except SlackwaterError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
