"""The poses that gains must hold in: the present one, and those that load the joints most."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.response.step import fitted, respond
from dex_isaac_mcp.models.kinematics import Load, joint_loads
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.linkage import coupled_joints
from dex_isaac_mcp.scene.moves import USUAL_STEP, by_name, firm_gains, move_to, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig, State
from dex_isaac_mcp.scene.wave import working_ranges
from dex_isaac_mcp.sim.contacts import against

_CANDIDATES = 40
_SPAN = (0.15, 0.85)
_REACHES = (1.0, 0.6, 0.3)  # Where poses far from the present one collide, nearer ones are tried.
_TRIES = 3
_GO_SECONDS, _REST_SECONDS, _PROBE_SECONDS = 0.8, 4.0, 0.3


class Pose(NamedTuple):
    """At rest. `steps` has a signed step for each joint that can take one here. `touches` is what bars the others."""

    state: State
    steps: dict[str, float]
    loads: dict[str, Load]
    touches: dict[str, list[str]]

    def weight(self, name: str) -> float:
        return GRAVITY * abs(self.loads[name].lift)


def find_poses(
    rig: Rig, sizes: Mapping[str, float], count: int, progress: Progress
) -> tuple[list[Pose], dict[str, float]]:
    """They are reached with firm gains, so that they do not depend on those that the user has.

    A pose that a joint is too weak to hold is passed over. The second result has the effort that each such joint needs.
    """
    with rig.trial():
        rig.set_gains(firm_gains(rig, rig.roles.powered))
        settle(rig, _REST_SECONDS, progress)
        poses = [_pose(rig, sizes, 1, progress)]
        overloads = _overloads(rig, poses[0].loads)
        for reach in _REACHES:
            if len(poses) >= count:
                break
            candidates, rows = [], []
            for targets in _candidates(rig, reach):
                found = _overloads(rig, loads := joint_loads(rig.setup.model, targets))
                overloads |= {name: max(need, overloads.get(name, 0)) for name, need in found.items()}
                if not found:
                    candidates.append(targets)
                    rows.append(_burden(loads, sizes))
            burdens = np.array(rows)
            most, failures = np.maximum(burdens.max(axis=0, initial=0), 1e-12), 0
            while candidates and len(poses) < count and failures < _TRIES:
                covered = np.max([_burden(pose.loads, sizes) for pose in poses], axis=0)
                best = int(np.argmax((np.maximum(burdens, covered) / most + 1e-3 * burdens / most).sum(axis=1)))
                burdens = np.delete(burdens, best, axis=0)
                if pose := _reached(rig, candidates.pop(best), sizes, (-1) ** len(poses), progress):
                    poses.append(pose)
                failures += not pose
    return poses, overloads


def _overloads(rig: Rig, loads: Mapping[str, Load]) -> dict[str, float]:
    """In a linkage, or with a spring, the load is shared, so those joints are not judged."""
    joints = (j for j in rig.setup.model.movable if j.name in rig.roles.driven and not j.spring)
    needs = {j.name: GRAVITY * abs(loads[j.name].lift) for j in joints}
    return {n: need for n, need in needs.items() if need > rig.gains.effort[n] and len(coupled_joints(rig, n)) == 1}


def _burden(loads: Mapping[str, Load], names: Mapping[str, float]) -> Array:
    return np.abs([loads[name] for name in names]).ravel()


def _candidates(rig: Rig, reach: float) -> list[dict[str, float]]:
    now, (low, high) = rig.targets[rig.driven], working_ranges(rig)
    drawn = low + np.random.default_rng(0).uniform(*_SPAN, (_CANDIDATES, len(now))) * (high - low)
    return [
        by_name(rig, rig.targets) | dict(zip(rig.roles.driven, row, strict=True))
        for row in (now + reach * (drawn - now)).tolist()
    ]


def _reached(
    rig: Rig, targets: Mapping[str, float], sizes: Mapping[str, float], sign: int, progress: Progress
) -> Pose | None:
    with rig.trial():
        try:
            move_to(rig, {name: targets[name] for name in rig.roles.driven}, _GO_SECONDS, progress)
            settle(rig, _REST_SECONDS, progress)
            misses = by_name(rig, np.abs(rig.positions() - rig.targets))
            is_barred = any(against(rig, name) or misses[name] > USUAL_STEP[rig.joint(name).unit] for name in sizes)
            return None if is_barred else _pose(rig, sizes, sign, progress)
        except DivergedError:
            return None


def _pose(rig: Rig, sizes: Mapping[str, float], sign: int, progress: Progress) -> Pose:
    """A step that a contact or a linkage would stop, were it half as far again, is taken the other way or left out."""
    steps, touches = {}, {}
    for name, size in sizes.items():
        for step in filter(None, dict.fromkeys(fitted(rig, name, way * size) for way in (sign, -sign))):
            probe = respond(rig, name, 1.5 * step, _PROBE_SECONDS, progress)
            stops_short = (
                probe.settles and probe.figures.steady_error > abs(step) / 2 and len(coupled_joints(rig, name)) > 1
            )
            if probe.touches:
                touches[name] = probe.touches
            elif not stops_short:
                steps[name] = step
                break
    pose = by_name(rig, rig.positions()) | {name: float(rig.targets[rig.index[name]]) for name in rig.roles.driven}
    return Pose(rig.save(), steps, joint_loads(rig.setup.model, pose), touches)
