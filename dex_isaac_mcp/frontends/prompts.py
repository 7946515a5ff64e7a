"""The MCP prompts: the order in which an agent should use the tools for a whole job."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, listed, shown, suggestion


class Prompt(NamedTuple):
    """`arguments` are by name, each with its description and its default. One with no default is required."""

    description: str
    arguments: dict[str, tuple[str, str | None]]
    text: str


PROMPTS = {
    "bring_up_robot": Prompt(
        "From a model file to a robot that loads, covers its range and survives rough commands.",
        {"robot": ("A model file, a robot JSON, or a name from robot_list.", None)},
        """Bring up the robot {robot}.

1. robot_check it. Deal with every error, and tell me of each warning.
2. Unless it is a robot JSON already, robot_init writes one. sim_up with that (sim_reload if a simulator is up), read
   the warnings, and look at sim_screenshot.
3. sim_range_test. Act on the cause of each entry in `blocked`: more stiffness cures no contact and no effort limit.
   An entry whose `when` is not `always` is often only a pose to avoid.
4. sim_stress_test. For a hand or a gripper, also sim_grasp_test.
5. sim_report, and give me its path, what you changed, and what is still wrong.

Change the robot JSON, not the model, unless I agree. Give only figures that a tool returned.""",
    ),
    "tune_robot": Prompt(
        "Tune a robot's gains to a goal, check them on PhysX, and save them.",
        {
            "robot": ("A model file, a robot JSON, or a name from robot_list.", "the one that is loaded"),
            "goal": ("As in: settle in 0.2 s with 2% overshoot.", "whatever sim_autotune picks"),
        },
        """Tune the gains of this robot: {robot}. The goal: {goal}.

1. sim_status; load the robot if need be. sim_range_test first: no gain cures a contact or a weak motor.
2. If I have a log of the real robot, sim_identify gives its friction and armature, for the robot JSON.
3. sim_snapshot, then sim_autotune with the goal and apply=true. Where a joint is not `met`, tell me the limit that
   binds and the best that can be had. Do not raise a limit of the real hardware without asking me.
4. The gains are the softest that do it. If the robot must carry or grip, lower max_error, and see sim_grasp_test.
5. sim_compare, to see whether they hold on PhysX, and sim_stress_test. sim_restore undoes the tuning.
6. robot_export saves the gains, and sim_report shows them before and after.

Give only figures that a tool returned.""",
    ),
}


def filled(name: str, given: Mapping[str, str]) -> str:
    """A user's text is quoted, so that it reads as a value."""
    if name not in PROMPTS:
        raise NotFoundError(f"unknown prompt {shown(name)}", f"{suggestion(name, PROMPTS)}They are: {listed(PROMPTS)}.")
    prompt = PROMPTS[name]
    values = {
        key: json.dumps(given[key], ensure_ascii=False) if given.get(key) else usual
        for key, (_, usual) in prompt.arguments.items()
    }
    if wrong := [key for key in (*given, *values) if values.get(key) is None]:
        raise BadArgumentError(
            f"{listed(dict.fromkeys(wrong))} is missing or unknown", f"{name} takes: {listed(values)}."
        )
    return prompt.text.format(**values)
