"""The handler of `sim_report`: the daemon measures, and a worker writes the page."""

import re

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.core.schema.replies import parse_reply
from dex_isaac_mcp.measure.tools.report import Report, ReportData, ReportFile, WriteReportPage
from dex_isaac_mcp.robot.host import check_robot
from dex_isaac_mcp.robot.tools import Check
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.sim.host.forwarding import explain_daemon_errors


def report(command: Report, call: Call) -> ReportFile:
    """Write the report of the loaded robot."""
    tuning_goal = {key: value for key, value in dump(command).items() if key != "name"}
    with explain_daemon_errors(call):
        data = parse_reply(ReportData, call.send("dossier", tuning_goal))
    check = check_robot(Check(added=command.robot), call)
    name = command.name or re.sub(r"[^\w-]+", "_", data.status.robot)[:60]
    path = call.settings.outputs / "reports" / (name if name.lower().endswith(".html") else f"{name}.html")
    summary = Context(call).run_worker(WriteReportPage(str(path), data, check))
    return ReportFile(str(path), path.stat().st_size, summary)
