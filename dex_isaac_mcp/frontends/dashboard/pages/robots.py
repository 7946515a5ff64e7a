"""The Robots pages: the simulators of a home, and one simulator's joints, props, contacts and tests."""

import json
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from dex_isaac_mcp.core.command import SimChoice
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadRequestError, ProtocolError
from dex_isaac_mcp.frontends.dashboard.pages.activity import latest_calls
from dex_isaac_mcp.policy.host.running import simulator_settings
from dex_isaac_mcp.policy.tools.run import DEFAULT_SIM
from dex_isaac_mcp.protocol import address
from dex_isaac_mcp.protocol.mailbox import Record
from dex_isaac_mcp.robot.host import check_robot
from dex_isaac_mcp.robot.tools import Check, Checked
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.settings import Settings

_SECONDS_TO_ANSWER = 2
_CALLS_SHOWN = 3
_CALLS_SEARCHED = 200
_NO_DETAILS = {
    BadRequestError.code: "This simulator was started by an earlier release. To watch it, stop it and start it again.",
    "timeout": "The simulator is too busy to say where its robot is. This page catches up by itself.",
}


class Simulator(NamedTuple):
    """A daemon, or the place of one.

    Attributes:
        state: playing, paused, busy, diverged, starting, not answering, died or stopped.
        status: What sim_status gives, while it answers.
        log: The end of the output of one that died.
    """

    name: str | None
    state: str
    status: Record | None = None
    log: str = ""


def settings_of(sim: object, settings: Settings) -> Settings:
    """The settings of the simulator that a page names. A name that is not valid is refused."""
    return simulator_settings(parse(SimChoice, {"sim": sim or None}).sim, settings)


def simulators(settings: Settings) -> list[Simulator]:
    """All that run, are starting or have died. One that was stopped is gone."""
    names = sorted(folder.name.removesuffix(".sock.run") for folder in settings.named_sockets.glob("*.sock.run"))
    found = (_simulator(settings.for_sim(name)) for name in (None, *names))
    return [simulator for simulator in found if simulator.state != "stopped"]


def robot_list(query: QueryParams, settings: Settings) -> dict[str, Any]:
    return {"simulators": simulators(settings)}


def robot(query: QueryParams, settings: Settings) -> dict[str, Any]:
    """The page of the simulator `sim`. It stays open while that is down, and shows the next one of that name."""
    settings = settings_of(query.get("sim"), settings)
    simulator = _simulator(settings)
    details, no_details = None, None
    if simulator.status:
        try:
            details = Call(settings).ask("watch_details", _SECONDS_TO_ANSWER)
        except ProtocolError as error:
            no_details = _NO_DETAILS.get(error.code, error.message)

    def concerns_it(call: Record) -> bool:
        if call["tool"] == "policy_run":
            return bool(call["args"].get("sim") == (settings.sim or DEFAULT_SIM))
        return bool(call["tool"].startswith("sim_") and call["args"].get("sim") == settings.sim)

    tuned = _tuned_gains(details["tuning"]) if details and details["tuning"] else None
    return {
        "simulator": simulator,
        "policy_sim": settings.sim or DEFAULT_SIM,
        "has_run_before": address.loaded_path(settings.socket).exists(),
        "details": details,
        "no_details": no_details,
        "gains_checksum": zlib.crc32(json.dumps(simulator.status["params"]).encode()) if simulator.status else None,
        "tuned": tuned,
        "tuned_json": f'"actuator": {json.dumps(tuned, indent=2, ensure_ascii=False)}' if tuned else None,
        "calls": latest_calls(settings, _CALLS_SHOWN, concerns_it, _CALLS_SEARCHED),
    }


def findings(query: QueryParams, settings: Settings) -> dict[str, Any]:
    """What robot_check says of the robot of the simulator `sim`."""
    return {"check": _checked(settings_of(query.get("sim"), settings), query.get("load_id"), query.get("gains"))}


@lru_cache(maxsize=32)
def _checked(settings: Settings, *inputs: object) -> Checked:
    """The check takes a second in a worker, so it is repeated only for another load or other gains."""
    return check_robot(Check(), Call(settings))


def _simulator(settings: Settings) -> Simulator:
    try:
        status = Call(settings).ask("status", _SECONDS_TO_ANSWER)
    except ProtocolError as error:
        if error.code == "timeout":
            return Simulator(settings.sim, "not answering")
        if address.is_claimed(settings.socket):
            return Simulator(settings.sim, "starting")
        has_died = error.code == "daemon_died"
        return Simulator(settings.sim, "died" if has_died else "stopped", log=error.details)
    state = next((key for key in ("diverged", "busy", "playing") if status.get(key)), "paused")
    return Simulator(settings.sim, state, status)


def _tuned_gains(tuning: Record) -> dict[str, dict[str, float]] | None:
    """The gains of the joints that met the goal, as sim_set_params and a robot JSON's `actuator` take them."""
    met = [row for row in tuning["joints"] if row["met"]]
    return {gain: {row["joint"]: row[gain] for row in met} for gain in ("stiffness", "damping")} if met else None
