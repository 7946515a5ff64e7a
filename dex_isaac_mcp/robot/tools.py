"""The `robot_*` tools: on a robot's files. They need no daemon."""

from typing import Literal

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out

ExportFormat = Literal["json", "usd", "isaaclab_2.3", "isaaclab_3.0"]


@frozen
class RobotRow:
    name: str
    path: str


@frozen
class Robots:
    robots: list[RobotRow] = out("Robot JSONs: the examples, and those in HOME/robots.")
    models: list[str] = out("Bare models of example-robot-data, by name.")
    note: str | None = out(optional=True)


@frozen
class ListRobots(Command, tool="robot_list", host=True, result=Robots, effect="read"):
    """Robots at hand. Any tool's `robot` takes these names."""


@frozen
class RobotCommand(Command):
    robot: str | None = arg("Robot JSON, name, or USD, URDF, xacro or MJCF file or URL.", None, fewest=1, is_path=True)
    usd: str | None = arg("Model, alone or in place of the JSON's.", None, fewest=1, is_path=True)


@frozen
class JointRow:
    name: str
    type: str
    limits: list[float | None] | None = out("Null for a side that has none.")
    stiffness: float | None = out("Null where the format has none.")
    damping: float | None
    effort: float | None = out("Null where there is no limit.")
    velocity: float | None
    inertia: float = out("Of all that it moves, at the start pose.")
    drive_type: str | None = out("With `acceleration`, the gains are in 1/s² and 1/s.", optional=True)
    equivalent_force_stiffness: float | None = out(optional=True)
    mimic: dict[str, str | float] | None = out("leader, multiplier and offset.", optional=True)
    passive: bool | None = out(optional=True)


@frozen
class FindingRow:
    code: str
    severity: Literal["error", "warning", "info"]
    subjects: list[str]
    message: str
    fix: str


@frozen
class Checked:
    usd: str
    movable_joints: int
    total_mass_kg: float = out("With the base, before any repair.")
    colliders: int
    articulation_roots: list[str]
    loop_joints: list[str]
    joints: list[JointRow]
    findings: list[FindingRow] = out("The worst first.")


@frozen
class Check(RobotCommand, tool="robot_check", host=True, result=Checked, effect="read"):
    """What a robot's file says, in SI, and what is wrong with it, each with its fix. Default: the loaded robot."""


@frozen
class Writes(RobotCommand):
    path: str | None = arg("File to write. Default: under HOME.", None, fewest=1)
    overwrite: bool = arg("Replace it; never the model.", False)


@frozen
class Initialised:
    path: str
    name: str
    driven: list[str]
    passive: list[str]
    notes: list[str] = out("What was decided, beyond what the file says.")
    warnings: list[str] = out("What robot_check still finds.")


@frozen
class Init(Writes, tool="robot_init", host=True, result=Initialised, effect="write"):
    """Write a working robot JSON for a model: driven joints, gains, start pose, camera and poses."""


@frozen
class Exported:
    path: str
    format: ExportFormat
    source: str
    files: list[str] | None = out("Others that were written, and that it needs.", optional=True)
    renamed: dict[str, str] | None = out("Joints whose names USD cannot hold.", optional=True)
    warnings: list[str] | None = out("What the format does not carry.", optional=True)


@frozen
class Export(Writes, tool="robot_export", host=True, result=Exported, effect="write"):
    """Save the loaded robot's live gains, or those of `robot`: as robot JSON, a USD override layer (URDF and MJCF
    are converted), or an Isaac Lab ArticulationCfg."""

    format: ExportFormat | None = arg("Default: by the path's suffix.", None)
