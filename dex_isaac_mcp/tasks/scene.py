"""What a task has worked out from its robot before any env is made: what stands where, what moves, what collides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dex_isaac_mcp.engines.base import Prop, Setup
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.load import LoadedRobot, prepare_robot
from dex_isaac_mcp.scene.source import RobotSource
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.terrain import Terrain


@dataclass(frozen=True)
class RobotLoader:
    """Loads a task's robot as the daemon would."""

    source: RobotSource
    settings: Settings

    def load(self, **changes: Any) -> LoadedRobot:
        """`changes` replace keys of the robot JSON."""
        robot = prepare_robot(replace(self.source, config=replace(self.source.config, **changes)), self.settings)
        if not robot.roles.driven:
            raise BadArgumentError(f"{robot.name} has no driven joint", "Give a robot that has one as `robot`.")
        return robot


@dataclass(frozen=True)
class Legs:
    """A walker's feet and gait. Each array has a row for each foot.

    Attributes:
        soles: The middle of each foot's underside.
        rest_positions: Where those are in the stance, in the base frame, in m.
        phases: When in a stride each foot lifts, in periods.
        period: The seconds that a stride takes.
        swing_height: How high a foot is to be lifted, in m.
        base_height: The height of the base in the stance, in m.
    """

    soles: tuple[Tip, ...]
    rest_positions: Array
    phases: Array
    period: float
    swing_height: float
    base_height: float


@dataclass(frozen=True, eq=False)
class TaskScene:
    """A robot, set up for a task.

    Attributes:
        robot: As it was loaded, with the task's gains.
        setup: Its place in this task. `setup.start` is the default pose, where the targets start.
        joint_groups: By the name of an action term, the joints that it moves unless it names others.
        colliders: By link, the simple shapes that collide in training. With None, all collide as on the engine.
        keeps_self_collisions: Whether those shapes collide with each other, where the robot's links do.
        action_factor: It multiplies the scale of every action.
        props: By name. Their poses are those at the start of an episode.
        rest_positions: Where the joints are at that moment, if they have sagged from the default pose.
        body: The point that is to reach the goal, on a link or a prop.
        tool: The point between a gripper's fingers.
        markers: Shapes that are only drawn, such as a goal. The task's `draw` places them.
        contact_links: The links whose contact forces the task's terms read.
        welds_idle_joints: Whether training may treat the joints that no action moves as rigid.
        constants: Whatever else the task's own terms need.
        choices: What was worked out from the robot, in sentences for the user.
    """

    robot: LoadedRobot
    setup: Setup
    joint_groups: Mapping[str, tuple[str, ...]]
    colliders: Mapping[str, tuple[Geom, ...]] | None = None
    keeps_self_collisions: bool = False
    action_factor: float = 1.0
    props: Mapping[str, Prop] = field(default_factory=dict)
    rest_positions: Array | None = None
    body: Tip | None = None
    tool: Tip | None = None
    legs: Legs | None = None
    terrain: Terrain | None = None
    markers: tuple[Geom, ...] = ()
    contact_links: tuple[str, ...] = ()
    welds_idle_joints: bool = False
    constants: Mapping[str, Any] = field(default_factory=dict)
    choices: tuple[str, ...] = ()


BuildScene = Callable[[RobotLoader, Any], TaskScene]
"""Takes the robot's loader and the task's `env.*` settings."""
