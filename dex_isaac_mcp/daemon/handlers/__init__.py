"""What each command does, on the main thread. A handler checks everything before it changes anything."""

from dex_isaac_mcp.daemon.handlers import dossier, history, motion, pictures, props, session, trials, tuning  # noqa: F401 (they register)
from dex_isaac_mcp.daemon.handlers.dispatch import handle

__all__ = ["handle"]
