"""A scene at one moment, as a planner needs it. It holds no engine, so it can be sent to another process."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.engines.base import EngineState, Prop, Setup
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.transforms import Array, inverse
from dex_isaac_mcp.scene.rig import Rig


class Carried(NamedTuple):
    """How a prop is held: the link that it moves with, and its pose in that link's frame."""

    link: str
    pose: Array


@dataclass(frozen=True, eq=False)
class PlanningScene:
    """The robots and the props. A plan takes all that it does not move to stay where it is.

    Attributes:
        roles: The joints of all the robots, with the present couplings.
        targets: The drives' position targets, by joint.
        carried: The props that move with a link, by name. Only the plan takes them to be fixed to it.
    """

    setup: Setup
    roles: Roles
    gains: Gains
    props: tuple[Prop, ...]
    state: EngineState
    targets: Array
    carried: Mapping[str, Carried] = field(default_factory=dict)

    @classmethod
    def of(cls, rig: Rig) -> "PlanningScene":
        """Capture a rig as it is now, with nothing carried."""
        roles = replace(rig.roles, couplings=rig.couplings)
        return cls(rig.setup, roles, rig.gains, tuple(rig.props.values()), rig.engine.read_state(), rig.targets)

    @property
    def positions(self) -> Array:
        """The positions by joint, in rad or m."""
        return self.state.positions

    @property
    def carriers(self) -> dict[str, str]:
        """The link that each carried prop moves with."""
        return {name: held.link for name, held in self.carried.items()}

    def at(self, positions: Array) -> "PlanningScene":
        """This scene with the joints at other positions."""
        return replace(self, state=replace(self.state, positions=positions))

    def carrying(self, prop: str, link: str) -> "PlanningScene":
        """This scene with a prop that moves with a link, from where both are now."""
        held = Carried(link, inverse(self.link_pose(link)) @ self.prop_pose(prop))
        return replace(self, carried={**self.carried, prop: held})

    def without(self, prop: str) -> "PlanningScene":
        """This scene with one prop fewer."""
        props = tuple(other for other in self.props if other.link.name != prop)
        return replace(self, props=props, carried={name: held for name, held in self.carried.items() if name != prop})

    def prop(self, name: str) -> Prop:
        """Look up a prop that is in the scene."""
        return next(prop for prop in self.props if prop.link.name == name)

    def prop_pose(self, name: str) -> Array:
        """Where a prop is, in the world frame."""
        if held := self.carried.get(name):
            return self.link_pose(held.link) @ held.pose
        prop = self.prop(name)
        return self.state.props[prop].pose if prop.dynamic else prop.pose

    def link_pose(self, link: str) -> Array:
        """Where a link is, in the world frame."""
        poses = link_poses(self.setup.model, dict(zip(self.roles.names, self.positions, strict=True)))
        return self.base_motion(link) @ poses[link]

    def base_motion(self, link: str) -> Array:
        """The transform that takes the robot which has this link from where it was spawned to where it is now."""
        robot = self.setup.robot_of(link)
        return (self.state.bases[robot.base].pose if robot.floats else robot.pose) @ inverse(robot.pose)
