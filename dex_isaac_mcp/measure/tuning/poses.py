"""Chooses the poses in which the gains must meet the goal: the present one, and those that load the joints most."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.response.step import measure_step, step_within_limits
from dex_isaac_mcp.models.kinematics import JointLoad, joint_loads
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.linkage import coupled_joints
from dex_isaac_mcp.scene.moves import USUAL_STEP, by_name, firm_gains, move_to, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig, RigState
from dex_isaac_mcp.scene.wave import working_ranges
from dex_isaac_mcp.sim.contacts import contacts_loading_joint

_CANDIDATE_COUNT = 40
_LOWEST_LEVEL, _HIGHEST_LEVEL = 0.15, 0.85  # The part of each range that candidates are drawn from.
# How far to go from the present pose towards each candidate. If far poses collide, nearer ones are tried.
_DISTANCE_FRACTIONS = (1.0, 0.6, 0.3)
_FAILURES_PER_DISTANCE = 3
_MOVE_SECONDS = 0.8
_REST_SECONDS = 4.0
_PROBE_SECONDS = 0.3


class TuningPose(NamedTuple):
    """A pose in which the robot is at rest.

    Attributes:
        rig: The robot, with one of its payloads.
        positions: By joint.
        steps: A signed step for each joint that can take one here.
        touches: The bodies of the contact that stopped a joint's step.
    """

    rig: Rig
    positions: Array
    state: RigState
    steps: dict[str, float]
    loads: dict[str, JointLoad]
    touches: dict[str, list[str]]

    def weight(self, name: str) -> float:
        """The effort that the joint needs against gravity, in N·m or N."""
        return GRAVITY * abs(self.loads[name].lift)


def find_poses(rig: Rig, sizes: Mapping[str, float], count: int, progress: Progress) -> list[TuningPose]:
    """Find up to `count` poses, the present one first. A pose that a joint is too weak to hold is passed over.

    The poses are reached with firm gains, so that they do not depend on the user's gains.

    Args:
        sizes: The size of the step for each joint that is being tuned.
    """
    with rig.trial():
        rig.set_gains(firm_gains(rig, rig.roles.powered))
        settle(rig, _REST_SECONDS, progress)
        poses = [_present_pose(rig, sizes, 1, progress)]
        for fraction in _DISTANCE_FRACTIONS:
            if len(poses) >= count:
                break
            candidates, load_vectors = [], []
            for targets in _random_targets(rig, fraction):
                loads = joint_loads(rig.setup.model, targets)
                if not _is_too_heavy(rig, loads):
                    candidates.append(targets)
                    load_vectors.append(_load_vector(loads, sizes))
            _add_heaviest_poses(rig, poses, count, candidates, np.array(load_vectors), sizes, progress)
    return poses


def _add_heaviest_poses(
    rig: Rig,
    poses: list[TuningPose],
    count: int,
    candidates: list[dict[str, float]],
    load_vectors: Array,
    sizes: Mapping[str, float],
    progress: Progress,
) -> None:
    """Append to `poses`, one at a time, the candidate that most raises the largest loads that they cover."""
    largest = np.maximum(load_vectors.max(axis=0, initial=0), 1e-12)
    failures = 0
    while candidates and len(poses) < count and failures < _FAILURES_PER_DISTANCE:
        covered = np.max([_load_vector(pose.loads, sizes) for pose in poses], axis=0)
        tie_breaker = 1e-3 * load_vectors / largest
        best = int(np.argmax((np.maximum(load_vectors, covered) / largest + tie_breaker).sum(axis=1)))
        load_vectors = np.delete(load_vectors, best, axis=0)
        step_sign = (-1) ** len(poses)
        if pose := _try_to_reach(rig, candidates.pop(best), sizes, step_sign, progress):
            poses.append(pose)
        else:
            failures += 1


def _is_too_heavy(rig: Rig, loads: Mapping[str, JointLoad]) -> bool:
    """Whether a driven joint is too weak for these loads. One in a linkage, or with a spring, shares its load."""
    return any(
        GRAVITY * abs(loads[joint.name].lift) > rig.gains.holding_limit(joint.name)
        and len(coupled_joints(rig, joint.name)) == 1
        for joint in rig.setup.model.movable
        if joint.name in rig.roles.driven and not joint.spring
    )


def _load_vector(loads: Mapping[str, JointLoad], names: Iterable[str]) -> Array:
    """The inertia and the gravity load of each of these joints, in one row."""
    return np.abs([(loads[name].inertia, loads[name].lift) for name in names]).ravel()


def _random_targets(rig: Rig, fraction: float) -> list[dict[str, float]]:
    """Targets that lie this fraction of the way from the present ones to seeded random poses."""
    present = rig.targets[rig.driven]
    low, high = working_ranges(rig)
    levels = np.random.default_rng(0).uniform(_LOWEST_LEVEL, _HIGHEST_LEVEL, (_CANDIDATE_COUNT, len(present)))
    drawn = low + levels * (high - low)
    return [
        by_name(rig, rig.targets) | dict(zip(rig.roles.driven, row, strict=True))
        for row in (present + fraction * (drawn - present)).tolist()
    ]


def _try_to_reach(
    rig: Rig, targets: Mapping[str, float], sizes: Mapping[str, float], step_sign: int, progress: Progress
) -> TuningPose | None:
    """The pose at these targets, or None if a tuned joint is blocked there or the simulation diverges."""
    with rig.trial():
        try:
            move_to(rig, {name: targets[name] for name in rig.roles.driven}, _MOVE_SECONDS, progress)
            settle(rig, _REST_SECONDS, progress)
            errors = by_name(rig, np.abs(rig.positions() - rig.targets))
            if any(
                contacts_loading_joint(rig, name) or errors[name] > USUAL_STEP[rig.joint(name).unit] for name in sizes
            ):
                return None
            return _present_pose(rig, sizes, step_sign, progress)
        except DivergedError:
            return None


def _present_pose(rig: Rig, sizes: Mapping[str, float], step_sign: int, progress: Progress) -> TuningPose:
    """The rig's state as a pose, with a step for each joint, preferably in the direction of `step_sign`.

    Each step is tried at 1.5 times its size. If a contact or a linkage stops that, the step goes the other way, or the
    joint gets none.
    """
    steps, touches = {}, {}
    for name, size in sizes.items():
        both_ways = dict.fromkeys(step_within_limits(rig, name, sign * size) for sign in (step_sign, -step_sign))
        for step in both_ways:
            if not step:
                continue
            probe = measure_step(rig, name, 1.5 * step, _PROBE_SECONDS, progress)
            stops_short = probe.settles and probe.metrics.steady_error > abs(step) / 2
            is_stopped_by_linkage = stops_short and len(coupled_joints(rig, name)) > 1
            if probe.touches:
                touches[name] = probe.touches
            elif not is_stopped_by_linkage:
                steps[name] = step
                break
    driven_targets = {name: float(rig.targets[rig.index[name]]) for name in rig.roles.driven}
    loads = joint_loads(rig.setup.model, by_name(rig, rig.positions()) | driven_targets)
    return TuningPose(rig, rig.positions(), rig.save(), steps, loads, touches)
