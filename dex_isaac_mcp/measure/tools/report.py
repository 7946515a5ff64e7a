"""`sim_report`, which puts a robot's test results on one HTML page, and the requests that it makes."""

from dex_isaac_mcp.core.command import FILE_NAME
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.measure.tools.grasp import GraspResult
from dex_isaac_mcp.measure.tools.range_test import RangeTestResult
from dex_isaac_mcp.measure.tools.response import TuningGoalArguments, TuningResult
from dex_isaac_mcp.robot.tools import Checked
from dex_isaac_mcp.runners.worker_request import WorkerRequest
from dex_isaac_mcp.sim.tools.motion import robot_argument
from dex_isaac_mcp.sim.tools.session import SimStatus


@frozen
class ReportFile:
    """The result of `sim_report`."""

    path: str = out("The HTML file. It needs no other file and no network.")
    bytes: int = out("The file's size, in bytes.")
    verdict: str = out("The summary at the top of the page.")


@frozen
class Report(TuningGoalArguments, tool="sim_report", host=True, result=ReportFile, effect="write", shows="file"):
    """Write one HTML page about the loaded robot, for a person to read.

    The page has the findings of robot_check, a range test, the step response before and after tuning, a clip, and the
    last grasp test if the gains have not changed since. If you give no tuning goal, it shows the last sim_autotune
    where that still matches the gains. Otherwise it tunes the robot for the page, and applies nothing.
    """

    name: str | None = arg(
        "The name of the file, in the simulator's folder of reports. By default it is the robot's name.",
        None,
        **FILE_NAME,
    )
    robot: str | None = robot_argument()


@frozen
class ReportData:
    """What the daemon measures for the report."""

    status: SimStatus = out("The simulator's status.")
    range: RangeTestResult | None = out("A range test with the present gains.")
    tuning: TuningResult | None = out("The last autotune, or one that was run for the report.")
    grasp: GraspResult | None = out("The last grasp test, if the gains have not changed since.")
    gif_base64: str | None = out("A clip of the robot before and after tuning.")
    failures: dict[str, str] = out("For each of `range`, `tuning` and `clip` that could not be made, the reason.")


@frozen
class GetReportData(TuningGoalArguments, wire="dossier", result=ReportData, effect="read"):
    """Run the tests that `sim_report` shows, and return their results."""

    robot: str | None = robot_argument()


@frozen
class WriteReportPage(WorkerRequest[str]):
    """Asks a worker to write the page at `path`. The result is the page's summary."""

    handler = "measure.report_page:write_page"
    activity = "writing the report"

    path: str
    data: ReportData
    check: Checked
