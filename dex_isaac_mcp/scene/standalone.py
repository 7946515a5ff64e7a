"""The scene as a Python program uses it, in its own process and with no daemon."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal, TypeVar

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.poses import check_position
from dex_isaac_mcp.config.props import PropConfig
from dex_isaac_mcp.config.robot import Actuator
from dex_isaac_mcp.config.sensors import Payload, Sensor
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.engines.registry import start_backend
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, short_repr
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.protocol.frames import to_json_value
from dex_isaac_mcp.scene import actions
from dex_isaac_mcp.scene.load import load_beside, load_robot
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.observation import Observation, observe
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.pictures import DepthPicture, color_picture, depth_picture, sensor_camera
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.props import spawn_prop
from dex_isaac_mcp.scene.rig import Controller
from dex_isaac_mcp.scene.scene import FIRST, Scene, SceneState
from dex_isaac_mcp.scene.source import search_folders
from dex_isaac_mcp.settings import DEFAULT_DT, Settings

T = TypeVar("T")
Vector = Sequence[float] | Array


def load_scene(
    robot: str | os.PathLike[str],
    *,
    engine: Literal["mujoco", "physx"] = "mujoco",
    dt: float = DEFAULT_DT,
    ground: bool = True,
    settings: Settings | None = None,
) -> "StandaloneScene":
    """Load a robot into a new scene in this process.

    Args:
        robot: A name from robot_list, a robot JSON, or a model file.
        dt: The length of one physics step, in seconds.
        ground: Whether there is a floor at z = 0.
        settings: By default they are read from the ISAAC_MCP_* variables.
    """
    if engine not in ("mujoco", "physx"):
        message = f"a scene without a daemon runs on mujoco or physx, and not on {short_repr(engine)}"
        raise UnsupportedError(message, "For isaac, start a daemon with dex_isaac_mcp.host.Host.")
    options = _checked(LoadOptions, robot=robot, engine=engine, dt=dt, ground=ground)
    return StandaloneScene(options, settings or Settings.from_env())


class StandaloneScene(Scene):
    """A `Scene` with a method for each thing that the tools do to one. Units are SI, and quaternions are w, x, y, z.

    Joints are given by name or regular expression. Bad input raises a `WorkbenchError`, and changes nothing.

    Attributes:
        warnings: What was repaired, guessed or left out when the first robot was loaded.
    """

    def __init__(self, options: LoadOptions, settings: Settings) -> None:
        self._settings = settings
        self._backend = start_backend(options.engine, None, False, settings, settings.cache)
        super().__init__(load_robot(options, settings), self._backend.create)
        self.warnings = [*map(str, self.robot.findings), *self.rig.engine.warnings]

    @property
    def time(self) -> float:
        """The simulated time since the load or the last `reset`, in seconds."""
        return self.rig.steps * self.rig.setup.dt

    @property
    def positions(self) -> dict[str, float]:
        """Each movable joint's position, in rad or m."""
        return by_name(self.rig, self.rig.positions())

    @property
    def velocities(self) -> dict[str, float]:
        """Each movable joint's velocity, in rad/s or m/s."""
        return by_name(self.rig, self.rig.engine.joint_state()[1])

    def step(self, steps: int = 1, controller: Controller | None = None) -> None:
        """Advance physics. A controller's `update` is called before every `period`-th step."""
        if not isinstance(steps, Integral) or not 0 <= steps <= limits.STEPS or (controller and controller.period < 1):
            hint = f"Give a whole number from 0 to {limits.STEPS:,}, and a controller with a period of 1 or more."
            raise BadArgumentError("the number of steps or the controller's period is out of range", hint)
        self.rig.controller = controller
        try:
            self.rig.run(steps, Progress())
        finally:
            self.rig.controller = None

    def observe(
        self,
        links: Sequence[str] | str = (),
        sensors: Sequence[str] | str | None = None,
        *,
        robot: str | None = None,
        efforts: bool = False,
    ) -> Observation:
        """Read links, sensors, and one robot's base and centre of mass. By default it reads every sensor.

        For `efforts`, and for imu, wrench and contact sensors, the next step is taken and undone.
        """
        links = [links] if isinstance(links, str) else links
        sensors = [sensors] if isinstance(sensors, str) else sensors
        return observe(self.rig, links, sensors, self.rig.setup.robot_named(self.find_robot(robot)), efforts)

    def restore(self, state: SceneState) -> None:
        """Return to a state that this scene's `save` gave."""
        if not isinstance(state, SceneState) or state.contents.robots[FIRST] is not self.robot:
            raise BadArgumentError("that is not a state of this scene", "Give what this scene's `save` returned.")
        super().restore(state)

    def set_targets(
        self,
        positions: Mapping[str, float] | None = None,
        velocities: Mapping[str, float] | None = None,
        efforts: Mapping[str, float] | None = None,
    ) -> None:
        """Set drives' position targets, velocity targets and feed-forward efforts. The others stay as they are."""
        rig = self.rig
        _require_finite(positions=positions, velocities=velocities, efforts=efforts)
        driven = rig.roles.for_positions()
        targets = driven.assign(positions or {}, "positions")
        targets = {name: check_position(rig.joint(name), value, "positions") for name, value in targets.items()}
        if velocities or efforts:
            rig.set_commands(driven.assign(velocities or {}, "velocities"), driven.assign(efforts or {}, "efforts"))
        rig.set_targets(targets)

    def set_gains(self, **gains: float | str | Mapping[str, float | str]) -> None:
        """Change `stiffness`, `delay` or any other argument of sim_set_params, each as one value or by joint."""
        self.rig.change_gains(_checked(Actuator, **gains))

    def set_state(
        self,
        positions: Mapping[str, float] | None = None,
        velocities: Mapping[str, float] | None = None,
        *,
        name: str | None = None,
        base_pos: Vector | None = None,
        base_rot: Vector | None = None,
        lin_vel: Vector | None = None,
        ang_vel: Vector | None = None,
    ) -> None:
        """Put joints, and the base of the robot or the prop `name`, into a state at once. The targets follow."""
        _require_finite(positions=positions, velocities=velocities)
        body = _vectors(base_pos=base_pos, base_rot=base_rot, lin_vel=lin_vel, ang_vel=ang_vel)
        actions.set_state(self, positions, velocities, name=name, **body)

    def apply_force(
        self, link: str, force: Vector = (0, 0, 0), torque: Vector = (0, 0, 0), seconds: float = 0.1
    ) -> None:
        """Push on a link or a prop at its centre of mass, in the world frame, during the steps that follow."""
        if not 0 < seconds < np.inf:
            raise BadArgumentError(f"seconds is {seconds}", "Give a time above 0.")
        actions.apply_force(self.rig, link, seconds=seconds, **_vectors(force=force, torque=torque))

    def set_payload(self, link: str, mass: float, com: Vector = (0, 0, 0)) -> None:
        """Make a link carry a point mass, at `com` in its frame. A mass of 0 removes it."""
        self.put_payload(_checked(Payload, link=link, mass=mass, com=com))

    def add_robot(
        self, name: str, robot: str | os.PathLike[str], pos: Vector | None = None, rot: Vector | None = None
    ) -> None:
        """Add another robot. Its joints, links and sensors are called `NAME/...`."""
        self.check_new_name(name)
        place = _vectors(pos=pos, rot=rot)
        self.insert_robot(name, load_beside(self.robot, os.fspath(robot), place["pos"], place["rot"], self._settings))

    def add_prop(self, name: str, shape: str = "cuboid", **options: Any) -> None:
        """Add a prop. The options are the arguments of sim_spawn_object, such as `pos`, `size`, `mass` and `static`."""
        locate = partial(self._backend.locate, folders=search_folders(self._settings))
        spawn_prop(self, _checked(PropConfig, name=name, shape=shape, **options), locate, self._settings.cache)

    def add_sensor(self, name: str, kind: str, link: str, **options: Any) -> None:
        """Add a sensor. The options are the arguments of sim_add_sensor, such as `pos`, `rot` and `fov`."""
        self.put_sensor(_checked(Sensor, name=name, kind=kind, link=link, **options))

    def capture(self, camera: str, width: int = 640, height: int = 480) -> Array:
        """Take a colour picture from a camera sensor, as (height, width, 3) bytes."""
        return color_picture(self.rig, sensor_camera(self.rig, camera), _picture_size(width, height)).pixels

    def capture_depth(self, camera: str, width: int = 640, height: int = 480) -> DepthPicture:
        """Take a depth and segmentation picture from a camera sensor, with its intrinsics."""
        return depth_picture(self.rig, sensor_camera(self.rig, camera), _picture_size(width, height))


def _checked(kind: type[T], /, **values: Any) -> T:
    """Build a configuration with the checks that a tool's arguments get. Paths and numpy values are accepted."""
    return parse(kind, {name: _plain(value) for name, value in values.items()})


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return to_json_value(value) if isinstance(value, os.PathLike | np.ndarray | np.generic) else value


def _vectors(**given: Vector | None) -> dict[str, Any]:
    """Check vectors, and turn them into tuples. One whose name ends in `rot` is a quaternion."""
    for name, vector in given.items():
        length = 4 if name.endswith("rot") else 3
        largest = limits.SPEED if name.endswith("vel") else limits.METRES if name.endswith("pos") else limits.FORCE
        if vector is not None and (np.shape(vector) != (length,) or not (np.abs(vector) <= largest).all()):
            raise BadArgumentError(f"{name} is {short_repr(vector)}", f"Give {length} numbers up to {largest:g}.")
    return {name: None if vector is None else tuple(map(float, vector)) for name, vector in given.items()}


def _require_finite(**given: Mapping[str, float] | None) -> None:
    for name, values in given.items():
        if values and not np.isfinite(list(values.values())).all():
            raise BadArgumentError(f"{name} has a value that is not finite: {short_repr(values)}", "Give real numbers.")


def _picture_size(width: int, height: int) -> tuple[int, int]:
    if not (0 < width <= limits.PICTURE_PIXELS and 0 < height <= limits.PICTURE_PIXELS):
        message = f"a picture cannot be {width} by {height} pixels"
        raise BadArgumentError(message, f"Give each side from 1 to {limits.PICTURE_PIXELS:,} pixels.")
    return width, height
