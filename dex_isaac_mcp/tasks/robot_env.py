"""What the tasks made from a robot JSON share: the engine, the actions, and a reward of named terms.

Users' reward functions are handed a `RobotEnv`, and stored ones are run again, so its attributes keep their names.
`live.usage` tells when a setting takes effect from which methods read it: `draw_goal`, `advice` and `view` matter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from dex_isaac_mcp.config.policy import CommandConfig, PolicyConfig, Term
from dex_isaac_mcp.config.props import PropConfig
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.engines.base import Engine, Setup
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.media.drawable import Color, Part, RenderScene
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.moves import drive_efforts
from dex_isaac_mcp.scene.rig import Motion, Rig
from dex_isaac_mcp.scene.wave import working_range
from dex_isaac_mcp.settings import DEFAULT_DT
from dex_isaac_mcp.tasks.added_rewards import AddedTerm
from dex_isaac_mcp.tasks.config import RewardTerm, TaskConfig

CreateEngine = Callable[[Setup], Engine]

MOTION_TERMS = {
    "action_rate": RewardTerm(weight=-0.1, doc="The mean square change of the action from one step to the next."),
    "joint_speed": RewardTerm(weight=-0.1, doc="The mean square joint speed, in joint ranges per second."),
}


@dataclass(frozen=True)
class RobotOptions:
    """The `env.*` settings that every robot task has."""

    dt: float = arg("The physics time step, in s.", DEFAULT_DT, low=1e-5, high=0.1)
    control_hz: float = arg("How often the policy acts, in Hz.", 15.0, low=0.1, high=1e4)
    episode_seconds: float = arg("The length of an episode, in s.", 3.0, low=0.01, high=1000)
    target_speed: float = arg(
        "How fast a full action moves a joint's target, in joint ranges per second.", 0.3, low=0, high=100
    )


@dataclass(frozen=True)
class Assessment:
    """How a task stands after a step.

    Attributes:
        observation: The task's own part of what the policy observes.
        terms: The task's reward terms, unweighted, as rates per second.
        measures: The metrics that are reported if this is the episode's last step.
        failed: Whether the episode ends here.
    """

    observation: Sequence[Array]
    terms: dict[str, float]
    measures: dict[str, float]
    success: bool
    failed: bool = False


class PolicyGoal(NamedTuple):
    """A task's own part of a policy JSON."""

    terms: tuple[Term, ...]
    command: CommandConfig
    prop: PropConfig | None = None


class RobotEnv(gymnasium.Env[Array, Array]):
    """The base of the robot tasks, each of which gives `draw_goal`, `assess` and `view`.

    An action of -1 to 1 for each of `joints` moves its position target, and the robot's own drives follow that. The
    reward of a step is the sum of weight * term * the step's duration. The `info` of an episode's last step has
    `success`, the task's measures, and each term's sum as `reward/TERM`.

    Attributes:
        parts: Each term's part of the last reward.
        added: The terms from live_add_reward.
        steps: The number of steps so far in this episode.
    """

    def __init__(
        self,
        config: TaskConfig,
        robot: LoadedRobot,
        setup: Setup,
        joints: Sequence[str],
        create: CreateEngine = MujocoEngine,
    ) -> None:
        self.config = config
        self.engine = create(setup)
        self.rig = Rig(self.engine, setup, robot.roles, robot.gains)
        self.joints = list(joints)
        self.added: dict[str, AddedTerm] = {}
        self.parts: dict[str, float] = {}
        self._moved = np.array([self.rig.index[name] for name in joints])
        starts = setup.start[self._moved]
        ranges = [working_range(self.rig.joint(name), at) for name, at in zip(joints, starts, strict=True)]
        self._low, self._high = np.array(ranges).T
        self._span = np.maximum(self._high - self._low, 1e-9)
        self._substeps = max(1, round(1 / (config.env.control_hz * setup.dt)))
        self.step_seconds = self._substeps * setup.dt
        self.episode_steps = max(1, round(config.env.episode_seconds / self.step_seconds))
        self._scene: RenderScene | None = None
        self.action_space = gymnasium.spaces.Box(-1, 1, (len(joints),))

    def ready(self) -> None:
        """Take the engine's present state as the start of every episode. A subclass calls this when it is set up."""
        self._start = self.engine.snapshot()
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.reset(seed=0)[0].shape)

    def advice(self) -> list[str]:
        """Give warnings of anything that would make this task's results misleading for this robot."""
        return []

    def experts(self) -> list[Callable[[], Array]]:
        """Give controllers that do the task with no training, for a reward audit. Each returns the next action."""
        return []

    def goal_as_policy(self) -> PolicyGoal:
        """Say, in the words of a policy JSON, what `assess` lets the policy observe."""
        raise NotImplementedError

    def as_policy(self) -> PolicyConfig:
        """The policy JSON, less its files, with which a network observes and acts as it does here."""
        setup, goal = self.rig.setup, self.goal_as_policy()

        def by_joint(values: Array) -> dict[str, Any]:
            return dict(zip(self.joints, values.tolist(), strict=True))

        per_range = tuple((1 / self._span).tolist())
        own_terms = (
            Term(term="joint_pos_abs", offset=tuple(self._low.tolist()), scale=per_range),
            Term(term="joint_vel", scale=per_range),
            Term(term="joint_target_error", scale=per_range),
            Term(term="filtered_action"),
        )
        return PolicyConfig(
            dt=self.step_seconds,
            physics_dt=setup.dt,
            base_height=None if setup.fix_root_link else float(setup.model.root_pose[2, 3]),
            joints=tuple(self.joints),
            default_pos=by_joint(setup.start[self._moved]),
            action_mode="increment",
            action_scale=by_joint(self._span * self.config.env.target_speed * self.step_seconds),
            action_clip=1.0,
            action_filter=self.config.action.ema_alpha,
            target_limits=by_joint(np.stack([self._low, self._high], axis=1)),
            observations=(*own_terms, *goal.terms),
            command=goal.command,
            prop=goal.prop,
            ground=setup.ground,
        )

    def draw_goal(self) -> None:
        """Draw a random goal for a new episode."""
        raise NotImplementedError

    def assess(self) -> Assessment:
        """Judge the present state. It is called after each reset and each step."""
        raise NotImplementedError

    def view(self) -> tuple[RenderScene, Array]:
        """Give the scene to draw, and the poses of its bodies."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.engine.restore(self._start)
        self.steps = 0
        self._targets = self.rig.targets.copy()
        self.rig.motors.restart(self._targets)
        self._applied: Array | None = None
        self._last_positions = np.tile(self.engine.joint_state()[0], (2, 1))
        self._action = self._filtered = np.zeros(len(self._moved))
        self._sums = dict.fromkeys(self.config.reward, 0.0)
        self.draw_goal()
        self._assessment = self.assess()
        self._observe()
        return self._observation, {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        previous = self._action
        action = self._action = np.clip(action, -1, 1)
        self._filtered = self._filtered + self.config.action.ema_alpha * (action - self._filtered)
        travel = self._filtered * self._span * (self.config.env.target_speed * self.step_seconds)
        self._targets[self._moved] = np.clip(self._targets[self._moved] + travel, self._low, self._high)
        self.steps += 1
        targets = np.broadcast_to(self.targets(), (self._substeps, len(self._targets)))
        try:
            visited, self._applied = self.rig.motors.advance(targets)
        except DivergedError:
            return self._observation, 0.0, True, False, self.summary(diverged=True)
        self._last_positions = visited[-2:] if len(visited) > 1 else np.vstack([self._last_positions[-1], visited])
        now = self._assessment = self.assess()
        speeds = self._observe()
        change = action - previous
        terms = {
            **now.terms,
            "action_rate": change @ change / len(change),
            "joint_speed": speeds @ speeds / len(speeds),
        }
        weights = {name: term.weight for name, term in self.config.reward.items()}
        weights |= {name: term.weight for name, term in self.added.items()}
        terms |= {name: term.value(self, 0.0) if term.weight else 0.0 for name, term in self.added.items()}
        reward = 0.0
        for name, weight in weights.items():
            self.parts[name] = part = weight * float(terms[name]) * self.step_seconds
            self._sums[name] = self._sums.get(name, 0.0) + part
            reward += part
        timed_out = self.steps >= self.episode_steps and not now.failed
        return self._observation, reward, now.failed, timed_out, self.summary() if now.failed or timed_out else {}

    def targets(self) -> Array:
        """The position targets of the joints, with each coupled joint following its leader."""
        return self.rig.apply_couplings(self._targets)

    def efforts(self) -> Array:
        """The torques or forces of the drives in the last physics step."""
        return drive_efforts(self.rig, Motion(self.targets()[None], self._last_positions, self._applied))[-1:].ravel()

    def errors(self) -> dict[str, float]:
        """How far the task is from its goal: a `distance` in m, an `angle` in rad, or nothing."""
        return {name: value for name, value in self._assessment.measures.items() if name in ("distance", "angle")}

    def marked(self, poses: Array, marker: Geom, color: Color, pose: Array) -> tuple[RenderScene, Array]:
        """For `view`: give the engine's scene and poses with one more body, a marker that is only drawn."""
        if self._scene is None:
            scene = self.engine.scene()
            mesh = marker.triangles()
            self._scene = RenderScene((*scene.parts, Part(len(poses), mesh.vertices, mesh.faces, color)), scene.ground)
        return self._scene, np.concatenate([poses, [pose]])

    def summary(self, diverged: bool = False) -> dict[str, Any]:
        """The `info` of an episode's last step."""
        last = self._assessment
        sums = {f"reward/{name}": total for name, total in self._sums.items()}
        return {"success": float(last.success and not diverged), "diverged": float(diverged), **last.measures, **sums}

    def _observe(self) -> Array:
        """Update the observation, and give the joint speeds in joint ranges per second."""
        positions, speeds = (values[self._moved] for values in self.engine.joint_state())
        speeds = speeds / self._span
        scaled_positions = (positions - self._low) / self._span
        target_errors = (self._targets[self._moved] - positions) / self._span
        self._observation = np.concatenate(
            [scaled_positions, speeds, target_errors, self._filtered, *self._assessment.observation], dtype=np.float32
        )
        return np.asarray(speeds)
