"""Declares the `robot_*` tools, which work on a robot's files and need no daemon."""

from typing import Literal

from dex_isaac_mcp.config.edits import JointEdit, LinkEdit
from dex_isaac_mcp.config.findings import RobotFinding
from dex_isaac_mcp.config.robot import PREFIX
from dex_isaac_mcp.config.sensors import NO_ROTATION, POINT
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Quat, Vec3, arg, out

ExportFormat = Literal["json", "usd", "urdf", "mjcf", "isaaclab_2.3", "isaaclab_3.0"]


@frozen
class RobotRow:
    """A robot JSON that can be named."""

    name: str = out("The name to give as `robot`.")
    path: str = out("The robot JSON file.")


@frozen
class Robots:
    """The robots that can be named."""

    robots: list[RobotRow] = out("The robots that have a robot JSON: the examples, and those in ISAAC_MCP_HOME/robots.")
    models: list[str] = out("The names of the URDF models in the example-robot-data package. They have no robot JSON.")
    note: str | None = out("How to install more robots, if example-robot-data is missing.", optional=True)


@frozen
class ListRobots(Command, tool="robot_list", host=True, result=Robots, effect="read"):
    """List the robots that are available by name: the bundled examples, the robot JSONs that robot_init and
    robot_attach have written to their default folder, and the models of example-robot-data if it is installed. Any
    tool's `robot` argument takes these names."""


@frozen
class RobotCommand(Command):
    """The arguments that say which robot a tool works on."""

    robot: str | None = arg(
        "The robot: a name from robot_list, a robot JSON file, or the path or URL of a USD, URDF, xacro or MJCF "
        "file. If neither this nor `usd` is given, the robot that is loaded in the simulator is used.",
        None,
        fewest=1,
        is_path=True,
    )
    usd: str | None = arg(
        "A model file in any of those formats. It is used by itself, or in place of the model that the robot JSON in "
        "`robot` names.",
        None,
        fewest=1,
        is_path=True,
    )
    added: str | None = arg(
        "To work on a robot that sim_add_robot put into the simulator, and not on the first one: its name there.",
        None,
        fewest=1,
    )


@frozen
class JointRow:
    """One movable joint as its file describes it. A gain that the robot JSON gives replaces the file's."""

    name: str
    type: str = out("`revolute`, `continuous` or `prismatic`.")
    limits: list[float | None] | None = out(
        "The lower and upper limit, in rad or m. A side with no limit is null, and so is the whole if neither has one."
    )
    stiffness: float | None = out("The drive's stiffness, in N·m/rad or N/m. Null if the format has none, as in URDF.")
    damping: float | None = out("The drive's damping, in N·m·s/rad or N·s/m. Null if the format has none.")
    effort: float | None = out("The drive's effort limit, in N·m or N. Null if none is given, and 0 with no drive.")
    velocity: float | None = out("The speed limit, in rad/s or m/s. Null if none is given.")
    inertia: float = out("The inertia of all that the joint moves in the start pose, with armature, in kg·m² or kg.")
    drive_type: str | None = out(
        "`acceleration` for an acceleration drive, whose stiffness is in 1/s² and damping in 1/s.", optional=True
    )
    equivalent_force_stiffness: float | None = out(
        "For an acceleration drive, its stiffness times `inertia`, in N·m/rad or N/m.", optional=True
    )
    mimic: dict[str, str | float] | None = out(
        "For a mimic joint: its position is `multiplier` times that of `leader`, plus `offset`.", optional=True
    )
    passive: bool | None = out("True if the joint is not driven, and only a constraint moves it.", optional=True)


@frozen
class Checked:
    """What a robot's file says, and what is wrong with it."""

    usd: str = out("The model file that was read, whatever its format. Attached models were read too.")
    movable_joints: int = out("The number of movable joints. A joint with several axes counts once for each.")
    total_mass_kg: float = out("The mass of all links, including the base, before any massless link is given a mass.")
    colliders: int = out("The number of collision shapes.")
    articulation_roots: list[str] = out("The prim paths of a USD's articulation roots, or else the base link's name.")
    loop_joints: list[str] = out("The joints that close kinematic loops.")
    joints: list[JointRow] = out("The movable joints, depth first from the base.")
    findings: list[RobotFinding] = out("Errors first, then warnings, then information. Each lists at most 64 subjects.")


@frozen
class Check(RobotCommand, tool="robot_check", host=True, uses_daemon=True, result=Checked, effect="read"):
    """Check a robot's files for mistakes, without simulating it. Use it on a new model, or when a robot fails to load
    or behaves oddly. It answers with `findings` (such as wrong units, impossible inertias, missing meshes and weak
    motors), each with a fix, and with every joint's limits and gains in SI units. With no arguments, it checks the
    robot that is loaded in the simulator."""


@frozen
class WritingCommand(RobotCommand):
    """The arguments that say where a tool writes its file."""

    path: str | None = arg(
        "The file to write. By default it is named after the robot, in the workbench's own folder, "
        "ISAAC_MCP_HOME: under robots/ for robot_init and robot_attach, and under exports/ "
        "for robot_export and robot_edit, with a number added if that name is taken.",
        None,
        fewest=1,
    )
    overwrite: bool = arg("Replace the file if it exists. The model's own files are never replaced.", False)


@frozen
class Initialised:
    """The robot JSON that `robot_init` wrote."""

    path: str = out("The robot JSON that was written. Give it as `robot` to sim_up.")
    name: str = out("The robot's name in that file.")
    driven: list[str] = out("The joints that you can command.")
    passive: list[str] = out("The joints that are not driven.")
    notes: list[str] = out("The decisions that were made for you. Review them.")
    warnings: list[str] = out("The errors and warnings that robot_check still finds with this robot JSON.")


@frozen
class Init(WritingCommand, tool="robot_init", host=True, uses_daemon=True, result=Initialised, effect="write"):
    """Write a working robot JSON for a model file, as a starting point to edit. It chooses the driven joints, gains, a
    start pose, a camera and some named poses, and answers with the file's path and the decisions that it made. It
    starts afresh from the model: to save the gains that you have tuned, use robot_export."""


@frozen
class Exported:
    """The files that `robot_export` wrote."""

    path: str = out("The file that was written.")
    format: ExportFormat = out("The format of that file.")
    source: str = out("The model file that it was made from.")
    files: list[str] | None = out("Other files and folders that were written. Keep them with `path`.", optional=True)
    renamed: dict[str, str] | None = out("The new name of each joint or link whose own is not allowed.", optional=True)
    warnings: list[str] | None = out("What the export leaves out or has changed.", optional=True)


@frozen
class Export(WritingCommand, tool="robot_export", host=True, uses_daemon=True, result=Exported, effect="write"):
    """Save a robot with its gains as a robot JSON, a USD, URDF or MJCF file, or a Python module with an Isaac Lab
    ArticulationCfg. With no `robot` or `usd`, it saves the robot in the simulator with the gains that it has now, so
    use it to keep the result of tuning. It answers with the files that it wrote, and warns of what the format cannot
    hold."""

    format: ExportFormat | None = arg(
        "What to write. `json` is a robot JSON. `usd` is an override layer for a USD model, and a full conversion of "
        "a URDF or MJCF model, or of a robot with attachments or payloads. `urdf` and `mjcf` get a folder of meshes "
        "beside them. The `isaaclab` formats are a .py module for that release of Isaac Lab. By default the suffix of "
        "`path` decides, and with no `path` it is `json`. A .py path needs this argument.",
        None,
    )


@frozen
class Change:
    """One value that `robot_edit` has changed."""

    name: str = out("The link or the joint.")
    what: str = out("Which of its values. A size is that of the box around the link's shapes, in its own frame.")
    before: float | list[float | None] | None = out("In SI units. Null is no limit.")
    after: float | list[float | None] | None


@frozen
class Edited(Exported):
    """The model that `robot_edit` wrote."""

    changes: list[Change] = out("Each value that differs from the robot as it was read, before and after.")
    resolved: list[str] = out("The codes of the errors and warnings of robot_check that the new file does not have.")
    remaining: list[str] = out("The errors and warnings that it still has, when it is loaded with no robot JSON.")


@frozen
class Edit(WritingCommand, tool="robot_edit", host=True, uses_daemon=True, result=Edited, effect="write"):
    """Write a copy of a robot's model with other masses, centres of mass, inertias, collider sizes or joint limits.
    The copy also has the repairs that are made at every load. The suffix of `path` chooses URDF, MJCF (.xml) or USD.
    It answers with each value before and after, and with the faults that are gone or left. The source files and a
    running simulator do not change. robot_check gives the arguments that mend a finding, as its `call`."""

    links: dict[str, LinkEdit] = arg(
        "The changes to links, as {link or pattern: {mass, com, inertia, collider_size, collider_scale, mesh_scale}}.",
        {},
    )
    joints: dict[str, JointEdit] = arg(
        "The changes to joints, as {joint or pattern: {lower, upper, effort, velocity, damping, friction, armature}}.",
        {},
    )


@frozen
class Attached:
    """The robot JSON that `robot_attach` wrote."""

    path: str = out("The robot JSON that was written. Give it as `robot` to any tool.")
    name: str = out("The robot's name in that file.")
    prefix: str = out("What the names of the links, joints, sensors and poses of `other` now begin with.")
    base: str = out("The base link of `other`, by its new name.")
    added_mass_kg: float = out("The mass of `other`, with its payloads.")
    driven: list[str] = out("The joints that you can command, of both robots.")
    poses: list[str] = out("The named poses of both robots. Each moves only the joints that it moved before.")
    notes: list[str] = out("The decisions that were made for you. Review them.")
    warnings: list[str] = out("What looks wrong with the mounting, and the errors and warnings of robot_check.")


@frozen
class Attach(WritingCommand, tool="robot_attach", host=True, uses_daemon=True, result=Attached, effect="write"):
    """Mount one robot on a link of another, such as a hand on an arm, and write a robot JSON for the two together.
    The two may be in different formats. Both keep their gains, poses, couplings, payloads and sensors. The result is
    an ordinary robot: load, test, tune and export it like any other, or attach more to it. It answers with the file's
    path, and warns if the part is sunk into the robot or hangs clear of it."""

    link: str = arg("The link, or other named frame, of `robot` to mount on, such as `tool0`.", fewest=1)
    other: str = arg("What to mount: a robot JSON, a model file, or a name from robot_list.", fewest=1, is_path=True)
    prefix: str | None = arg(
        "The text to put before the names of the links, joints, sensors and poses of `other`, such as `left_`. By "
        "default there is none, unless names would clash: then it is the name of `other` and an underscore.",
        None,
        **PREFIX,
    )
    pos: Vec3 = arg(
        "Where the origin of the model `other` goes in the frame of `link`, in m.", (0.0, 0.0, 0.0), **POINT
    )
    rot: Quat = arg("How `other` is turned about its origin in that frame, as a quaternion w, x, y, z.", NO_ROTATION)
