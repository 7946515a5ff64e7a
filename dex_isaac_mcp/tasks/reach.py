"""Reach: bring the tool point to a goal, and keep it there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.schema import Vec3, arg
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.media.drawable import Array, RenderScene
from dex_isaac_mcp.models.chains import Tip, chain_to, solve_position_ik, tool_point
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import apply, transform
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.tasks.config import AgentConfig, TaskConfig, Term
from dex_isaac_mcp.tasks.robot_env import MOTION_TERMS, Assessment, RobotEnv, RobotOptions

_METRES = {"low": -limits.METRES, "high": limits.METRES}
_GOALS_TRIED = 20
_PACES = (1.0, 0.5, 0.25)


@dataclass(frozen=True)
class ReachOptions(RobotOptions):
    tip: str | None = arg("The link whose origin reaches. Default: the tool frame, or the end of the last link.", None)
    goal_size: float | Vec3 = arg("The edge, or three edges, of the box of goals, m.", 0.4, low=0, high=100)
    goal_centre: Vec3 | None = arg("Its centre, m. Default: where the tip starts.", None, **_METRES)
    tolerance: float = arg("Success is the tip this near the goal at the episode's end, m.", 0.05, low=1e-5, high=10)
    error_scale: float | None = arg(
        "The policy also sees tanh(its error / this), m. Default: the checkpoint's, or the tolerance at the launch.",
        None,
        low=1e-5,
        high=10,
    )
    ground: bool = arg("Whether there is a floor.", True)


REACH = TaskConfig(
    "Reach",
    num_envs=32,
    max_iterations=150,
    env=ReachOptions(),
    agent=AgentConfig(discount_factor=0.95, hidden=(128, 128), learning_rate=5e-4),
    reward={
        "distance": Term(weight=-4.0, doc="From the tip to the goal, m."),
        "near": Term(weight=1.0, doc="1 - tanh(distance / (2 * tolerance))."),
        "at_goal": Term(weight=0.5, doc="1 within the tolerance."),
        **MOTION_TERMS,
    },
)


class ReachEnv(RobotEnv):
    def __init__(self, config: TaskConfig, plan: LoadedRobot) -> None:
        model, options = plan.setup.model, config.env
        links = [link.name for link in model.links]
        if options.tip and options.tip not in links:
            hint = f"{did_you_mean(options.tip, links)}The links are: {join_names(links, 20)}."
            raise NotFoundError(f"env.tip is {short_repr(options.tip)}, which is no link", hint)
        self._tip = Tip(options.tip, np.zeros(3)) if options.tip else tool_point(model)
        joints = [joint.name for joint in chain_to(model, self._tip.link) if joint.name in plan.roles.driven]
        if not joints:
            raise BadArgumentError(f"no driven joint moves {self._tip.link}", "Name another link in env.tip.")
        super().__init__(config, plan, plan.setup, joints)
        self._body = links.index(self._tip.link)
        self._centre = np.array(options.goal_centre or self._tip_position())
        self._error_scale = options.error_scale or options.tolerance
        self.ready()

    def advice(self) -> list[str]:
        """A low success rate means nothing where the goals cannot be reached."""
        rig, tolerance = self.rig, self.config.env.tolerance
        missed = 0
        for seed in range(_GOALS_TRIED):
            self.reset(seed=seed)
            buried = rig.setup.ground and self._goal[2] < -tolerance
            missed += buried or not self._solved(tolerance)[1]
        if not missed:
            return []
        return [
            f"Inverse kinematics did not bring {self._tip.link} to {missed} of {_GOALS_TRIED} sampled goals, which "
            "caps the success rate. Set env.goal_size, env.goal_centre or env.tip."
        ]

    def experts(self) -> list[Callable[[], Array]]:
        """Straight to the pose that inverse kinematics gives. Which pace pays best depends on the reward."""
        return [partial(self._towards_goal, pace) for pace in _PACES]

    def draw_goal(self) -> None:
        self._goal = self._centre + self.np_random.uniform(-0.5, 0.5, 3) * self.config.env.goal_size

    def assess(self) -> Assessment:
        error, tolerance = self._goal - self._tip_position(), self.config.env.tolerance
        distance = math.hypot(*error)
        terms = {
            "distance": distance,
            "near": 1 - math.tanh(distance / (2 * tolerance)),
            "at_goal": float(distance < tolerance),
        }
        seen = error, np.tanh(error / self._error_scale), self._goal - self._centre
        return Assessment(seen, terms, {"distance": distance}, success=distance < tolerance)

    def view(self) -> tuple[RenderScene, Array]:
        ball = Geom("sphere", (self.config.env.tolerance / 2,))
        return self.marked(self.engine.body_poses(), ball, (0.15, 0.75, 0.3), transform(self._goal))

    def _solved(self, tolerance: float) -> tuple[dict[str, float], bool]:
        start = dict(zip(self.rig.roles.names, self.rig.setup.start, strict=True))
        return solve_position_ik(self.rig.setup.model, self._tip, start, self._goal, tolerance)

    def _towards_goal(self, pace: float) -> Array:
        if not self.steps:
            pose = self._solved(self.config.env.tolerance / 10)[0]
            self._aim = np.array([pose[name] for name in self.joints])
        travel = self._span * max(self.config.env.target_speed * self.step_seconds, 1e-9)
        action = (self._aim - self._targets[self._moved]) / travel / 2
        return np.asarray(action * pace / max(np.abs(action).max(), pace))

    def _tip_position(self) -> Array:
        return apply(self.engine.body_poses()[self._body], self._tip.offset)
