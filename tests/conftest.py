import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no deadline, so that a busy machine fails nothing.
settings.register_profile(
    "quick", max_examples=50, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=2000)
settings.load_profile("quick")

# The tests start thousands of short-lived processes, several at a time. These settings only save their CPU time: Python
# caches its bytecode, and neither Go nor NumPy keeps threads spinning on cores that are already busy.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.update(GOGC="400", GOMAXPROCS="1", OPENBLAS_NUM_THREADS="1")

END_TO_END = Path(__file__).parent / "e2e"
# These start first, so that no worker is left alone with a long module at the end.
SLOWEST_FIRST = [
    *("watch", "write_faults", "ordinary_pods", "installed", "workflows", "ordinary_day", "mistakes", "lasting"),
    *("drain", "federation_workloads", "example_stack", "operator", "kills"),
]
# A worker takes this many tests of a module at a time. Fewer balance the load better, but start more sandboxes.
END_TO_END_BATCH = 9


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--reverse", action="store_true", help="run the tests backwards, to find one that needs another")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "e2e: runs on real control planes")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Mark the end-to-end tests, and group and order all tests for pytest-xdist's workers."""
    if config.option.reverse:
        items.reverse()
    seen = Counter()
    for item in items:
        batch = 0
        if item.path.is_relative_to(END_TO_END):
            item.add_marker(pytest.mark.e2e)
            batch = seen[item.path] // END_TO_END_BATCH
            seen[item.path] += 1
        item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}.{batch}"))
    if hasattr(config, "workerinput"):
        items.sort(key=_start_order)


def _start_order(item: pytest.Item) -> int:
    if not item.path.is_relative_to(END_TO_END):
        return len(SLOWEST_FIRST) + 1
    name = item.path.stem.removeprefix("test_")
    return SLOWEST_FIRST.index(name) if name in SLOWEST_FIRST else len(SLOWEST_FIRST)


@pytest.fixture
def offline(tmp_path, capsys, monkeypatch):
    from tests.support.offline import Offline

    monkeypatch.chdir(tmp_path)  # so that the folder is put back after `-C`
    return Offline(tmp_path, capsys)
