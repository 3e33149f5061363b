"""Errors that are meant for a person."""

from typing import Any


class SlackwaterError(Exception):
    """A failure whose message says everything, so it is shown without a traceback."""


class PartlyWrittenError(SlackwaterError):
    """A writer failed after some of its writes, which the state must remember so that they can be removed later."""

    def __init__(self, message: str, *, achieved: Any) -> None:
        super().__init__(message)
        self.achieved = achieved
