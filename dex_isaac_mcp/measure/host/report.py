"""sim_report."""

import re

from dex_isaac_mcp import __version__
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.measure.tools.report import Page, Report
from dex_isaac_mcp.robot.host import ask
from dex_isaac_mcp.robot.tools import Check
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.sim.host.forwarding import explaining_absence


def report(command: Report, call: Call) -> Page:
    with explaining_absence(call):
        dossier = call.send("dossier", {key: value for key, value in dump(command).items() if key != "name"})
    name = command.name or re.sub(r"[^\w-]+", "_", dossier["status"]["robot"])[:60]
    path = call.settings.cache / "reports" / (name if name.lower().endswith(".html") else f"{name}.html")
    request = {**dossier, "check": ask(Check(), call), "path": str(path), "release": __version__}
    verdict = Context(call).ask("measure.report_page", request)
    return Page(str(path), path.stat().st_size, verdict)
