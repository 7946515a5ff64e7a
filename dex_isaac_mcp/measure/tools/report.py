"""A robot's report, as an HTML page."""

from dex_isaac_mcp.core.command import FILE_NAME
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.measure.tools.grasp import Grasp
from dex_isaac_mcp.measure.tools.range_test import Diagnosed
from dex_isaac_mcp.measure.tools.response import Aims, Tuning
from dex_isaac_mcp.sim.tools.session import Status


@frozen
class Page:
    path: str
    bytes: int
    verdict: str


@frozen
class Report(Aims, tool="sim_report", host=True, result=Page, effect="write"):
    """Write an HTML page: check, range test, the last sim_autotune or one to this goal, and a clip."""

    name: str | None = arg("Of the file.", None, **FILE_NAME)


@frozen
class ReportData:
    """`failures` says, for each part that is null, why. `grasp` is the last test, if the gains are still those."""

    status: Status
    range: Diagnosed | None
    tuning: Tuning | None
    grasp: Grasp | None
    gif_base64: str | None
    failures: dict[str, str]


@frozen
class GetReportData(Aims, wire="dossier", result=ReportData, effect="read"):
    """What `sim_report` shows of the loaded robot."""
