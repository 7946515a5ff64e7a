"""Where a home's dashboard is, and which of its pages shows what a tool has made."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.files import is_locked
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.settings import Settings

SERVED_SUFFIXES = (".png", ".gif", ".html")


def has_dashboard_extra() -> bool:
    """Whether the libraries of the `ui` extra are installed."""
    from importlib.util import find_spec  # Every CLI call imports this module, and few need this.

    return all(map(find_spec, ("bokeh", "starlette", "uvicorn", "viser")))


def address_file(settings: Settings) -> Path:
    """The file with the dashboard's port and token, which only its owner can read."""
    return settings.cache / "dashboard" / "address.json"


def lock_file(settings: Settings) -> Path:
    """The file that a dashboard keeps locked for as long as it serves."""
    return settings.cache / "dashboard" / "serving.lock"


def running_dashboard(settings: Settings) -> str | None:
    """The address of the dashboard, without its token. None if it is not up, or is another user's."""
    try:
        port = mailbox.read(address_file(settings)).get("port") if is_locked(lock_file(settings)) else None
    except OSError:
        return None
    return f"http://127.0.0.1:{port}" if port else None


def page_link(page: str, **query: Any) -> str:
    """The path and query of a page, such as /run?name=walk. A value that is None is left out."""
    given = urlencode({key: value for key, value in query.items() if value is not None}, doseq=True, errors="replace")
    return f"/{page}?{given}" if given else f"/{page}"


def served_file(settings: Settings, path: Path | str) -> Path | None:
    """The real path of a picture or a report, or None if it is anything else or lies outside the home."""
    real = Path(os.path.realpath(path))
    is_served = real.suffix.lower() in SERVED_SUFFIXES and real.is_relative_to(os.path.realpath(settings.home))
    return real if is_served else None


def file_link(settings: Settings, path: Path | str) -> str | None:
    """The link to a file, if the dashboard serves it."""
    real = served_file(settings, path)
    return f"/files/{quote(bytes(real.relative_to(os.path.realpath(settings.home))))}" if real else None


def page_of(command: Command, result: Mapping[str, Any], settings: Settings) -> str | None:
    """The link to what a call has made or is about, as its declaration's `shows` says."""
    shows = command.spec.shows
    if shows == "robot":
        return page_link("robot", sim=settings.sim)
    if shows == "run":
        name = result.get("run_name") or getattr(command, "run_name", None)
        return page_link("run", name=name) if name else page_link("runs")
    if shows == "goal":
        # An experiment's id is its goal's name and a number.
        name = getattr(command, "goal", None) or result.get("name") or result.get("id", "").rpartition("-")[0]
        return page_link("goal", name=name) if name else page_link("goals")
    if shows == "file":
        paths = (result.get(key) for key in ("path", "page", "clip", "plot"))
        links = (file_link(settings, path) for path in paths if isinstance(path, str))
        return next(filter(None, links), page_link("activity") if result.get("png_base64") else None)
    return None
