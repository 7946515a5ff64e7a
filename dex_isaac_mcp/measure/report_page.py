"""The worker that writes a robot's report: one HTML page that needs no other file, no script and no network."""

from pathlib import Path
from typing import Literal, NamedTuple

from dex_isaac_mcp import __version__
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.measure.tools.range_test import RangeTestResult
from dex_isaac_mcp.measure.tools.report import WriteReportPage
from dex_isaac_mcp.measure.tools.response import TuningResult
from dex_isaac_mcp.measure.wording import count_of
from dex_isaac_mcp.media.pages import write_html
from dex_isaac_mcp.robot.tools import Checked

Grade = Literal["good", "fair", "bad"]

_PART_NAMES = {"range": "range test", "tuning": "tuning result"}


class _SummaryLine(NamedTuple):
    """A line at the top of the page. Its grade is the CSS class that colours it."""

    grade: Grade
    text: str


def write_page(request: WriteReportPage) -> str:
    """Write the page, and return its summary as text."""
    summary = _summary(request)
    write_html(
        Path(__file__).with_suffix(".html"),
        Path(request.path),
        summary=summary,
        check=dump(request.check),
        release=__version__,
        **dump(request.data),
    )
    return " ".join(line.text for line in summary)


def _summary(request: WriteReportPage) -> list[_SummaryLine]:
    data = request.data
    lines = [_check_line(request.check)]
    if data.range:
        lines.append(_range_line(data.range))
    if data.tuning:
        lines.append(_tuning_line(data.tuning))
    if data.grasp and data.grasp.held:
        lines.append(_SummaryLine("good", "Grasp test: the object is held."))
    elif data.grasp:
        lines.append(_SummaryLine("bad", "Grasp test: the object is not held."))
    for part, reason in data.failures.items():
        lines.append(_SummaryLine("bad", f"The report has no {_PART_NAMES.get(part, part)}, because {reason}"))
    return lines


def _check_line(check: Checked) -> _SummaryLine:
    severities = [finding.severity for finding in check.findings]
    errors, warnings = severities.count("error"), severities.count("warning")
    text = f"File check: {count_of(errors, 'error')} and {count_of(warnings, 'warning')}."
    return _SummaryLine(_grade(errors, warnings), text)


def _range_line(result: RangeTestResult) -> _SummaryLine:
    always = {entry.joint for entry in result.blocked if entry.when == "always"}
    sometimes = {entry.joint for entry in result.blocked} - always
    text = (
        f"Range test: {count_of(result.report.outcome.n, 'joint')} tested, {len(always)} blocked in every pose that "
        f"was tried, and {len(sometimes)} blocked only in some poses."
    )
    return _SummaryLine(_grade(len(always), len(sometimes)), text)


def _tuning_line(tuning: TuningResult) -> _SummaryLine:
    met = sum(row.met for row in tuning.joints)
    text = f"Tuning: the goal is met by {met} of {count_of(len(tuning.joints), 'joint')}."
    if not tuning.applied:
        text += " The tuned gains have not been applied."
    return _SummaryLine("good" if tuning.met else "bad", text)


def _grade(serious_problems: int, minor_problems: int) -> Grade:
    if serious_problems:
        return "bad"
    return "fair" if minor_problems else "good"
