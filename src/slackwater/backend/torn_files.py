"""Mends Pulumi's file backend after a kill.

A state file is replaced atomically, but the `.attrs` file beside it is written in place. If that is left empty, every
Pulumi command fails, `pulumi cancel` too. It holds only a content type and a checksum, and may be absent.
"""

from slackwater.backend.location import Backend

TORN = "failed to load checkpoint: EOF"


def remove_torn_attributes(backend: Backend) -> bool:
    """Says whether there were any."""
    files = backend.folder.glob(".pulumi/stacks/**/*.attrs") if backend.folder else ()
    torn = [file for file in files if not file.stat().st_size]
    for file in torn:
        file.unlink(missing_ok=True)
    return bool(torn)
