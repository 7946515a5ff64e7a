"""The Jinja environment of the dashboard's pages. Every value is escaped."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from starlette.requests import Request

from dex_isaac_mcp.host.dashboard_links import file_link, page_link
from dex_isaac_mcp.media.pages import html_environment
from dex_isaac_mcp.settings import Settings


class Templates:
    """Templates get `home` and `request`, the functions `link` and `file_link`, and the filters below."""

    def __init__(self, settings: Settings) -> None:
        self._environment = html_environment(Path(__file__).with_name("templates"))
        self._environment.globals.update(home=settings.home, link=page_link, file_link=partial(file_link, settings))
        self._environment.globals["zip"] = zip
        self._environment.filters.update(duration=duration_text, fixed=fixed_text)
        self._environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        for name in self._environment.list_templates(["html"]):
            self._environment.get_template(name)

    def render(self, name: str, request: Request, values: Mapping[str, Any]) -> bytes:
        """A folder's name may not be valid Unicode, and must not make its page fail."""
        return self._environment.get_template(name).render(values, request=request).encode(errors="replace")


def duration_text(seconds: float) -> str:
    """A duration in the largest unit that suits it, such as 40 s, 12 min or 3.5 h."""
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def fixed_text(value: float | None, decimals: int = 3) -> str:
    """A number with a fixed count of decimals, so that a column does not jitter, and with no minus before 0."""
    return "none" if value is None else f"{round(value, decimals) + 0.0:.{decimals}f}"
