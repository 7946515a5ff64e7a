"""The names of the built-in robot tasks, for code that must not import the tasks themselves."""

REACH = "Reach"
CUBE_HOLD = "CubeHold"
CUBE_REORIENT = "CubeReorient"

DEFAULT_ROBOTS = {REACH: "franka", CUBE_HOLD: "allegro_hand", CUBE_REORIENT: "allegro_hand"}
"""Each robot task, with the robot that it trains when none is given or loaded."""


def find_robot_task(name: str) -> str | None:
    """Give a robot task's proper name for that name in any letter case, or None for any other task."""
    return next((task for task in DEFAULT_ROBOTS if task.casefold() == name.casefold()), None)
