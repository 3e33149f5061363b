import pytest

from slackwater.watch.log import log


@pytest.fixture(autouse=True)
def _remove_log_handler():
    """pytest replaces standard error for each test, so no handler may outlive one."""
    yield
    log.handlers.clear()
