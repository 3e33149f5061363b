"""Errors that are shown to the user."""

from typing import Any


class SlackwaterError(Exception):
    """An expected failure, shown without a traceback."""


class Terminated(KeyboardInterrupt):
    """The process got SIGTERM. Unlike a Ctrl-C at a terminal, that may not have reached its children."""


class PartlyWrittenError(SlackwaterError):
    """A writer failed partway. The state records what it `achieved`, so that this can be removed later."""

    def __init__(self, message: str, *, achieved: Any) -> None:
        super().__init__(message)
        self.achieved = achieved
