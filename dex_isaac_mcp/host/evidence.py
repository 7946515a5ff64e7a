"""The handlers of `sim_compare` and `sim_report`, which take more than one daemon or a worker."""

import json
import math
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp import __version__
from dex_isaac_mcp.commands.base import Command
from dex_isaac_mcp.commands.robot import Check
from dex_isaac_mcp.commands.sim.evidence import Compare, Comparison, Page, Report
from dex_isaac_mcp.commands.sim.session import Stop, Up
from dex_isaac_mcp.errors import BadArgumentError, listed
from dex_isaac_mcp.files import replacing
from dex_isaac_mcp.host import lifecycle, robots
from dex_isaac_mcp.host.call import Call
from dex_isaac_mcp.host.context import Context
from dex_isaac_mcp.host.differences import differences
from dex_isaac_mcp.typed import dump

COMPARISON_VERSION = 1

_COMMANDS = {"step": "step_response", "sine": "step_response", "range": "range_test", "grasp": "grasp_test"}
_ABANDONED_SECONDS = 600  # The other daemon ends by itself, should this process be killed.
_START_SECONDS = 900
_POSE_SECONDS = 3


def run(command: Command, call: Call) -> Any:
    if isinstance(command, Compare):
        return dump(_compare(command, call))
    assert isinstance(command, Report)
    return dump(_report(command, call))


def _compare(command: Compare, call: Call) -> Comparison:
    status = call.ask("status")
    engines = [status["engine"], command.engine or ("mujoco" if status["engine"] == "physx" else "physx")]
    if engines[0] == engines[1]:
        raise BadArgumentError(f"the robot is on {engines[0]} already", "Name another engine.")
    if command.test == "grasp" and command.joints:
        raise BadArgumentError("the grasp test takes no joints", "Leave them out.")
    args: dict[str, Any] = {} if command.test == "grasp" else {"joints": command.joints}
    args |= {} if command.test == "range" else {"plot": False}
    args |= {"signal": "sine"} if command.test == "sine" else {}
    here = call.send(_COMMANDS[command.test], args)
    args |= {key: here[key] for key in ("pos", "size") if command.test == "grasp"}
    there, warnings = _elsewhere(call, engines[1], _COMMANDS[command.test], args)
    compared, found = differences(command.test, here, there, command.tolerance, status["dt"])
    path = call.settings.cache / "comparisons" / f"{command.test}.json"
    with replacing(path) as partial:
        partial.write_text(json.dumps({"version": COMPARISON_VERSION, engines[0]: here, engines[1]: there}, indent=1))
    verdict = f"{' and '.join(engines)} agree on all {compared} figures, to the tolerance."
    if found:
        first = found[0]
        verdict = (
            f"{' and '.join(engines)} disagree on {len(found)} of {compared} figures, for "
            f"{listed(dict.fromkeys(each.subject for each in found))}. The {first.figure} of {first.subject} is "
            f"{' against '.join(map(json.dumps, first.values))}."
        )
        if command.test in ("step", "sine"):
            verdict += " Engines differ most where a joint rings or saturates: sim_autotune avoids both."
    warnings = [each for each in warnings if each not in status["warnings"]]
    return Comparison(engines, command.test, not found, verdict, compared, found, str(path), warnings=warnings)


def _elsewhere(call: Call, engine: Any, cmd: str, args: dict[str, Any]) -> tuple[Any, list[str]]:
    """On a daemon of its own, with the same robot, gains, props and targets."""
    tuned, state = call.send("tuned", {}), call.send("get_joint_state", {})
    call.settings.cache.mkdir(parents=True, exist_ok=True)  # A container sees this folder.
    with tempfile.TemporaryDirectory(prefix="compare-", dir=call.settings.cache) as folder:
        robot = Path(folder, "robot.json")
        robot.write_text(json.dumps(tuned["config"]))
        other = replace(call, settings=replace(call.settings, socket=Path(folder, "simd.sock")))
        flags = f"--dt={tuned['dt']!r}", f"--leave-after={_ABANDONED_SECONDS}"
        up = Up(
            robot=str(robot), engine=engine, gui=False, ground=tuned["ground"], timeout=_START_SECONDS, extra_args=flags
        )
        try:
            warnings = lifecycle.run(up, other)["warnings"]
            targets = dict(zip(state["driven_names"], state["driven_target"], strict=True))
            other.send("set_targets", {"positions": targets})
            if tuned["props"]:  # They are where they are beside the robot as it is posed now.
                other.send("step", {"n": math.ceil(_POSE_SECONDS / tuned["dt"])})
            for prop in tuned["props"]:
                other.send("spawn_object", prop)
            return other.send(cmd, args), warnings
        finally:
            lifecycle.run(Stop(), other)


def _report(command: Report, call: Call) -> Page:
    dossier = call.send("dossier", {key: value for key, value in dump(command).items() if key != "name"})
    name = command.name or re.sub(r"[^\w-]+", "_", dossier["status"]["robot"])[:60]
    path = call.settings.cache / "reports" / (name if name.lower().endswith(".html") else f"{name}.html")
    request = {**dossier, "check": robots.run(Check(), call), "path": str(path), "release": __version__}
    verdict = Context(call).ask("robot_page", request)
    return Page(str(path), path.stat().st_size, verdict)
