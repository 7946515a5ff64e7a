"""The fingers of a robot: how they open and close, and where something could lie between them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.errors import WrongStateError
from dex_isaac_mcp.models.chains import branches, pad_after
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.linkage import coupled_joints, downstream_bodies
from dex_isaac_mcp.scene.moves import USUAL_STEP, by_name, firm_gains, move_to, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

Poses = Mapping[str, Mapping[str, float]]

CLOSE_SECONDS = 1.0

_OPEN, _CLOSED = ("open", "open_gripper"), ("grasp", "closed", "close", "close_gripper", "fist")
_MIDDLE = (0.35, 0.65)  # A joint that starts in here spreads its finger, and does not curl it.
_FEW = 4  # A gripper of so few joints closes to its limits.
_LEVELS = np.linspace(0, 1, 9).tolist()
_STRONG = 0.3  # The effort of firm gains at this part of the usual step.
_STAGES = 8
_LONG = 0.7  # Of the longest finger: a shorter branch is part of a linkage.
_OUTWARDS = (0.0, 0.35, -0.35, -0.7, 0.7)  # edges of the cube


class Hand:
    """`palm` is the body that carries the fingers. `opened` and `closed` are targets."""

    def __init__(self, rig: Rig, poses: Poses, closing: str | None, progress: Progress) -> None:
        model, self._rig, self._progress = rig.setup.model, rig, progress
        fingers = branches(model)[1]
        self._in_fingers = in_fingers = {joint.name for finger in fingers for joint in finger}
        self._joints = [
            name for name in rig.roles.driven if coupled_joints(rig, name) & in_fingers and rig.joint(name).limited
        ]
        if len(fingers) < 2 or not self._joints:
            raise WrongStateError(
                "the robot has no two fingers that a driven joint closes", "Load a hand or a gripper."
            )
        self._bodies = [link.name for link in model.links]
        self.palm = self._bodies.index(fingers[0][0].parent)
        at_zero, tips = link_poses(model, {}), [pad_after(model, finger[-1]) for finger in fingers]
        self._knuckles = [finger[0] for finger in fingers]
        reaches = np.linalg.norm([tip.at(at_zero) for tip in tips] - self._knuckle_points(at_zero), axis=1)
        self._tips = [tip for tip, reach in zip(tips, reaches, strict=True) if reach >= _LONG * reaches.max()]
        self._tips = self._tips if len(self._tips) > 1 else tips
        self.length = float(reaches.max())
        self.is_guessed = False
        with self._strong():
            self.opened, self.closed = self._ends(poses, closing)

    def open(self) -> None:
        with self._strong():
            move_to(self._rig, self.opened, CLOSE_SECONDS / 2, self._progress)
            settle(self._rig, 3, self._progress, 10)

    def places(self, edge: float) -> Iterator[Array]:
        """For a cube, with the hand open: first where a fingertip meets the opposite ones, then further in and out."""
        rig, meetings = self._rig, []
        knuckles = self._knuckle_points(self._poses()).mean(axis=0)
        with rig.trial(), self._strong():
            for stage in np.linspace(0, 1, _STAGES + 1)[1:]:
                targets = {name: at + stage * (self.closed[name] - at) for name, at in self.opened.items()}
                move_to(rig, targets, 2 * CLOSE_SECONDS / _STAGES, self._progress)
                tips = self._tip_points()
                thumb = int(np.argmax(np.linalg.norm(tips - tips.mean(axis=0), axis=1)))
                others = np.delete(tips, thumb, axis=0).mean(axis=0)
                gap = abs(float(np.linalg.norm(tips[thumb] - others)) - 1.3 * edge)
                meetings.append((gap, (tips[thumb] + others) / 2))
        centres = [centre for _, centre in sorted(meetings, key=lambda meeting: meeting[0])[:4]]
        for outwards in _OUTWARDS:
            for centre in centres:
                yield centre + outwards * edge * (centre - knuckles) / max(
                    float(np.linalg.norm(centre - knuckles)), 1e-9
                )

    def points(self) -> Array:
        """Of the palm and the fingers, as they are now."""
        rig, poses = self._rig, self._rig.engine.body_poses()
        own, scene = {self.palm, *downstream_bodies(rig, self._in_fingers)}, rig.engine.scene()
        return replace(scene, parts=tuple(part for part in scene.parts if part.body in own)).points(poses, len(poses))

    @contextmanager
    def _strong(self) -> Iterator[None]:
        """The hand's shape is found with drives that can move it, so that weak ones fail the test and not its setup."""
        rig, gains = self._rig, self._rig.gains
        firm = firm_gains(rig, [name for name in rig.roles.powered if name in self._in_fingers])
        enough = {n: _STRONG * firm.stiffness[n] * USUAL_STEP[rig.joint(n).unit] for n in self._in_fingers}
        rig.set_gains(firm.with_values(effort={name: max(enough[name], gains.effort[name]) for name in enough}))
        try:
            yield
        finally:
            rig.set_gains(gains)

    def _ends(self, poses: Poses, closing: str | None) -> tuple[dict[str, float], dict[str, float]]:
        rig = self._rig
        now = {name: at for name, at in by_name(rig, rig.targets).items() if name in self._joints}

        def named(names: tuple[str, ...]) -> dict[str, float] | None:
            units = next((poses[name] for name in names if name in poses), None)
            return None if units is None else now | rig.from_units({n: u for n, u in units.items() if n in now})

        if closed := named((closing,) if closing else _CLOSED):
            return named(_OPEN) or now, closed
        units = dict(zip(rig.roles.driven, rig.units(rig.targets), strict=True))
        curls = [name for name in now if not _MIDDLE[0] < units[name] < _MIDDLE[1]] or list(now)
        self.is_guessed = True
        if len(curls) > _FEW:
            return now, self._pinch(now, curls)
        far = now | rig.from_units({name: float(units[name] < 0.5) for name in curls})
        near = now | rig.from_units({name: float(units[name] >= 0.5) for name in curls})
        return (now, far) if self._spread_at(far) < self._spread_at(near) else (far, near)

    def _pinch(self, now: dict[str, float], curls: list[str]) -> dict[str, float]:
        """Where the fingertips come nearest to each other, found a joint at a time."""
        rig = self._rig

        def spread_at(targets: dict[str, float]) -> float:
            pose = rig.coupled(np.array([*(by_name(rig, rig.targets) | targets).values()]))
            poses = link_poses(rig.setup.model, by_name(rig, pose))
            return _spread(np.array([tip.at(poses) for tip in self._tips]))

        closed = now | rig.from_units(dict.fromkeys(curls, 0.5))
        for name in curls * 2:
            closed = min((closed | rig.from_units({name: level}) for level in _LEVELS), key=spread_at)
        return closed

    def _spread_at(self, targets: Mapping[str, float]) -> float:
        with self._rig.trial():
            move_to(self._rig, targets, CLOSE_SECONDS, self._progress)
            return _spread(self._tip_points())

    def _poses(self) -> dict[str, Array]:
        return dict(zip(self._bodies, self._rig.engine.body_poses(), strict=False))

    def _tip_points(self) -> Array:
        poses = self._poses()
        return np.array([tip.at(poses) for tip in self._tips])

    def _knuckle_points(self, poses: Mapping[str, Array]) -> Array:
        return np.array([(poses[joint.child] @ joint.in_child)[:3, 3] for joint in self._knuckles])


def _spread(tips: Array) -> float:
    return float(np.square(tips - tips.mean(axis=0)).sum())
