"""A scene: robots, props and sensors, each by its name. It needs no daemon."""

import re
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.config.sensors import PLAIN_NAME, Payload, Sensor
from dex_isaac_mcp.engines.base import Engine, Setup
from dex_isaac_mcp.errors import BadArgumentError, LimitError, not_found, short_repr
from dex_isaac_mcp.models.compose import add_robot, with_payload
from dex_isaac_mcp.models.model import Mount
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.rig import ResidentController, Rig, RigState
from dex_isaac_mcp.scene.sensors import check_sensor

FIRST = ""
"""The key of the first robot, whose joints and links have no prefix."""


class Contents(NamedTuple):
    """What decides the scene's model. A change to any of it takes a new engine.

    Attributes:
        robots: Each robot as it was loaded, by its name. `FIRST` comes first.
        payloads: Those that were set since then, by the name of their link. Each replaces the robot JSON's.
        moved_bases: The poses in the world to which fixed bases were moved, by the robot's name.
    """

    robots: dict[str, LoadedRobot]
    payloads: dict[str, Payload]
    moved_bases: dict[str, Array]


class SceneState(NamedTuple):
    """All that `Scene.save` keeps."""

    contents: Contents
    rig: RigState
    steps: int
    controller: ResidentController | None = None


class Scene:
    """One or more robots on one engine, where they collide with each other and with the props.

    The joints, links, sensors and poses of a robot that was added as NAME are called `NAME/...`. The first robot's
    keep their names. A method that raises an error leaves the scene as it was.

    Attributes:
        rig: Drives the joints of all the robots, and holds the props and the sensors. It is always the same object.
        contents: The robots and their payloads.
        as_loaded: The first robot, before any `replace_first_robot`.
    """

    def __init__(self, robot: LoadedRobot, create: Callable[[Setup], Engine], can_recreate: bool = True) -> None:
        """Start an engine with one robot.

        Args:
            create: Makes an engine, as `Backend.create` does.
            can_recreate: Whether it may be called again. If not, the scene cannot gain a robot or a payload.
        """
        self.contents = Contents({FIRST: robot}, {}, {})
        self.as_loaded = robot
        self._saved_poses: dict[Setup, dict[str, dict[str, float]]] = {}  # A robot's name may go to another later.
        self.rig = Rig(create(robot.setup), robot.setup, robot.roles, robot.gains, create if can_recreate else None)

    @property
    def robot(self) -> LoadedRobot:
        """The first robot, as it was loaded, or as a policy has set it up."""
        return self.contents.robots[FIRST]

    @property
    def poses(self) -> dict[str, dict[str, float]]:
        """The named poses of all the robots. Each gives joints a value from 0, the lower limit, to 1, the upper."""
        return {
            prefix_of(name) + pose: _with_prefix(values, name)
            for name, robot in self.contents.robots.items()
            for pose, values in (robot.poses | self.saved_poses(name)).items()
        }

    def saved_poses(self, robot: str) -> dict[str, dict[str, float]]:
        """The poses that one robot has been given since it was loaded. No name in them has the robot's prefix."""
        return self._saved_poses.get(self._identity(robot), {})

    def _identity(self, robot: str) -> Setup:
        return (self.as_loaded if robot == FIRST else self.contents.robots[robot]).setup

    def save_pose(self, robot: str, name: str, levels: Mapping[str, float]) -> None:
        """Give a robot a named pose, with values from 0 to 1. It lasts through a reset and a restore."""
        pose = {joint.removeprefix(prefix_of(robot)): level for joint, level in levels.items()}
        self._saved_poses[self._identity(robot)] = self.saved_poses(robot) | {name: pose}

    def poses_of(self, robot: str) -> dict[str, dict[str, float]]:
        """One robot's named poses. Each is there under its own name, and under that name with the robot's prefix."""
        poses = self.contents.robots[robot].poses | self.saved_poses(robot)
        own = {pose: _with_prefix(values, robot) for pose, values in poses.items()}
        return own | {prefix_of(robot) + pose: values for pose, values in own.items()}

    @property
    def payloads(self) -> list[Payload]:
        """All the payloads that the robots carry now."""
        payloads = {
            prefix_of(name) + payload.link: replace(payload, link=prefix_of(name) + payload.link)
            for name, robot in self.contents.robots.items()
            for payload in robot.config.payloads
        }
        return [payload for payload in (payloads | self.contents.payloads).values() if payload.mass]

    def find_robot(self, name: str | None) -> str:
        """Give the key in `contents.robots` of the robot that a user names. No name means the first robot."""
        if not name or name in self.contents.robots:
            return name or FIRST
        if name == self.robot.name:
            return FIRST
        raise not_found("robot", name, [key or self.robot.name for key in self.contents.robots])

    def check_new_name(self, name: str) -> None:
        """Refuse a name for a new robot or sensor if a robot, a prop or a sensor has it."""
        if not re.fullmatch(PLAIN_NAME["pattern"], name):
            raise BadArgumentError(f"{short_repr(name)} is not a plain name", "Use only letters, digits, _ and -.")
        owners = {"robot": [self.robot.name, *self.contents.robots], "prop": self.rig.props, "sensor": self.rig.sensors}
        for kind, names in owners.items():
            if name in names:
                raise BadArgumentError(f"a {kind} is already named {name!r}", "Choose another name.")

    def insert_robot(self, name: str, robot: LoadedRobot) -> None:
        """Add a loaded robot at its start pose. All that is in the scene keeps its state."""
        self.check_new_name(name)
        if len(self.contents.robots) >= limits.ROBOTS:
            raise LimitError(f"the limit of {limits.ROBOTS} robots is reached", "Remove one with sim_remove_object.")
        self.rig.raise_if_diverged()
        self._use(self.contents._replace(robots={**self.contents.robots, name: robot}))

    def replace_first_robot(self, robot: LoadedRobot) -> None:
        """Use the same robot with another setup, such as a free base or a shorter step, until a reset."""
        robots, payloads, moved_bases = self.contents
        still_fixed = {name: pose for name, pose in moved_bases.items() if name != FIRST or robot.setup.fix_root_link}
        self._use(Contents({**robots, FIRST: robot}, payloads, still_fixed))

    def _remove_robot(self, name: str) -> None:
        if self.find_robot(name) == FIRST:
            raise BadArgumentError("the first robot cannot be removed", "To replace it, call sim_reload.")
        robots, payloads, moved_bases = self.contents
        self._use(
            Contents(
                {key: robot for key, robot in robots.items() if key != name},
                {link: payload for link, payload in payloads.items() if not link.startswith(prefix_of(name))},
                {key: pose for key, pose in moved_bases.items() if key != name},
            )
        )

    def put_payload(self, payload: Payload) -> None:
        """Make a link carry this payload, in place of any that it had. A mass of 0 removes the payload."""
        self.rig.raise_if_diverged()
        self._use(self.contents._replace(payloads={**self.contents.payloads, payload.link: payload}))

    def put_sensor(self, sensor: Sensor) -> None:
        """Add a sensor to a link or a prop."""
        self.check_new_name(sensor.name)
        if len(self.rig.sensors) >= limits.SENSORS:
            raise LimitError(f"the limit of {limits.SENSORS} sensors is reached", "Remove one with sim_remove_object.")
        sensor.check()
        check_sensor(self.rig, sensor)
        self.rig.sensors = {**self.rig.sensors, sensor.name: sensor}

    def remove(self, name: str) -> None:
        """Remove a prop, a robot that was added, or a sensor. The sensors and payloads on it go with it."""
        rig = self.rig
        if name in rig.props:
            rig.set_props({other: prop for other, prop in rig.props.items() if other != name})
        elif name in (*self.contents.robots, self.robot.name):
            self._remove_robot(name)
        elif name in rig.sensors:
            rig.sensors = {other: sensor for other, sensor in rig.sensors.items() if other != name}
        elif len(self.contents.robots) == 1 and not rig.sensors:
            raise not_found("prop", name, rig.props)
        else:
            names = [*rig.props, *filter(None, self.contents.robots), *rig.sensors]
            raise not_found("prop, robot or sensor", name, names, plural="names")

    def move_fixed_base(self, robot: str, pose: Array) -> None:
        """Fix a robot's base at another pose in the world, until a reset."""
        self._use(self.contents._replace(moved_bases={**self.contents.moved_bases, robot: pose}))

    def reset(self, keep_props: bool = False) -> None:
        """Put every robot back as it was loaded, with no policy, payload or force added since. Sensors stay."""
        self.rig.controller = None
        if not keep_props:
            self.rig.set_props({})
        self.rig.reset()
        if self.contents.payloads or self.contents.moved_bases or self.robot is not self.as_loaded:
            self._use(Contents({**self.contents.robots, FIRST: self.as_loaded}, {}, {}))
            self.rig.reset()

    def save(self) -> SceneState:
        """Capture the whole scene, for `restore`."""
        return SceneState(self.contents, self.rig.save(), self.rig.steps, copy(self.rig.resident))

    def restore(self, state: SceneState) -> None:
        """Return to a saved state, with the robots, props, payloads, sensors and forces that it had."""
        if state.contents is not self.contents:
            self._use(state.contents)
        self.rig.restore(state.rig)
        self.rig.steps = state.steps
        if state.controller or self.rig.resident:
            self.rig.controller = copy(state.controller)

    def _use(self, contents: Contents) -> None:
        self.rig.rebuild(_combined_setup(contents), _combined_roles(contents.robots), _combined_gains(contents.robots))
        self.contents = contents


def prefix_of(robot: str) -> str:
    """What the names of a robot's joints and links begin with."""
    return f"{robot}/" if robot else ""


def _with_prefix(values: Mapping[str, float], robot: str) -> dict[str, float]:
    return {prefix_of(robot) + name: value for name, value in values.items()}


def _combined_setup(contents: Contents) -> Setup:
    """One setup with every robot and payload. The time step, the floor and the solver are the first robot's."""
    setups = {name: robot.setup for name, robot in contents.robots.items()}
    models = {
        name: replace(setup.model, root_pose=contents.moved_bases.get(name, setup.model.root_pose))
        for name, setup in setups.items()
    }
    model = models.pop(FIRST)
    for name, other in models.items():
        mount = Mount(floats=not setups[name].fix_root_link, self_collisions=setups[name].solver.self_collisions)
        model = add_robot(model, other, name, mount)
    for payload in contents.payloads.values():
        model = with_payload(model, payload)
    return replace(setups[FIRST], model=model, start=np.concatenate([setup.start for setup in setups.values()]))


def _combined_roles(robots: Mapping[str, LoadedRobot]) -> Roles:
    parts = [robot.roles.with_prefix(prefix_of(name)) for name, robot in robots.items()]
    return Roles(
        joints=tuple(joint for roles in parts for joint in roles.joints),
        driven=tuple(name for roles in parts for name in roles.driven),
        passive=tuple(name for roles in parts for name in roles.passive),
        couplings=tuple(coupling for roles in parts for coupling in roles.couplings),
    )


def _combined_gains(robots: Mapping[str, LoadedRobot]) -> Gains:
    gains = Gains({}, {}, {}, {})
    for name, robot in robots.items():
        gains = gains.with_values(
            **robot.gains.of_joints({joint: prefix_of(name) + joint for joint in robot.roles.names})
        )
    return gains
