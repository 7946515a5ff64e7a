"""What the MCP server tells a model at the start. It names only tools that are offered."""

from collections.abc import Collection

# Each sentence, after the tool groups that it needs.
_SENTENCES = (
    ("sim", "A robot simulator that stays up between calls."),
    ("robot", "For a new model, robot_check and robot_init come first."),
    ("sim", "Start with sim_up, and read its warnings. It is paused: set targets or a pose, then sim_step."),
    ("sim", "Tests restore the state: sim_range_test says what blocks a joint, sim_autotune finds gains,"),
    ("sim", "and sim_compare checks them on PhysX. Look with sim_screenshot."),
    ("sim robot", "robot_export saves the live gains."),
    ("train", "train_start launches a run that outlives this server: follow it with train_wait,"),
    ("train", "and judge it by train_eval, not by its curve."),
    ("live", "While a run trains, live_look and live_diagnose show what the robot does,"),
    ("live", "and live_set changes its knobs; give it a guard."),
    ("exp", "To reach a stated goal, use the exp_* loop: exp_goal, then do what `next` says."),
    ("env", "env_make opens any Gymnasium env for you to step."),
    ("", "An error with the code still_going is no failure: call again with the same arguments."),
    ("", "Numbers are SI (rad, m, N·m/rad), Z is up, and quaternions are w, x, y, z."),
)


def instructions(groups: Collection[str]) -> str:
    """For a server that offers these tool groups."""
    return " ".join(text for needed, text in _SENTENCES if all(group in groups for group in needed.split()))
