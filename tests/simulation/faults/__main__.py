"""`python -m tests.simulation.faults`: puts each fault back, and runs seeds until one shows it."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulation.faults import applications, lending
from tests.simulation.faults.fault import Fault
from tests.simulation.subjects import GENERATORS
from tests.simulation.workers import in_workers, make_repeatable, seed_range

_SHARE_TO_FIND = 0.8
_SUBJECTS = dict.fromkeys(lending.FAULTS, "lending") | dict.fromkeys(applications.FAULTS, "applications")


def main() -> int:
    parser = ArgumentParser(prog="python -m tests.simulation.faults", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAULT", help="or a subject; all, if none is named")
    parser.add_argument("--seeds", type=seed_range, default=range(2000), metavar="A:B")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*GENERATORS, *(fault.name for fault in _SUBJECTS)}:
        parser.error(f"there is no fault {min(unknown)}")
    make_repeatable()
    import tests.simulation.runner  # noqa: F401  # once, and not in each worker

    faults = [
        fault for fault, subject in _SUBJECTS.items() if {fault.name, subject} & set(arguments.names or GENERATORS)
    ]
    found = sum(in_workers(partial(_search, seeds=arguments.seeds), faults, jobs=arguments.jobs))
    print(f"{found} of {len(faults)} faults were found")
    return int(found < _SHARE_TO_FIND * len(faults))


def _search(fault: Fault, *, seeds: range) -> bool:
    """A seed counts only if it has no such finding without the fault."""

    def report(outcome: str) -> None:
        print(f"promise {fault.promise}: {fault.name}: {outcome}", flush=True)

    if fault.out_of_reach:
        report(f"out of reach, as {fault.out_of_reach}")
        return False
    if error := _in_a_process(partial(_put_back, fault)):
        report(f"its patch no longer fits: {error}")
        return False
    left = seeds
    while found := _in_a_process(partial(_first_to_show, fault, left, is_put_back=True)):
        seed, kind = found
        if not _in_a_process(partial(_first_to_show, fault, range(seed, seed + 1), is_put_back=False)):
            report(f"found by seed {seed}: {kind}")
            return True
        left = range(seed + 1, seeds.stop)
    report(f"not found in {len(seeds):,} histories")
    return False


def _first_to_show(fault: Fault, seeds: range, *, is_put_back: bool) -> tuple[int, str] | None:
    from tests.simulation import runner

    generate = GENERATORS[_SUBJECTS[fault]]
    if is_put_back:
        _put_back(fault)
    with TemporaryDirectory(prefix="simulation-") as scratch:
        for seed in seeds:
            for finding in runner.run(generate(seed), Path(scratch)).findings:
                if finding.kind.startswith(fault.shows_as):
                    return seed, finding.kind
    return None


def _put_back(fault: Fault) -> str | None:
    """Return why that cannot be done."""
    try:
        for patch in fault.patches:
            patch()
    except (LookupError, AttributeError, ImportError) as error:
        return str(error)
    return None


def _in_a_process(work: Callable):
    """A patch cannot be undone."""
    return in_workers(lambda _: work(), [None], jobs=1)[0]


if __name__ == "__main__":
    sys.exit(main())
