"""What the MCP server tells a model at the start."""

import re
from collections.abc import Sequence

from dex_isaac_mcp.tool_index import GROUPS
from dex_isaac_mcp.toolsets import enabled_tools, sets_that_are_off

# A sentence is given only where every tool that it names is on, so each must make sense by itself.
_SENTENCES = (
    "This is a robot workbench. Its simulator and its training runs keep going between calls.",
    "Call robot_check on a new model file before you load it.",
    "robot_edit writes a copy of a model with other masses, inertias or limits.",
    "robot_init writes a robot JSON, which holds a model's gains, poses and other settings.",
    "Start the simulator with sim_up, and read its warnings.",
    "The simulator starts paused: set targets with sim_set_targets, then advance time with sim_step.",
    "sim_screenshot shows you the robot.",
    "sim_observe says where any link is, and reads the sensors.",
    "sim_move_to brings a link to a pose, around obstacles.",
    "sim_pick picks up a prop, and sim_place sets it down.",
    "robot_attach mounts a hand or a gripper on an arm.",
    "sim_range_test says what keeps a joint from its limits, and restores the state afterwards.",
    "sim_autotune finds the softest gains that meet a goal.",
    "sim_compare checks whether a result also holds on another physics engine.",
    "robot_export saves the simulator's present gains to a file.",
    "task_init writes a training task for a robot, for you to edit.",
    "task_export writes a task as a package for Isaac Lab.",
    "train_start launches a training run, which outlives this server.",
    "Wait for a run with train_wait.",
    "Judge a policy by train_eval, not by its training curve.",
    "While a run trains, live_look and live_diagnose show what the robot does.",
    "live_set changes a run's settings while it trains; give it a `guard`, so that a harmful change is rolled back.",
    "policy_import turns someone's network into a policy JSON, which policy_run runs on any engine.",
    "If a policy falls, policy_check finds the convention under which it works.",
    "policy_export writes a trained policy as ONNX.",
    "To train until a stated goal is met, call exp_goal, and then do what `next` says in each result.",
    "env_make opens any Gymnasium environment for you to step.",
    "The user can watch and step in with `dex-isaac ui`. Where a result has a dashboard_url, give them that link.",
    "An error with the code still_going is not a failure: call the tool again with the same arguments.",
    "Numbers are in SI units (rad, m, N·m/rad), Z is up, and quaternions are w, x, y, z.",
)
_TOOL_NAME = re.compile(rf"\b(?:{'|'.join(GROUPS)})_\w+")
_JOBS = {"tune": "test and tune a robot", "move": "move and film a robot", "learn": "train and steer a policy"}


def tools_named_in(text: str) -> set[str]:
    """The words of a text that have the form of a tool's name."""
    return set(_TOOL_NAME.findall(text))


def instructions(selection: Sequence[str] | None) -> str:
    """The instructions of a server with these words in `ISAAC_MCP_TOOLS`."""
    enabled = set(enabled_tools(selection))
    sentences = [sentence for sentence in _SENTENCES if enabled.issuperset(tools_named_in(sentence))]
    off = [f"`{name}` (to {_JOBS[name]})" for name in sets_that_are_off(selection)]
    if off:
        sentences.append(f"These toolsets are off, wholly or in part: {', '.join(off)}.")
        sentences.append("If you need one, ask the user to add it to ISAAC_MCP_TOOLS and to restart this server.")
    return " ".join(sentences)
