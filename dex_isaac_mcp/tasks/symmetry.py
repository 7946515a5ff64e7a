"""Finds how a task's observations and actions look with left and right swapped, so that a policy can be symmetric."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.policy import Term
from dex_isaac_mcp.control.terms import CLOCK_TERMS, scan_points
from dex_isaac_mcp.models.mirror import AXIAL, POLAR, Mirror, mirror_of_joints, mirror_of_points
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.env import TaskEnv

_NEAR = 0.05  # Two feet are each other's image within this share of the base's height.
_SIGNS: dict[str, Sequence[float] | Array] = {
    "base_lin_vel": POLAR,
    "base_ang_vel": AXIAL,
    "projected_gravity": POLAR,
    "base_height": (1,),
    "time": (1,),
    "command": (1, -1, -1),
}
_BY_JOINT = ("joint_pos", "joint_vel", "joint_target_error", "last_action", "filtered_action")


class Symmetry(NamedTuple):
    """The mirrors of a task. `privileged` is of all that the critic observes, and is None if some of that has none."""

    actions: Mirror
    observations: Mirror
    privileged: Mirror | None


def find_symmetry(env: TaskEnv) -> tuple[Symmetry | None, str]:
    """Give the task's symmetry, if it has one and is to use it, and a sentence that says what was found."""
    if not env.config.agent.symmetry:
        return None, "Symmetry: it is not used, because agent.symmetry is false."
    actions = _joint_mirror(env, env.actions.joint_names)
    if actions is None or feet_mirror(env) is None:
        return None, "Symmetry: none, because the robot's left and right, or their drives, differ in its stance."
    mirrors = {}
    for name, (given, term) in env.observer.all_terms.items():
        mirrors[name] = given.mirror(env) if given.mirror else _term_mirror(env, term)
    own = list(mirrors)[: len(env.observer.terms)]
    if unknown := [name for name in own if mirrors[name] is None]:
        return None, f"Symmetry: none, because the mirror image of the observation {unknown[0]!r} is not known."
    known = [mirror for mirror in mirrors.values() if mirror]
    privileged = Mirror.joined(known) if len(known) == len(mirrors) else None
    sentence = (
        "Symmetry: the robot's left and right are alike, so the policy treats them exactly alike. Set agent.symmetry "
        "to false if a reward of yours favours one side."
    )
    return Symmetry(actions, Mirror.joined(known[: len(own)]), privileged), sentence


def describe_choices(env: TaskEnv) -> list[str]:
    """Say all that a task has worked out from its robot."""
    return [*env.scene.choices, *([find_symmetry(env)[1]] if env.scene.legs else [])]


def feet_mirror(env: TaskEnv) -> Mirror | None:
    """The mirror of one number for each foot. There is none unless each foot's image lifts half a stride after it."""
    legs = env.scene.legs
    mirror = legs and mirror_of_points(legs.rest_positions, _NEAR * legs.base_height)
    return mirror if legs and mirror and np.allclose((legs.phases[mirror.order] - legs.phases) % 1, 0.5) else None


def _joint_mirror(env: TaskEnv, names: tuple[str, ...]) -> Mirror | None:
    setup, gains = env.scene.setup, env.scene.robot.gains
    mirror = mirror_of_joints(setup.model, setup.start_by_name(), names)
    drives = np.array([[gains.value(key, name) for name in names] for key in ("stiffness", "effort")])
    return mirror if mirror and np.allclose(drives[:, mirror.order], drives, rtol=0.1) else None


def _term_mirror(env: TaskEnv, term: Term) -> Mirror | None:
    if term.term in _BY_JOINT:
        mirror = _joint_mirror(env, term.joints or env.actions.joint_names)
    elif term.term in CLOCK_TERMS and env.scene.legs and term.period == env.scene.legs.period:
        mirror = Mirror.of_signs([-1] * len(term.phases))  # Half a stride later, the other feet lift.
    elif term.term == "height_scan" and term.grid:
        mirror = mirror_of_points(scan_points(term.grid, term.spacing), 1e-6)
    elif term.term in _SIGNS and term.frame == "base":
        mirror = Mirror.of_signs(_SIGNS[term.term])
    else:
        return None
    if mirror is None:
        return None
    scale, offset, low, high = (
        np.broadcast_to(values, len(mirror.order)) for values in (term.scale, term.offset, *(term.clip or (0, 0)))
    )
    is_even = np.allclose(scale[mirror.order], scale) and np.allclose(mirror.image(offset), offset)
    return mirror if is_even and np.allclose(np.where(mirror.signs < 0, low + high, 0), 0) else None
