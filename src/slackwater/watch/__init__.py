"""`slackwater watch`: keeps reconciling, and brings nodes back whatever else is wrong."""

from slackwater.watch.server import Address, serve
from slackwater.watch.source import Source
from slackwater.watch.watcher import Watcher

__all__ = ["Address", "Source", "Watcher", "serve"]
