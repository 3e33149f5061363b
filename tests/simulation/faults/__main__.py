"""`python -m tests.simulation.faults`: puts each fault back, and runs seeds until one shows it."""

import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulation.faults.catalogue import FAULTS, Fault
from tests.simulation.histories.generator import generate
from tests.simulation.workers import in_workers, make_repeatable, seed_range

_SHARE_TO_FIND = 0.8


def main() -> int:
    parser = ArgumentParser(prog="python -m tests.simulation.faults", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAULT", help="all, if none is named")
    parser.add_argument("--seeds", type=seed_range, default=range(2000), metavar="A:B")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {fault.name for fault in FAULTS}:
        parser.error(f"there is no fault {min(unknown)}")
    make_repeatable()
    import tests.simulation.runner  # noqa: F401  # once, and not in each worker

    def in_its_own_process(fault: Fault) -> bool:
        return in_workers(lambda _: _search(fault, arguments.seeds), [fault], jobs=1)[0]

    faults = [fault for fault in FAULTS if fault.name in arguments.names or not arguments.names]
    found = sum(in_workers(in_its_own_process, faults, jobs=arguments.jobs))
    print(f"{found} of {len(faults)} faults were found")
    return int(found < _SHARE_TO_FIND * len(faults))


def _search(fault: Fault, seeds: range) -> bool:
    from tests.simulation import runner

    def report(outcome: str) -> None:
        print(f"promise {fault.promise}: {fault.name}: {outcome}", flush=True)

    if fault.out_of_reach:
        report(f"out of reach, as {fault.out_of_reach}")
        return False
    try:
        for patch in fault.patches:
            patch()
    except (LookupError, AttributeError, ImportError) as error:
        report(f"its patch no longer fits: {error}")
        return False
    with TemporaryDirectory(prefix="simulation-") as scratch:
        for seed in seeds:
            for finding in runner.run(generate(seed), Path(scratch)).findings:
                if finding.kind.startswith(fault.shows_as):
                    report(f"found by seed {seed}: {finding.kind}")
                    return True
    report(f"not found in {len(seeds):,} histories")
    return False


if __name__ == "__main__":
    sys.exit(main())
