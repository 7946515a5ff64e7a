"""Tools that the tests of model files share."""

import numpy as np
from conftest import VALIDATORS
from support import DATA

from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.robot import attach, check, export, init
from dex_isaac_mcp.robot.host import AttachRequest, CheckRequest, ExportRequest, InitRequest
from dex_isaac_mcp.robot.tools import Attach, Check, Export, Init

WORKERS = {
    "attach": (Attach, AttachRequest, attach.attach),
    "check": (Check, CheckRequest, check.check),
    "init": (Init, InitRequest, init.init),
    "export": (Export, ExportRequest, export.export),
}


def tool(name, robot=None, **args):
    """A robot_* tool's worker, run in this process to spare its start."""
    command_type, request_type, handler = WORKERS[name]
    if args.get("path"):
        args["path"] = str(args["path"])
    result = dump(handler(request_type(command_type(robot=robot and str(robot), **args))))
    VALIDATORS[f"robot_{name}"].validate(result)
    return result


def faults(robot):
    """The subjects of each warning and error, by code."""
    findings = tool("check", robot)["findings"]
    assert all(finding["message"] and finding["fix"] for finding in findings)
    return {finding["code"]: finding["subjects"] for finding in findings if finding["severity"] != "info"}


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def changed(tmp_path, file, *replacements):
    """A copy of a file of tests/data. Each text is replaced where it first stands."""
    text = (DATA / file).read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new, 1)
    return written(tmp_path / file, text)


def settled(sim, steps=1200):
    sim.step(n=steps)
    return sim.pos()


def cup():
    """The points and triangles of an open box of 0.2 m, with walls of 0.02 m, standing on z = 0."""
    rings = [(0.1, 0), (0.1, 0.2), (0.08, 0.2), (0.08, 0.02)]
    points = np.array([(x * r, y * r, z) for r, z in rings for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))])
    quads = [(a + i, a + (i + 1) % 4, a + 4 + (i + 1) % 4, a + 4 + i) for a in (0, 4, 8) for i in range(4)]
    quads += [(3, 2, 1, 0), (12, 13, 14, 15)]
    return points, [corners for a, b, c, d in quads for corners in ((a, b, c), (a, c, d))]
