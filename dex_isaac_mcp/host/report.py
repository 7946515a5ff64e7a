"""sim_report."""

import re

from dex_isaac_mcp import __version__
from dex_isaac_mcp.commands.robot import Check
from dex_isaac_mcp.commands.sim.evidence import Page, Report
from dex_isaac_mcp.host import robots
from dex_isaac_mcp.host.call import Call
from dex_isaac_mcp.host.context import Context
from dex_isaac_mcp.host.simulator import explaining_absence
from dex_isaac_mcp.typed import dump


def report(command: Report, call: Call) -> Page:
    with explaining_absence(call):
        dossier = call.send("dossier", {key: value for key, value in dump(command).items() if key != "name"})
    name = command.name or re.sub(r"[^\w-]+", "_", dossier["status"]["robot"])[:60]
    path = call.settings.cache / "reports" / (name if name.lower().endswith(".html") else f"{name}.html")
    request = {**dossier, "check": robots.ask(Check(), call), "path": str(path), "release": __version__}
    verdict = Context(call).ask("robot_page", request)
    return Page(str(path), path.stat().st_size, verdict)
