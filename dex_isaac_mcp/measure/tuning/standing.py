"""Finds the gains with which a legged robot stands within its goal, by standing a copy of it on a floor.

PhysX applies gravity once in a step, and its dampers then feel the speed of that fall although the robot stands still.
That leaves a joint off its target by that speed times its damping over its stiffness, however stiff it is. So that the
gains also hold there, half of the error that is allowed goes to the sag, and the damping is kept low.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.tuning.conditions import Conditions, own_model
from dex_isaac_mcp.models.assemble import with_floating_base
from dex_isaac_mcp.models.dynamics import dynamics_of
from dex_isaac_mcp.models.kinematics import carried_weights, link_poses
from dex_isaac_mcp.models.legs import Leg
from dex_isaac_mcp.models.stance import find_stance, lowest_point
from dex_isaac_mcp.models.transforms import Array, apply, inverse, transform
from dex_isaac_mcp.scene.moves import by_name, drive_efforts, settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

_SIDEWAYS = 0.4  # The force along the floor that a foot may get, over its share of the weight. Engines differ in it.
_TOPPLING_MARGIN = 2.0
_LONGEST_LAG = 0.07  # The damping over the stiffness, in seconds.
_SAG_SHARE, _LAG_SHARE = 0.5, 0.4  # Of the error that is allowed.
_AIMED_ERROR = 0.8  # As a fraction of the goal's.
_MOST_ROUNDS = 5
_REST_SECONDS, _WATCHED_SECONDS = 3.0, 0.5
_MOST_TILT = 0.17  # rad
_NUDGE = 0.02  # m/s. Without it, a symmetric robot could balance on two points.


class Stood(NamedTuple):
    """How a robot stood: each joint's largest error at rest, and its effort then."""

    errors: dict[str, float]
    efforts: dict[str, float]


class Standing:
    """A copy of the robot, with its heaviest payload, on a floor.

    Attributes:
        engine: The name of the engine that it stands on.
        stance: The joints' targets.
        last_efforts: Each joint's effort when the robot last stood.
    """

    def __init__(self, twin: Rig, conditions: Conditions, progress: Progress) -> None:
        self._rig = twin
        self.engine = twin.engine.name
        self._legs = conditions.legs
        self._progress = progress
        self.last_efforts: dict[str, float] = {}
        self.stance = {name: float(twin.targets[twin.index[name]]) for name in twin.roles.driven}

    @classmethod
    def of(cls, rig: Rig, conditions: Conditions, progress: Progress) -> "Standing | None":
        """Set the copy up. None on Kit, which has no copies, and for a robot that shares its scene with others."""
        if len(rig.setup.robots) > 1:
            return None
        model = own_model(rig)
        stance = conditions.stance or by_name(rig, rig.targets)
        if not conditions.stance and not rig.robot.floats:  # A hung robot's present pose need not be a stance.
            stance = find_stance(model, conditions.legs, stance, rig.roles.powered)
        lowered = transform((0, 0, -lowest_point(model, conditions.legs, stance))) @ model.root_pose
        model = with_floating_base(conditions.models(replace(model, root_pose=lowered))[-1])
        start = np.array([stance[name] for name in rig.roles.names])
        twin = rig.twin(replace(rig.setup, model=model, start=start, ground=True, fix_root_link=False))
        return cls(twin, conditions, progress) if twin else None

    def stiffness(self, least: Mapping[str, float], allowed: Mapping[str, float]) -> dict[str, float] | None:
        """Raise these joints' least stiffnesses until they stand within the errors allowed. None if the robot falls."""
        guess = self._first_guess(allowed)
        lags = self.lags(allowed)
        stiffness = {name: max(value, guess.get(name, 0.0)) for name, value in least.items()}
        gains, stood = self._rig.gains, None
        for _ in range(_MOST_ROUNDS):
            damping = {name: lags.get(name, _LONGEST_LAG) * value for name, value in stiffness.items()}
            stood = self.stand(
                gains.with_values(stiffness=stiffness, damping=damping).without(["control_hz"], stiffness)
            )
            if stood is None:
                stiffness |= {name: 3 * stiffness[name] for name in guess if name in stiffness}
                continue
            soft = {
                name: (stood.errors[name] - gains.play(name)) / (_AIMED_ERROR * allowed[name])
                for name in stiffness
                if stood.efforts[name] < 0.99 * gains.holding_limit(name)
            }
            if max(soft.values(), default=0) <= 1.1:
                break
            stiffness |= {name: stiffness[name] * factor for name, factor in soft.items() if factor > 1}
        return stiffness if stood else None

    def stand(self, gains: Gains) -> Stood | None:
        """Stand with these gains, after a nudge. None if the robot falls over or the simulation diverges."""
        rig = self._rig
        with rig.trial():
            rig.set_gains(gains)
            state = rig.engine.read_state()
            nudged = {name: base._replace(linear=np.array([_NUDGE, _NUDGE, 0])) for name, base in state.bases.items()}
            rig.engine.write_state(replace(state, bases=nudged))
            try:
                rig.run(rig.steps_in(_WATCHED_SECONDS), self._progress)
                settle(rig, _REST_SECONDS, self._progress)
                motion = rig.record(rig.steps_in(_WATCHED_SECONDS), self._progress)
            except DivergedError:
                return None
            if rig.engine.body_poses()[0, 2, :3] @ rig.setup.model.root_pose[2, :3] < np.cos(_MOST_TILT):
                return None
            errors = np.abs(motion.positions[1:] - motion.targets).max(axis=0)
            self.last_efforts = by_name(rig, np.abs(drive_efforts(rig, motion)).mean(axis=0))
            return Stood(by_name(rig, errors), self.last_efforts)

    def lags(self, allowed: Mapping[str, float]) -> dict[str, float]:
        """For the legs' joints among these, the most damping for each unit of stiffness that is harmless on PhysX."""
        lags = {}
        for leg in self._legs:
            jacobian = self._sole_jacobian(leg)
            speeds = np.abs(np.linalg.pinv(jacobian, 1e-2)[2]) * GRAVITY * self._rig.setup.dt
            for joint, speed in zip(leg.joints, speeds.tolist(), strict=True):
                if joint.name in allowed:
                    lags[joint.name] = min(_LAG_SHARE * allowed[joint.name] / max(speed, 1e-9), _LONGEST_LAG)
        return lags

    def _first_guess(self, allowed: Mapping[str, float]) -> dict[str, float]:
        """The stiffness at which each leg bears an even share of the weight, and keeps the body from toppling."""
        rig, model = self._rig, self._rig.setup.model
        mass, moment = carried_weights(model, link_poses(model, by_name(rig, rig.setup.start)))[model.links[0].name]
        share, height = GRAVITY * mass / len(self._legs), float(moment[2] / mass)
        guess = {}
        for leg in self._legs:
            for joint, (*along_floor, upwards) in zip(leg.joints, self._sole_jacobian(leg), strict=True):
                if joint.name in allowed:
                    effort = share * max(abs(upwards) / _SAG_SHARE, _SIDEWAYS * float(np.linalg.norm(along_floor)))
                    toppling = _TOPPLING_MARGIN * share * (height if joint.kind == "revolute" else 1 / height)
                    guess[joint.name] = max(effort / allowed[joint.name], toppling)
        return guess

    def _sole_jacobian(self, leg: Leg) -> Array:
        """How fast each joint of a leg moves its sole, in the stance: (joints, 3)."""
        rig, dynamics = self._rig, dynamics_of(self._rig.setup.model)
        poses, foot = dynamics.link_poses(rig.setup.start), rig.setup.model.link_index[leg.foot]
        jacobian = dynamics.jacobian(poses, foot, apply(inverse(poses[foot]), leg.sole(poses[foot])))
        return jacobian[[rig.index[joint.name] for joint in leg.joints]]
