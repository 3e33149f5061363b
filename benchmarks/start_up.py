"""`--help`, and `validate` of the example stack, against a bare interpreter's start."""

import sys
from pathlib import Path

from benchmarks.measuring import SLACKWATER, compare, compile_sources, run

_ROUNDS = 20


def main() -> None:
    compile_sources()
    commands = {"python": [sys.executable, "-c", "pass"], "--help": [SLACKWATER, "--help"]}
    commands["validate"] = [SLACKWATER, "-C", Path(__file__).parents[1], "validate"]
    rounds = [{name: run(*command).seconds * 1000 for name, command in commands.items()} for _ in range(_ROUNDS)]
    best = {name: min(each[name] for each in rounds) for name in commands}
    for name in ("--help", "validate"):
        compare(name, best[name], "a bare interpreter", best["python"], unit="ms", at_most=10)


if __name__ == "__main__":
    main()
