"""The tools that say where things are, and that add and read sensors."""

from dex_isaac_mcp.config.sensors import PLAIN_NAME, Sensor, SensorKind
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out

Numbers = list[float | None]


@frozen
class LinkReport:
    """The origin of a link, in the world frame."""

    pos: Numbers = out("Its position, in m.")
    rot: Numbers = out("Its orientation, as a quaternion w, x, y, z.")
    lin_vel: Numbers = out("The velocity of its origin, in m/s.")
    ang_vel: Numbers = out("Its angular velocity, in rad/s.")


@frozen
class CentreReport:
    """A robot's centre of mass, in the world frame."""

    pos: Numbers = out("Its position, in m.")
    lin_vel: Numbers = out("Its velocity, in m/s.")
    mass: float = out("The mass of the whole robot with its payloads, in kg.")


@frozen
class SensorReport:
    """What one sensor reads. Which keys it has depends on its kind."""

    kind: SensorKind = out("The sensor's kind.")
    link: str = out("The link or the prop that carries it.")
    acc: Numbers | None = out("An imu's acceleration in its own frame, in m/s². At rest it is 9.81 up.", optional=True)
    gyro: Numbers | None = out("An imu's angular velocity in its own frame, in rad/s.", optional=True)
    force: Numbers | None = out(
        "In N. For a wrench sensor it is the load on it, in its own frame, so a weight points down. For a contact "
        "sensor it is the total force on the link, in the world frame.",
        optional=True,
    )
    torque: Numbers | None = out("A wrench sensor's torque about its origin, in its own frame, in N·m.", optional=True)
    touching: list[str] | None = out("What a contact sensor's link touches.", optional=True)
    distances: Numbers | None = out("How far each ray goes, in m. Null where it meets nothing in range.", optional=True)
    pos: Numbers | None = out("A camera's position in the world frame, in m. sim_capture uses it.", optional=True)
    rot: Numbers | None = out("A camera's orientation in the world frame, as a quaternion w, x, y, z.", optional=True)


@frozen
class ObservationReport:
    """The result of `sim_observe`."""

    time: float = out("The simulated time since the load or the last sim_reset, in seconds.")
    links: dict[str, LinkReport] = out("The links, frames and props that were asked for.")
    sensors: dict[str, SensorReport] = out("The sensors' readings.")
    base: LinkReport = out("The robot's base link.")
    com: CentreReport = out("The robot's centre of mass.")
    efforts: dict[str, float] = out("What each of the robot's drives applies, within its limit, in N·m or N.")
    link_names: list[str] | None = out("The names that `links` takes. Given if you ask for nothing.", optional=True)
    warnings: list[str] | None = out("Where a reading is not the whole truth.", optional=True)


@frozen
class Observe(Command, tool="sim_observe", result=ObservationReport, effect="read"):
    """Report where links and props are and how fast they move, and read the sensors. Use it to find the gripper, a
    fingertip or a foot. It also gives the robot's base, centre of mass and joint efforts. With no arguments, it lists
    the names of all links. Efforts, accelerations and forces are those of the next step, which is taken and undone.
    """

    links: tuple[str, ...] | None = arg(
        "Links, other named frames of the model such as tool0, or props, as names or regular expressions.", None
    )
    sensors: tuple[str, ...] | None = arg(
        "The sensors to read, as names or regular expressions. By default, all.", None
    )
    robot: str | None = arg("The robot whose base, centre of mass and efforts to give. By default, the first.", None)


@frozen
class AddedSensor:
    """The result of `sim_add_sensor`."""

    name: str = out("The sensor's name.")
    reading: SensorReport = out("What it reads now.")
    warnings: list[str] | None = out("Where that reading is not the whole truth.", optional=True)


@frozen
class AddSensor(Command, Sensor, tool="sim_add_sensor", result=AddedSensor, effect="write"):
    """Fix a sensor to a link or a prop: an IMU, a wrist's force and torque sensor, a contact sensor, a ray scanner or a
    camera. It is ideal, with no mass, noise or delay. Read it with sim_observe, record it with sim_trace, and take a
    camera's pictures with sim_capture. It stays through sim_reset, and sim_remove_object removes it. Returns its first
    reading.
    """

    name: str = arg("A name that no sensor, prop or robot has, made of letters, digits, _ and -.", **PLAIN_NAME)
    link: str = arg("The link, other named frame of the model, or prop that carries it.", fewest=1)
