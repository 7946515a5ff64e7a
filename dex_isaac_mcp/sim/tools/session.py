"""Starting, stopping, resetting and describing the simulation."""

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Vec3, arg, out
from dex_isaac_mcp.scene.reports import CouplingReport, Params
from dex_isaac_mcp.settings import EngineName, RunnerName


@frozen
class Status:
    up: bool
    robot: str
    robot_config: str | None = out("The robot JSON; null for a model loaded by itself.")
    engine: str
    playing: bool
    device: str
    dt: float
    ground: bool
    spawn_pos: Vec3
    num_joints: int
    num_colliders: int
    driven: list[str]
    passive: list[str]
    couplings: list[CouplingReport]
    poses: list[str]
    steps: int = out("Since the load or the last sim_reset.")
    params: Params
    warnings: list[str] = out("What was repaired, guessed or left out at load.")
    pid: int
    protocol: int
    view_url: str | None = out("The live view.", optional=True)
    busy: str | None = out("The command that is running now.", optional=True)
    diverged: str | None = out("Why the simulation has stopped; sim_reset clears it.", optional=True)


@frozen
class Down:
    up: bool
    reason: str


@frozen
class GetStatus(Command, tool="sim_status", result=Status | Down, effect="read"):
    """Whether the simulator is up, and its robot, joints, poses, gains and warnings. Answers during a long call."""


@frozen
class Started:
    already_up: bool
    status: Status = out(inline=True)
    note: str | None = out(optional=True)


@frozen
class Launch(Command):
    robot: str | None = arg("Robot JSON, model file, or a name from robot_list.", None, is_path=True)
    usd: str | None = arg("Model file or URL; replaces the robot JSON's.", None, is_path=True)
    gui: bool | None = arg("A live view: at view_url, or Kit's window.", None)


@frozen
class Placed(Launch):
    engine: EngineName | None = arg("Only isaac needs a GPU or Isaac Lab.", None)
    runner: RunnerName | None = arg("Where the daemon runs.", None)


@frozen
class Up(Placed, tool="sim_up", host=True, result=Started, effect="write"):
    """Start the simulator with a robot, paused. It outlives this server. Does nothing if it is up."""

    ground: bool = arg("A floor at z=0.", True)
    timeout: float = arg("Seconds to wait.", 300, low=0.01, high=7200)
    extra_args: tuple[str, ...] = arg('Daemon flags, as ["--dt","0.002"].', (), most=64)


@frozen
class Stopped:
    stopped: bool = out("False if nothing was running.")


@frozen
class Stop(Command, tool="sim_down", host=True, result=Stopped, effect="destroy"):
    """Stop the simulator. Live gains, props and an open recording are lost."""


@frozen
class Respawn(Launch):
    pos_iters: int | None = arg("PhysX solver iterations.", None, low=1, high=255)
    self_collisions: bool | None = arg("Whether links collide with each other.", None)
    ground: bool | None = arg("A floor at z=0.", None)


@frozen
class Reload(Respawn, Placed, tool="sim_reload", host=True, result=Started, effect="destroy"):
    """Read the robot's files again, or change robot or spawn properties. What is omitted stays as loaded;
    live gains and props go."""

    timeout: float = arg("Seconds to wait for a new process, where it takes one.", 900, low=0.01, high=7200)


@frozen
class ResetReport:
    ok: bool = out("False means that the spawn state diverges: fix the robot, then sim_reload.")
    removed: list[str]
    params: Params
    couplings: list[CouplingReport]
    pos_residual: float | None = out("The furthest that a joint drifted from its start in the settle steps.")
    finite: bool
    reason: str | None = out(optional=True)


@frozen
class Reset(Command, tool="sim_reset", result=ResetReport, effect="destroy"):
    """Return to the spawn gains, couplings, joints and root, paused, and remove props."""

    keep_objects: bool = arg("Leave props where they are.", False)
    settle: int = arg("Steps of a trial that checks that the spawn state holds.", 60, low=0, high=100_000)


@frozen
class Dof:
    name: str
    type: str = out("revolute, continuous or prismatic.")
    lower: float | None
    upper: float | None
    mimics: str | None = out(optional=True)


@frozen
class LoopJoint:
    path: str
    body0: str
    body1: str
    axis: str


@frozen
class Inspection:
    usd: str
    dofs: list[Dof]
    excluded: list[LoopJoint] = out("Joints that close a loop, outside the articulation.")
    roots: list[str]
    num_colliders: int
    warnings: list[str]


@frozen
class InspectJoints(Command, tool="sim_inspect_joints", result=Inspection, effect="read"):
    """Read a model file afresh: its joints, loop joints and articulation roots."""

    usd: str | None = arg("Model file; default the loaded one.", None, is_path=True)
