"""Fills in the HTML templates of the reports. Every value is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from dex_isaac_mcp.core.files import atomic_write


def write_html(template: Path, target: Path, /, **values: Any) -> None:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters["figure"] = _figure
    with atomic_write(target) as partial:
        partial.write_text(pages.get_template(template.name).render(**values), "utf-8")


def _figure(value: Any, style: str = ".4g", absent: str = "none") -> str:
    if isinstance(value, dict):
        return " or ".join(dict.fromkeys(_figure(each, style) for each in sorted(value.values(), reverse=True)))
    return format(value, style) if isinstance(value, int | float) else absent
