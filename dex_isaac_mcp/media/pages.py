"""Fills in the HTML templates of the reports and the dashboard. Every value is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from dex_isaac_mcp.core.files import atomic_write


def html_environment(folder: Path) -> jinja2.Environment:
    """Load templates from a folder. They have the filter `figure` for numbers, and can include narrow_tables.css."""
    loader = jinja2.FileSystemLoader([folder, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["figure"] = _format_figure
    return environment


def write_html(template: Path, target: Path, /, **values: Any) -> None:
    """Render a Jinja template into `target`."""
    with atomic_write(target) as partial:
        partial.write_text(html_environment(template.parent).get_template(template.name).render(**values), "utf-8")


def _format_figure(value: Any, style: str = ".4g", absent: str = "none") -> str:
    """Format a number, or the distinct numbers of a map by joint. Anything else becomes `absent`."""
    if isinstance(value, dict):
        return " or ".join(
            dict.fromkeys(_format_figure(number, style) for number in sorted(value.values(), reverse=True))
        )
    return format(value, style) if isinstance(value, int | float) else absent
