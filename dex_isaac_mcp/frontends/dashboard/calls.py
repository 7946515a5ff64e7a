"""Runs the tools behind the dashboard's buttons, through the same `Host` as every other client."""

from typing import Any

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.core.schema.fields import Json
from dex_isaac_mcp.errors import BadArgumentError, ReloadedError, join_names, short_repr
from dex_isaac_mcp.frontends.dashboard.pages.robots import settings_of
from dex_isaac_mcp.frontends.dashboard.pages.run import find_run
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.host.activity import verdict_of
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.settings import Settings

CLIENT = "dashboard"

# The tools that the pages call, with their arguments. None of these names a file, so the token cannot run a program.
OFFERED = {
    "sim_up": "sim",
    "sim_reload": "sim",
    "sim_reset": "sim keep_objects",
    "sim_play": "sim playing",
    "sim_set_pose": "sim name",
    "sim_set_targets": "sim positions",
    "sim_set_params": "sim stiffness damping",
    "sim_move_to": "sim pos",
    "sim_apply_force": "sim link force seconds",
    "sim_spawn_object": "sim name pos",
    "sim_remove_object": "sim name",
    "sim_get_contacts": "sim",
    "sim_range_test": "sim steps",
    "sim_autotune": "sim settling_time",
    "sim_report": "sim",
    "policy_run": "sim command seconds stop",
    "live_set": "run_name knobs why",
    "live_control": "run_name action why",
    "live_checkpoint": "run_name action name why",
    "live_diagnose": "run_name",
    "live_look": "run_name seconds",
    "train_stop": "run_name",
    "train_eval": "run_name",
    "train_play": "run_name",
    "exp_note": "goal kind text",
    "exp_report": "goal",
}


@frozen
class ButtonCall:
    """The body of a POST to /call."""

    tool: str = arg("One of `OFFERED`.")
    args: dict[str, Json] = arg("The tool's arguments.", {})
    load_id: str | None = arg("The load of the simulator that the page was showing.", None)


def run_call(call: ButtonCall, settings: Settings) -> dict[str, Any]:
    """Run a tool, and return its `result` with the `text` to show for it."""
    if call.tool not in OFFERED:
        raise BadArgumentError(
            f"the dashboard does not offer {short_repr(call.tool)}", "Call it through MCP or the CLI."
        )
    if refused := [name for name in call.args if name not in OFFERED[call.tool].split()]:
        message = f"the dashboard does not pass {join_names(refused)} to {call.tool}"
        raise BadArgumentError(message, "Call it through MCP or the CLI.")
    if "run_name" in OFFERED[call.tool]:
        find_run(str(call.args.get("run_name") or ""), settings)
    if call.load_id:
        _refuse_if_reloaded(call, settings)
    with mailbox.sending_through(CLIENT):
        result = Host(settings, CLIENT).request(call.tool, call.args)
    result.pop("png_base64", None)
    return {"result": result, "text": verdict_of(result) or "Done."}


def _refuse_if_reloaded(call: ButtonCall, settings: Settings) -> None:
    if Call(settings_of(call.args.get("sim"), settings)).ask("load_id") != call.load_id:
        message = "another client has loaded a robot since this page was drawn"
        raise ReloadedError(message, "Nothing was changed. Look at the page, and try again if this is still right.")
