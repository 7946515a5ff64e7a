"""What holding still takes over the robot's whole range, worked out from the model: weights, grip, and the tool's sag.

A simulation can step in only a few poses. This searches thousands for the worst. It ignores collisions, so a pose that
the robot cannot reach may count too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.measure.tuning.conditions import Conditions
from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.models.dynamics import dynamics_of
from dex_isaac_mcp.models.kinematics import transmission
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import Array, apply
from dex_isaac_mcp.scene.compensation import GravityCompensation
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.wave import working_ranges

_SAMPLES = 1_500
_MOST_LINK_POSES = 100_000  # In memory at once.
_CLIMB_RADII = (0.2, 0.12, 0.07, 0.04, 0.02)  # As fractions of each joint's range.
_CLIMB_SAMPLES = 24
_BISECTIONS = 50


class Loads(NamedTuple):
    """The worst that each joint meets at rest, by name.

    Attributes:
        holding: The effort that holds it, in N·m or N.
        sagging: The part of that which gravity compensation leaves to the stiffness.
        levers: The effort that it takes for each fingertip to press with 1 N.
    """

    holding: dict[str, float]
    sagging: dict[str, float]
    levers: dict[str, float]


class Statics:
    """The loads on a rig's joints, with any of the payloads and directions of gravity in `conditions`.

    Args:
        moves: Whether to search the joints' ranges. If not, only the present pose counts.
    """

    def __init__(self, rig: Rig, conditions: Conditions, moves: bool, progress: Progress) -> None:
        self._rig = rig
        self._conditions = conditions
        self._moves = moves
        self._progress = progress
        self._models = conditions.models(rig.setup.model)
        self._compensations = [
            GravityCompensation(replace(rig.setup, model=model), rig.gains) for model in self._models
        ]
        names, joints = rig.roles.names, rig.setup.model.movable
        powered = [name for name in names if name not in rig.roles.passive]
        self._ratios = transmission(rig.setup.model, by_name(rig, rig.positions()), powered)
        self._is_turned = np.isin(names, list(conditions.turned))
        self._springs = np.array([(joint.spring, joint.spring_rest, joint.bias) for joint in joints]).T
        offsets = [
            conditions.offset_torque * (joint.name in conditions.tool_joints and joint.kind == "revolute")
            for joint in joints
        ]
        self._offset_efforts = np.abs(self._ratios).T @ offsets
        # These efforts may act in either direction, so they always add to the worst.
        self._either_way = self._offset_efforts + np.abs(self._ratios).T @ [joint.friction for joint in joints]
        self._play = np.array([rig.gains.play(name) for name in names])

    @cached_property
    def loads(self) -> Loads:
        """Each joint's worst loads."""

        def of_poses(positions: Array) -> Array:
            by_model = []
            for model, compensation in zip(self._models, self._compensations, strict=True):
                poses = dynamics_of(model).link_poses(positions)
                weights = self._weights(model, poses)
                by_model.append(
                    [self._efforts(each, positions) for each in (weights, weights - compensation.efforts(poses))]
                )
            levers = np.zeros(positions.shape)
            for tip in self._conditions.fingertips:
                levers += np.linalg.norm(self._jacobian(model, poses, tip), axis=-1)
            is_finger = np.isin(self._rig.roles.names, list(self._conditions.fingers))
            return np.hstack([*np.max(by_model, axis=0), levers * is_finger])

        holding, sagging, levers = self._search(of_poses)[1].reshape(3, -1)
        return Loads(
            *(
                by_name(self._rig, values)
                for values in (holding + self._offset_efforts, sagging + self._either_way, levers)
            )
        )

    def tool_error(self, gains: Gains) -> float:
        """The furthest that the tool rests from where its targets would put it, in metres."""
        compliances = self._compliances(gains.stiffness)

        def of_poses(positions: Array) -> Array:
            errors = []
            for jacobian, weights in self._tool_terms(positions):
                # Each column of this matrix is the sag if one axis of the world were up.
                sags = (jacobian * compliances[:, None]).swapaxes(-1, -2) @ weights
                is_turned = (self._is_turned & jacobian.any(axis=(0, 2))).any()
                sag = np.linalg.norm(sags, 2, axis=(-2, -1)) if is_turned else np.linalg.norm(sags[..., 2], axis=-1)
                others = (self._either_way + np.abs(self._spring_efforts(positions))) * compliances + self._play
                errors.append(sag + (np.linalg.norm(jacobian, axis=-1) * others).sum(axis=-1))
            return np.asarray(np.max(errors, axis=0))[:, None]

        return float(self._search(of_poses)[1][0])

    def stiffness_for_tool(self, allowed: float, least: Mapping[str, float]) -> dict[str, float] | None:
        """Raise these joints' least stiffnesses until the tool sags by at most `allowed`. None if no stiffness will do.

        The joints' shares of the sag are added as if they all pointed one way, so a stiffer joint never makes it worse.
        Their total stiffness is then lowest if each is in proportion to the root of its share.
        """
        names = self._rig.roles.names

        def shares(positions: Array) -> tuple[Array, Array]:
            """The tool's sag for each joint at a stiffness of 1, (models, poses, joints), and its play."""
            terms = [
                (np.linalg.norm(jacobian, axis=-1), self._efforts(weights, positions) + self._either_way)
                for jacobian, weights in self._tool_terms(positions)
            ]
            return np.array([lever * effort for lever, effort in terms]), terms[0][0] @ self._play

        worst_poses = self._search(lambda positions: shares(positions)[0].max(axis=0))[0]
        sags, play = shares(np.vstack([self._samples, worst_poses]))
        roots = dict(zip(names, np.sqrt(sags.max(axis=(0, 1))).tolist(), strict=True))

        def stiffness_at(exponent: float) -> dict[str, float]:
            return {name: max(value, 10**exponent * roots[name]) for name, value in least.items()}

        def is_enough(exponent: float) -> bool:
            compliances = self._compliances(self._rig.gains.stiffness | stiffness_at(exponent))
            return bool((sags @ compliances + play).max() <= allowed)

        low, high = -6.0, 10.0
        if not is_enough(high):
            return None
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (low, middle) if is_enough(middle) else (middle, high)
        return stiffness_at(high)

    def _compliances(self, stiffness: Mapping[str, float]) -> Array:
        return np.array([1 / max(stiffness[name], 1e-12) for name in self._rig.roles.names])

    def _weights(self, model: RobotModel, poses: Array) -> Array:
        """Each drive's effort against gravity if x, y or z were up: (poses, joints, 3)."""
        return np.asarray(GRAVITY * self._ratios.T @ dynamics_of(model).lifts(poses))

    def _spring_efforts(self, positions: Array) -> Array:
        stiffness, rest, bias = self._springs
        return np.asarray((stiffness * (positions - rest) - bias) @ self._ratios)

    def _efforts(self, weights: Array, positions: Array) -> Array:
        """The size of each drive's effort, with the worst direction of gravity where that may be any."""
        springs = self._spring_efforts(positions)
        turned = np.linalg.norm(weights, axis=-1) + np.abs(springs)
        return np.asarray(np.where(self._is_turned, turned, np.abs(weights[..., 2] + springs)))

    def _jacobian(self, model: RobotModel, poses: Array, tip: Tip) -> Array:
        """How fast each drive moves a point: (poses, joints, 3)."""
        frame = model.find_frame(tip.link)
        jacobian = dynamics_of(model).jacobian(poses, model.link_index[frame.link], apply(frame.pose, tip.offset))
        return np.asarray(self._ratios.T @ jacobian)

    def _tool_terms(self, positions: Array) -> Sequence[tuple[Array, Array]]:
        """For each model, the tool's Jacobian and the weights that are not compensated."""
        terms = []
        for model, compensation in zip(self._models, self._compensations, strict=True):
            poses = dynamics_of(model).link_poses(positions)
            weights = self._weights(model, poses) - compensation.efforts(poses)
            terms.append((self._jacobian(model, poses, self._conditions.tool), weights))
        return terms

    @cached_property
    def _samples(self) -> Array:
        """The present pose, and seeded ones in which a joint is often at a limit."""
        rig = self._rig
        count = min(_SAMPLES, _MOST_LINK_POSES // len(rig.setup.model.links)) if self._moves else 0
        low, high = working_ranges(rig)
        levels = np.random.default_rng(0).uniform(-0.1, 1.1, (count, len(low)))
        return self._with_followers(np.vstack([rig.targets[rig.driven], low + levels * (high - low)]))

    def _with_followers(self, driven: Array) -> Array:
        """From the driven joints' positions to every joint's, all within their ranges."""
        rig = self._rig
        present = rig.positions()
        positions = np.tile(present, (len(driven), 1))
        positions[:, rig.driven] = driven.clip(*working_ranges(rig))
        rig.apply_couplings(positions.T)
        return np.asarray((present + (positions - present) @ self._ratios.T).clip(rig.lower, rig.upper))

    def _search(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Find the pose in which each column of a function of poses is greatest. Gives those poses, and the values."""
        rig, random = self._rig, np.random.default_rng(1)
        low, high = working_ranges(rig)
        candidates = self._samples
        for radius in (*(_CLIMB_RADII if self._moves else ()), None):
            self._progress.add(0)
            values = function(candidates)
            best = candidates[values.argmax(axis=0)]
            if radius:
                centres = np.unique(best, axis=0)
                count = max(min(_CLIMB_SAMPLES, len(self._samples) // len(centres)), 1)
                around = np.repeat(centres[:, rig.driven], count, axis=0)
                moved = around + radius * (high - low) * random.normal(size=around.shape)
                candidates = np.vstack([centres, self._with_followers(moved)])
        return best, values.max(axis=0)
