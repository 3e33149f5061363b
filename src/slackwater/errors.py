"""Errors that are meant for a person."""


class SlackwaterError(Exception):
    """A failure whose message says everything, so it is shown without a traceback."""
