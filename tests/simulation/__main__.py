"""`python -m tests.simulation`: runs a range of seeds, or tells the story of one."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulation.story import story, summary
from tests.simulation.subjects import GENERATORS, WRITTEN
from tests.simulation.workers import in_workers, make_repeatable, seed_range


def main() -> int:
    parser = ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("subject", nargs="?", choices=GENERATORS, default="lending")
    parser.add_argument("--seeds", type=seed_range, default=range(200), metavar="A:B", help="from A, and before B")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, help="replay one history, and tell its story")
    parser.add_argument("--history", choices=WRITTEN, help="do that for one that is written out")
    parser.add_argument("--shrink", metavar="KIND", nargs="?", const="", help="first drop what a finding does not need")
    parser.add_argument("--logs", action="store_true", help="add what Slackwater printed to the story")
    arguments = parser.parse_args()
    make_repeatable()
    with TemporaryDirectory(prefix="simulation-") as scratch:
        if arguments.seed is None and not arguments.history:
            return _run_many(arguments, Path(scratch))
        return _replay(arguments, Path(scratch))


def _run_many(arguments: Namespace, scratch: Path) -> int:
    from tests.simulation import runner

    generate = GENERATORS[arguments.subject]

    def run(seed: int) -> runner.Result:
        return runner.run(generate(seed), scratch / str(os.getpid()))

    results = in_workers(run, arguments.seeds, jobs=arguments.jobs)
    broken = [result.seed for result in results if result.findings]
    if broken:
        print(*story(runner.play(generate(min(broken)), scratch)), "", sep="\n")
    print(*summary(results, arguments.subject), sep="\n")
    return int(bool(broken))


def _replay(arguments: Namespace, scratch: Path) -> int:
    from tests.simulation import runner

    world = runner.play(WRITTEN.get(arguments.history) or GENERATORS[arguments.subject](arguments.seed), scratch)
    if arguments.shrink is not None and world.audit.findings:
        kind = next(kind for kind in world.audit.findings if arguments.shrink in kind)
        world = runner.play(runner.shrink(world.history, kind, scratch), scratch)
    print(*story(world, with_logs=arguments.logs), sep="\n")
    return int(bool(world.audit.findings))


if __name__ == "__main__":
    sys.exit(main())
