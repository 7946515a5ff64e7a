"""Finds a robot's fingers, how they open and close, and where an object could lie between them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.errors import BadArgumentError, WrongStateError
from dex_isaac_mcp.models.chains import HandTree, branches, finger_lengths, fingertips, hands_of, has_fingertip
from dex_isaac_mcp.models.compose import one_robot
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.linkage import coupled_joints, downstream_bodies
from dex_isaac_mcp.scene.moves import USUAL_STEP, by_name, firm_gains, move_to, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

NamedPoses = Mapping[str, Mapping[str, float]]
"""The robot JSON's poses. Each maps joints to levels, from 0 at the lower limit to 1 at the upper."""
Targets = dict[str, float]

CLOSE_SECONDS = 1.0

_OPEN_POSES = ("open", "open_gripper")
_CLOSED_POSES = ("grasp", "closed", "close", "close_gripper", "fist")
# A joint that starts between these levels is taken to spread its finger sideways, and not to curl it.
_SPREADING_LOW, _SPREADING_HIGH = 0.35, 0.65
_MOST_GRIPPER_JOINTS = 4  # A hand with no more curling joints than this is a gripper, and closes to its limits.
_PINCH_LEVELS = np.linspace(0, 1, 9).tolist()
_SETUP_EFFORT = 0.3  # During setup, the effort limit is at least what firm gains give at this fraction of a usual step.
_CLOSING_STAGES = 8
_OUTWARD_OFFSETS = (0.0, 0.35, -0.35, -0.7, 0.7)  # In edges of the cube, away from the knuckles.


class Hand:
    """The fingers of a hand or a gripper.

    Attributes:
        palm: The index of the body that carries the fingers.
        finger_length: The distance from knuckle to tip of the longest finger, in m.
        closing_is_guessed: No named pose says how the hand closes.
        tips: Where each finger presses. The fixed jaw of a gripper with one moving jaw counts as a finger.
        open_targets: The targets of the driven finger joints, in rad or m. So are `closed_targets`.
    """

    def __init__(
        self, rig: Rig, poses: NamedPoses, closing_pose: str | None, progress: Progress, tree: HandTree | None = None
    ) -> None:
        """Find how a hand opens and closes. With no `tree`, it is the robot's first hand, or else the whole robot."""
        self._rig = rig
        self._progress = progress
        model = rig.setup.model
        robot = one_robot(model, rig.robot.base)
        tree = tree or next((hand for hand in hands_of(model) if hand.palm in robot.link_index), None)
        fingers = tree.fingers if tree else branches(robot)[1]
        self._finger_joints = {joint.name for finger in fingers for joint in finger}
        if tree and len(fingers) == 1:
            fingers = [*fingers, [model.carrier[tree.palm]]]
        self._closing_joints = [
            name
            for name in rig.roles.driven
            if coupled_joints(rig, name) & self._finger_joints and rig.joint(name).limited
        ]
        if len(fingers) < 2 or not self._closing_joints:
            raise WrongStateError(
                "the robot does not have two or more fingers that driven joints can close",
                "Load a hand or a gripper, and check that driven_joints in its robot JSON includes the fingers.",
            )
        self._link_names = [link.name for link in model.links]
        self.palm = self._link_names.index(fingers[0][0].parent)
        self._knuckles = [finger[0] for finger in fingers]

        lengths = finger_lengths(model, fingers)
        self.finger_length = float(lengths.max())
        self._has_tip = has_fingertip(lengths)
        self.tips = fingertips(model, fingers)

        present = {name: target for name, target in by_name(rig, rig.targets).items() if name in self._closing_joints}
        named_closed = self._first_named_pose(poses, (closing_pose,) if closing_pose else _CLOSED_POSES, present)
        if closing_pose and named_closed is None:
            message = f"the pose {closing_pose!r} does not move the fingers"
            raise BadArgumentError(message, "Give a pose that closes them, or leave `pose` out.")
        self.closing_is_guessed = named_closed is None
        if named_closed is None:
            with self._strong_drives():
                self.open_targets, self.closed_targets = self._guess_open_and_closed(present)
        else:
            self.open_targets = self._first_named_pose(poses, _OPEN_POSES, present) or present
            self.closed_targets = named_closed

    @property
    def is_dexterous(self) -> bool:
        """Whether it has too many driven joints to be a gripper."""
        return len(self._closing_joints) > _MOST_GRIPPER_JOINTS

    @property
    def closed_pose(self) -> dict[str, float]:
        """`closed_targets` as a named pose has them, from 0 at a joint's lower limit to 1 at its upper."""
        rig = self._rig
        units = rig.units(np.array(list((by_name(rig, rig.targets) | self.closed_targets).values())))
        levels = dict(zip(rig.roles.driven, units.clip(0, 1).round(4).tolist(), strict=True))
        return {name: levels[name] for name in self.closed_targets}

    @property
    def widest_targets(self) -> Targets:
        """`open_targets`, but a gripper whose closing was guessed opens as far as its limits allow."""
        if self.is_dexterous or not self.closing_is_guessed:
            return self.open_targets
        moving = [
            self._rig.joint(name) for name, target in self.open_targets.items() if target != self.closed_targets[name]
        ]
        return self.open_targets | {
            joint.name: joint.lower + joint.upper - self.closed_targets[joint.name] for joint in moving
        }

    def stages(self, opened: Targets, closed: Targets, count: int) -> Iterator[tuple[Targets, Array, Array]]:
        """Go from some targets to others as a trial. For each stage, gives its targets, positions and body poses."""
        rig = self._rig
        found = []
        with rig.trial(), self._strong_drives():
            move_to(rig, opened, CLOSE_SECONDS / 2, self._progress)
            for part in np.linspace(0, 1, count).tolist():
                targets = {name: start + part * (closed[name] - start) for name, start in opened.items()}
                move_to(rig, targets, CLOSE_SECONDS / 20, self._progress)
                settle(rig, 1, self._progress, 100)
                found.append((targets, rig.positions(), rig.engine.body_poses()))
        return iter(found)

    def tip_knuckles(self) -> Array:
        """Where the finger of each of `tips` begins, in the world frame."""
        return np.asarray(self._knuckle_points(self._link_poses())[self._has_tip])

    def open(self) -> None:
        """Open the hand, and wait for it to come to rest."""
        with self._strong_drives():
            move_to(self._rig, self.open_targets, CLOSE_SECONDS / 2, self._progress)
            settle(self._rig, 3, self._progress, 10)

    def cube_positions(self, edge: float) -> Iterator[Array]:
        """Positions to try for a cube with this edge, in the world frame. The hand must be open.

        The first are midway between the thumb and the other fingertips, at the stages of closing at which the gap best
        fits the cube. The rest are those positions moved towards and away from the knuckles.
        """
        rig = self._rig
        knuckles = self._knuckle_points(self._link_poses()).mean(axis=0)
        misfits, midpoints = [], []
        with rig.trial(), self._strong_drives():
            for stage in np.linspace(0, 1, _CLOSING_STAGES + 1)[1:]:
                targets = {
                    name: opened + stage * (self.closed_targets[name] - opened)
                    for name, opened in self.open_targets.items()
                }
                move_to(rig, targets, 2 * CLOSE_SECONDS / _CLOSING_STAGES, self._progress)
                tips = self._tip_points()
                thumb, *others = thumb_first(tips)
                other_tips = tips[others].mean(axis=0)
                misfits.append(abs(float(np.linalg.norm(tips[thumb] - other_tips)) - 1.3 * edge))
                midpoints.append((tips[thumb] + other_tips) / 2)
        centres = [midpoints[stage] for stage in np.argsort(misfits, kind="stable")[:4]]
        for offset in _OUTWARD_OFFSETS:
            for centre in centres:
                outward = centre - knuckles
                yield centre + offset * edge * outward / max(float(np.linalg.norm(outward)), 1e-9)

    def points(self) -> Array:
        """The vertices of the palm and the fingers as they are now, in the world frame."""
        poses = self._rig.engine.body_poses()
        bodies = {self.palm, *downstream_bodies(self._rig, self._finger_joints)}
        scene = self._rig.engine.scene()
        hand_parts = tuple(part for part in scene.parts if part.body in bodies)
        return replace(scene, parts=hand_parts).points(poses, len(poses))

    @contextmanager
    def _strong_drives(self) -> Iterator[None]:
        """Use drives that can surely move the fingers, so that weak drives fail the test itself and not its setup."""
        rig = self._rig
        own_gains = rig.gains
        firm = firm_gains(rig, [name for name in rig.roles.powered if name in self._finger_joints])
        efforts = {}
        for name in self._finger_joints:
            enough = _SETUP_EFFORT * firm.stiffness[name] * USUAL_STEP[rig.joint(name).unit]
            efforts[name] = max(enough, own_gains.effort[name])
        rig.set_gains(firm.with_values(effort=efforts))
        try:
            yield
        finally:
            rig.set_gains(own_gains)

    def _first_named_pose(self, poses: NamedPoses, names: tuple[str, ...], present: Targets) -> Targets | None:
        """The fingers' targets in the first of these poses that has any. An attached hand's may have a prefix."""
        prefixed = [pose for name in names for pose in poses if pose.endswith(name)]
        for name in [*names, *prefixed]:
            if name in poses and poses[name].keys() & present:
                finger_levels = {joint: level for joint, level in poses[name].items() if joint in present}
                return present | self._rig.from_units(finger_levels)
        return None

    def _guess_open_and_closed(self, present: Targets) -> tuple[Targets, Targets]:
        """A hand closes to a pinch. A gripper closes to whichever of its limits brings the fingertips together."""
        rig = self._rig
        levels = dict(zip(rig.roles.driven, rig.units(rig.targets), strict=True))
        curling = [name for name in present if not _SPREADING_LOW < levels[name] < _SPREADING_HIGH] or list(present)
        if len(curling) > _MOST_GRIPPER_JOINTS:
            return present, self._pinch_targets(present, curling)
        far_limits = present | rig.from_units({name: float(levels[name] < 0.5) for name in curling})
        near_limits = present | rig.from_units({name: float(levels[name] >= 0.5) for name in curling})
        if self._simulated_spread(far_limits) < self._simulated_spread(near_limits):
            return present, far_limits
        return far_limits, near_limits

    def _pinch_targets(self, present: Targets, curling: list[str]) -> Targets:
        """The targets that bring the fingertips nearest together, found one joint at a time, in two passes."""
        closed = present | self._rig.from_units(dict.fromkeys(curling, 0.5))
        for name in [*curling, *curling]:
            options = [closed | self._rig.from_units({name: level}) for level in _PINCH_LEVELS]
            closed = min(options, key=self._kinematic_spread)
        return closed

    def _kinematic_spread(self, targets: Targets) -> float:
        rig = self._rig
        positions = rig.apply_couplings(np.array(list((by_name(rig, rig.targets) | targets).values())))
        poses = link_poses(rig.setup.model, by_name(rig, positions))
        return _spread(np.array([tip.at(poses) for tip in self.tips]))

    def _simulated_spread(self, targets: Targets) -> float:
        with self._rig.trial():
            move_to(self._rig, targets, CLOSE_SECONDS, self._progress)
            return _spread(self._tip_points())

    def _link_poses(self) -> dict[str, Array]:
        return dict(zip(self._link_names, self._rig.engine.body_poses(), strict=False))

    def _tip_points(self) -> Array:
        poses = self._link_poses()
        return np.array([tip.at(poses) for tip in self.tips])

    def _knuckle_points(self, poses: Mapping[str, Array]) -> Array:
        return np.array([(poses[joint.child] @ joint.in_child)[:3, 3] for joint in self._knuckles])


def thumb_first(tips: Array) -> list[int]:
    """The fingers' numbers, beginning with that of the fingertip that is furthest from the others."""
    thumb = int(np.argmax(np.linalg.norm(tips - tips.mean(axis=0), axis=1)))
    return [thumb, *(finger for finger in range(len(tips)) if finger != thumb)]


def _spread(tips: Array) -> float:
    """The sum of the fingertips' squared distances from their centre."""
    return float(np.square(tips - tips.mean(axis=0)).sum())
