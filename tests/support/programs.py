"""Finds the programs that some tests need and that Slackwater does not fetch."""

import os
import shutil

import pytest


def require_program(*names):
    """The path of the first of `names` on PATH. Without one, the test is skipped, or fails if `CI` is set."""
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs {' or '.join(names)} on PATH")
    return path
