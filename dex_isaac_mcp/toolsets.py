"""Which tools are on. An agent pays for each tool that it is offered, so `ISAAC_MCP_TOOLS` can choose fewer."""

from collections.abc import Sequence

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.errors import BadArgumentError, BadRequestError, did_you_mean, short_repr
from dex_isaac_mcp.tool_index import GROUPS, TOOLS, find_tool, group_of


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_SIMULATOR = _names("""
    sim_status sim_up sim_down sim_reload sim_reset sim_get_joint_state sim_set_targets
    sim_list_poses sim_set_pose sim_step sim_snapshot sim_restore sim_spawn_object sim_remove_object sim_get_contacts
    sim_observe sim_set_camera sim_screenshot robot_list robot_check
""")
_TESTING = _names("""
    sim_inspect_joints sim_get_stats sim_wave sim_range_test sim_set_params sim_set_coupling sim_sweep sim_step_response
    sim_autotune sim_trace sim_stress_test sim_grasp_test sim_identify sim_compare sim_report robot_init
    robot_export robot_edit robot_attach sim_set_payload
""")
_STAGING = _names("""
    sim_ik sim_move_to sim_pick sim_place sim_set_params sim_list_objects sim_frame_robot sim_set_capture_camera
    sim_capture sim_record_start sim_record_caption sim_record_stop sim_add_robot sim_add_sensor sim_set_state
    sim_apply_force sim_set_payload sim_trace robot_init robot_attach
""")

# Each set has the tools and groups that one whole job needs, and at most 40 tools.
SETS = {
    "tune": (*_SIMULATOR, *_TESTING),
    "move": (*_SIMULATOR, *_STAGING),
    "learn": ("task", "train", "live", "exp", "policy"),
}


def enabled_tools(selection: Sequence[str] | None) -> list[str]:
    """The names of the tools that are on, in the order of the index.

    Args:
        selection: The words of `ISAAC_MCP_TOOLS`: groups, sets and tools. A leading `-` leaves one out, wherever it
            stands. Where none is chosen, all are.
    """
    words = selection or ()
    chosen = [word for word in words if not word.startswith("-")] or GROUPS
    included = {tool for word in chosen for tool in _tools_of(word)}
    excluded = {tool for word in words if word.startswith("-") for tool in _tools_of(word[1:])}
    enabled = [tool for tool in TOOLS if tool in included and tool not in excluded]
    if not enabled:
        message = f"ISAAC_MCP_TOOLS={','.join(words)} turns on no tool"
        raise BadArgumentError(message, f"Add a group ({', '.join(GROUPS)}) or a set ({', '.join(SETS)}).")
    return enabled


def find_enabled(tool: str, selection: Sequence[str] | None) -> type[Command]:
    """The declaration of a tool, unless the selection turns it off."""
    declaration = find_tool(tool)
    if selection and tool not in enabled_tools(selection):
        message = f"the tool {tool} is turned off by ISAAC_MCP_TOOLS={','.join(selection)}"
        raise BadRequestError(message, "Change that setting to include it, or unset it. Then restart the MCP server.")
    return declaration


def sets_that_are_off(selection: Sequence[str] | None) -> list[str]:
    """The sets of which at least one tool is off."""
    enabled = set(enabled_tools(selection))
    return [name for name in SETS if not enabled.issuperset(_tools_of(name))]


def _tools_of(word: str) -> list[str]:
    name = word.replace("-", "_")
    if name in TOOLS:
        return [name]
    if name in SETS:
        return [tool for member in SETS[name] for tool in _tools_of(member)]
    if name in GROUPS:
        return [tool for tool in TOOLS if group_of(tool) == name]
    hint = (
        f"{did_you_mean(name, [*SETS, *GROUPS, *TOOLS])}Give sets ({', '.join(SETS)}), groups ({', '.join(GROUPS)}) "
        "or names of tools, separated by commas. A minus sign before a name leaves it out."
    )
    raise BadArgumentError(f"ISAAC_MCP_TOOLS has {short_repr(word)}, which is not a set, a tool group or a tool", hint)
