"""Writes a robot's report: one HTML page that needs no other file, no script and no network."""

from pathlib import Path
from typing import Any

from dex_isaac_mcp.media.pages import write_html
from dex_isaac_mcp.runners.worker_process import serve


def write_page(request: dict[str, Any]) -> str:
    """Gives the page's summary."""
    summary = _summary(request)
    write_html(Path(__file__).with_suffix(".html"), Path(request["path"]), summary=summary, **request)
    return " ".join(text for _, text in summary)


def _summary(request: dict[str, Any]) -> list[tuple[str, str]]:
    """Each line with how it stands: good, fair or bad."""
    severities = [finding["severity"] for finding in request["check"]["findings"]]
    errors, warnings = severities.count("error"), severities.count("warning")
    lines = [
        (
            "bad" if errors else "fair" if warnings else "good",
            f"Check: {_some(errors, 'error')}, {_some(warnings, 'warning')}.",
        )
    ]
    if ranges := request["range"]:
        always = {entry["joint"] for entry in ranges["blocked"] if entry["when"] == "always"}
        sometimes = {entry["joint"] for entry in ranges["blocked"]} - always
        told = (
            f"Range: of {_some(ranges['n'], 'joint')}, {len(always)} blocked, and {len(sometimes)} only in some poses."
        )
        lines.append(("bad" if always else "fair" if sometimes else "good", told))
    if tuning := request["tuning"]:
        told = f"Tuning: {sum(row['met'] for row in tuning['joints'])} of {len(tuning['joints'])} meet the goal"
        lines.append(
            (
                "good" if tuning["met"] else "bad",
                told + ("." if tuning["applied"] else ", with gains that are not applied."),
            )
        )
    if grasp := request.get("grasp"):
        lines.append(("good", "Grasp: held.") if grasp["held"] else ("bad", "Grasp: not held."))
    return lines + [("bad", f"There is no {part}: {why}") for part, why in request["failures"].items()]


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


if __name__ == "__main__":
    serve(write_page)
