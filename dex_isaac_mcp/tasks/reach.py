"""The task Reach: bring an arm's tool point to a goal, and keep it there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.config.policy import CommandConfig, Term
from dex_isaac_mcp.core.schema import Vec3, arg
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, choices_hint, short_repr
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.models.chains import Tip, chain_to, tool_point
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, apply, transform
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.tasks.config import AgentConfig, RewardTerm, TaskConfig
from dex_isaac_mcp.tasks.robot_env import MOTION_TERMS, Assessment, CreateEngine, PolicyGoal, RobotEnv, RobotOptions

_METRES = {"low": -limits.METRES, "high": limits.METRES}
_GOALS_TRIED = 20
_RESTARTS = 5
_PACES = (1.0, 0.5, 0.25)


@dataclass(frozen=True)
class ReachOptions(RobotOptions):
    """The `env.*` settings of Reach."""

    tip: str | None = arg(
        "The link whose origin must reach the goal. By default it is the tool frame, or the end of the last link.", None
    )
    goal_size: float | Vec3 = arg(
        "The edge, or the three edges, of the box from which goals are drawn, in m.", 0.4, low=0, high=100
    )
    goal_centre: Vec3 | None = arg(
        "The centre of the box of goals, in m. By default it is where the tip starts.", None, **_METRES
    )
    tolerance: float = arg(
        "An episode succeeds if the tip ends within this distance of the goal, in m.", 0.05, low=1e-5, high=10
    )
    error_scale: float | None = arg(
        "The policy observes its error, and also tanh(error / error_scale). It is in m. By default it is the "
        "checkpoint's, or else the tolerance that the run was launched with.",
        None,
        low=1e-5,
        high=10,
    )
    ground: bool = arg("Whether there is a floor.", True)


REACH_CONFIG = TaskConfig(
    task_names.REACH,
    num_envs=32,
    max_iterations=150,
    env=ReachOptions(),
    agent=AgentConfig(discount_factor=0.95, hidden=(128, 128), learning_rate=5e-4),
    reward={
        "distance": RewardTerm(weight=-4.0, doc="The distance from the tip to the goal, in m."),
        "near": RewardTerm(weight=1.0, doc="It is 1 - tanh(distance / (2 * tolerance))."),
        "at_goal": RewardTerm(weight=0.5, doc="It is 1 while the tip is within the tolerance of the goal."),
        **MOTION_TERMS,
    },
)


class ReachEnv(RobotEnv):
    """The policy moves the driven joints between the robot's base and its tip."""

    def __init__(self, config: TaskConfig, robot: LoadedRobot, create: CreateEngine = MujocoEngine) -> None:
        model, options = robot.setup.model, config.env
        links = [link.name for link in model.links]
        if options.tip and options.tip not in links:
            hint = choices_hint(options.tip, links, "links", most=20)
            raise NotFoundError(f"the robot has no link {short_repr(options.tip)}, which env.tip names", hint)
        self._tip = Tip(options.tip, np.zeros(3)) if options.tip else tool_point(model)
        joints = [joint.name for joint in chain_to(model, self._tip.link) if joint.name in robot.roles.driven]
        if not joints:
            raise BadArgumentError(f"no driven joint moves {self._tip.link}", "Name another link in env.tip.")
        super().__init__(config, robot, robot.setup, joints, create)
        self._body = links.index(self._tip.link)
        self._centre = np.array(options.goal_centre or self._tip_position())
        self._error_scale = options.error_scale or options.tolerance
        self.ready()

    def advice(self) -> list[str]:
        """Warn of goals that cannot be reached, since a low success rate then says nothing about the policy."""
        rig, tolerance = self.rig, self.config.env.tolerance
        missed = 0
        for seed in range(_GOALS_TRIED):
            self.reset(seed=seed)
            is_underground = rig.setup.ground and self._goal[2] < -tolerance
            if is_underground or not self._solved(tolerance)[1]:
                missed += 1
        if not missed:
            return []
        return [
            f"Inverse kinematics did not bring {self._tip.link} to {missed} of {_GOALS_TRIED} sampled goals, so "
            "no policy is likely to succeed every time. To keep the goals within reach, set env.goal_size, "
            "env.goal_centre or env.tip."
        ]

    def experts(self) -> list[Callable[[], Array]]:
        """Move straight to the pose from inverse kinematics, at three paces: which pays best depends on the reward."""
        return [partial(self._towards_goal, pace) for pace in _PACES]

    def draw_goal(self) -> None:
        self._goal = self._centre + self.np_random.uniform(-0.5, 0.5, 3) * self.config.env.goal_size

    def assess(self) -> Assessment:
        tolerance = self.config.env.tolerance
        error = self._goal - self._tip_position()
        distance = math.hypot(*error)
        terms = {
            "distance": distance,
            "near": 1 - math.tanh(distance / (2 * tolerance)),
            "at_goal": float(distance < tolerance),
        }
        observation = error, np.tanh(error / self._error_scale), self._goal - self._centre
        return Assessment(observation, terms, {"distance": distance}, success=distance < tolerance)

    def goal_as_policy(self) -> PolicyGoal:
        centre = tuple(self._centre.tolist())
        half_box = np.broadcast_to(self.config.env.goal_size, 3) / 2
        terms = (
            Term(term="goal_offset"),
            Term(term="goal_offset", scale=1 / self._error_scale, tanh=True),
            Term(term="command", offset=centre),
        )
        command = CommandConfig(
            kind="position",
            body=self._tip.link,
            point=tuple(self._tip.offset.tolist()),
            frame="world",
            default=centre,
            ranges=tuple(zip((self._centre - half_box).tolist(), (self._centre + half_box).tolist(), strict=True)),
        )
        return PolicyGoal(terms, command)

    def view(self) -> tuple[RenderScene, Array]:
        ball = Geom("sphere", (self.config.env.tolerance / 2,))
        return self.marked(self.engine.body_poses(), ball, (0.15, 0.75, 0.3), transform(self._goal))

    def _solved(self, tolerance: float) -> tuple[dict[str, float], bool]:
        """The joint positions that inverse kinematics finds for the goal, and whether they reach it."""
        # Isaac Lab's Python, in which a policy can be scored, lacks the planner's libraries.
        from dex_isaac_mcp.planning.goal import Goal
        from dex_isaac_mcp.planning.group import joint_group
        from dex_isaac_mcp.planning.ik import attempts
        from dex_isaac_mcp.planning.kinematics import Kinematics

        setup, link = self.rig.setup, self._tip.link
        group = joint_group(self.rig.roles, self.joints)
        kinematics = Kinematics(setup.model, group, [link], setup.start, np.eye(4))
        goal = Goal(link, transform(self._tip.offset), self._goal)
        for attempt in attempts(kinematics, goal, group.configuration(setup.start), _RESTARTS, Progress()):
            if attempt.position_error < tolerance:
                break
        positions = group.placed(setup.start, attempt.configuration)
        return by_name(self.rig, positions), attempt.position_error < tolerance

    def _towards_goal(self, pace: float) -> Array:
        if not self.steps:
            pose = self._solved(self.config.env.tolerance / 10)[0]
            self._aim = np.array([pose[name] for name in self.joints])
        travel = self._span * max(self.config.env.target_speed * self.step_seconds, 1e-9)
        action = (self._aim - self._targets[self._moved]) / travel / 2
        return np.asarray(action * pace / max(np.abs(action).max(), pace))

    def _tip_position(self) -> Array:
        return apply(self.engine.body_poses()[self._body], self._tip.offset)
