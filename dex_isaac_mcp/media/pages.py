"""Fills in the HTML templates of the reports. Every value is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from dex_isaac_mcp.core.files import atomic_write


def write_html(template: Path, target: Path, /, **values: Any) -> None:
    """Render a Jinja template into `target`. Templates can format a number with the filter `figure`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["figure"] = _format_figure
    with atomic_write(target) as partial:
        partial.write_text(environment.get_template(template.name).render(**values), "utf-8")


def _format_figure(value: Any, style: str = ".4g", absent: str = "none") -> str:
    """Format a number, or the distinct numbers of a map by joint. Anything else becomes `absent`."""
    if isinstance(value, dict):
        return " or ".join(
            dict.fromkeys(_format_figure(number, style) for number in sorted(value.values(), reverse=True))
        )
    return format(value, style) if isinstance(value, int | float) else absent
