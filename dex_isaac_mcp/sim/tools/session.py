"""The tools that start, stop, reset and describe the simulator."""

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import Vec3, arg, out
from dex_isaac_mcp.scene.reports import CouplingReport, Params
from dex_isaac_mcp.settings import EngineName, RunnerName


@frozen
class PolicyStatus:
    """The policy that is in control of a simulator's first robot."""

    path: str = out("Its policy JSON.")
    command: list[float] = out("What it is being told to do.")


@frozen
class SimStatus:
    """The status of a simulator that is running."""

    up: bool = out("Whether the simulator is running.")
    robot: str = out("The name of the loaded robot.")
    robot_config: str | None = out("The path of its robot JSON. Null if a model file was loaded without one.")
    engine: str = out("The physics engine.")
    playing: bool = out("Whether physics runs in real time between calls.")
    device: str = out("Where physics runs: cpu or cuda:N.")
    dt: float = out("The length of one physics step, in seconds.")
    ground: bool = out("Whether there is a floor at z = 0.")
    spawn_pos: Vec3 = out("Where the robot was placed, in the world frame, in m.")
    num_joints: int = out("The number of movable joints.")
    num_colliders: int = out("The number of collision shapes in the robot.")
    driven: list[str] = out("The joints that you can command, in the order that `unit` of sim_set_targets takes.")
    passive: list[str] = out("The joints that have no drive, such as mimic joints and those in a closed loop.")
    couplings: list[CouplingReport] = out("The joints whose target follows another joint's.")
    poses: list[str] = out("The names of the poses that sim_set_pose takes.")
    steps: int = out("The physics steps taken since the robot was loaded, or since the last sim_reset.")
    params: Params = out("The gains and solver settings that are now in force.")
    warnings: list[str] = out("What was repaired, guessed or left out when the robot was loaded.")
    pid: int = out("The id of the simulator's process.")
    protocol: int = out("The version of the protocol on its socket.")
    sim: str | None = out("The simulator's name, unless it is the default one.", optional=True)
    sensors: dict[str, str] | None = out("The kind of each sensor, by its name.", optional=True)
    robots: list[str] | None = out("The names of the robots that sim_add_robot has added.", optional=True)
    view_url: str | None = out("The address of the live view, to open in a browser.", optional=True)
    policy: PolicyStatus | None = out("The policy that is in control, from policy_run.", optional=True)
    busy: str | None = out("The command that the simulator is running now.", optional=True)
    diverged: str | None = out("Why the simulation blew up. It cannot step until it is reset.", optional=True)


@frozen
class DownStatus:
    """The status of a simulator that cannot be reached."""

    up: bool = out("Whether the simulator is running.")
    reason: str = out("Why the simulator cannot be reached, and what to do.")


@frozen
class DaemonRow:
    """A simulator that is running."""

    sim: str | None = out("Its name, which tools take as `sim`. Null for the default one.")
    robot: str = out("The robot that it has loaded.")
    engine: str = out("Its physics engine.")


@frozen
class StatusResult:
    """The result of sim_status."""

    status: SimStatus | DownStatus = out(inline=True)
    daemons: list[DaemonRow] = out("All the simulators that are running: the default one, and the named ones.")
    note: str | None = out("Present if another client has reloaded the simulator since your last call.", optional=True)


@frozen
class GetSimStatus(Command, tool="sim_status", result=StatusResult, effect="read", shows="robot"):
    """Report whether the simulator is running, and what it has loaded. Call it first: a simulator from an earlier
    session may still be up. Returns the robot, its driven joints, named poses and gains, and the warnings from loading
    it. It also lists all the simulators that are running. It answers at once, even while another call is running.
    """


@frozen
class StartResult:
    """The result of sim_up and sim_reload."""

    already_up: bool = out("True if the simulator was already running, so that this call changed nothing.")
    status: SimStatus = out(inline=True)
    note: str | None = out("Present if the arguments were ignored because the simulator was running.", optional=True)


@frozen
class RobotArguments(Command):
    """The arguments of every command that loads a robot."""

    robot: str | None = arg(
        "The robot to load: a name from robot_list, the path of a robot JSON, or the path of a model file "
        "(URDF, xacro, MJCF or USD).",
        None,
        is_path=True,
    )
    usd: str | None = arg(
        "The path or URL of a model file (URDF, xacro, MJCF or USD). It replaces the model that the robot JSON names, "
        "and the rest of that JSON still applies. With no robot JSON, it is loaded by itself.",
        None,
        is_path=True,
    )
    gui: bool | None = arg(
        "Whether to show a live view with a slider for each driven joint. It is a web page at the `view_url` of the "
        "result, or a window for Isaac on Kit.",
        None,
    )


@frozen
class StartArguments(RobotArguments):
    """The arguments of a command that may start a new daemon."""

    engine: EngineName | None = arg(
        "The physics engine. `mujoco` and `physx` run on the CPU, and `physx` needs the extra of that name. `isaac` "
        "needs Isaac Lab, or Docker and a GPU. A first start uses ISAAC_MCP_ENGINE, or else `mujoco`.",
        None,
    )
    runner: RunnerName | None = arg(
        "Where the simulator runs: `local` is a process on this machine, and `compose` is a Docker container. `slurm` "
        "is refused. You can usually omit it: `isaac` then runs in the container, unless ISAAC_MCP_PYTHON is set.",
        None,
    )


@frozen
class Up(StartArguments, tool="sim_up", host=True, result=StartResult, effect="write", shows="robot"):
    """Start the simulator with a robot loaded and physics paused. With neither `robot` nor `usd`, it loads the default
    robot. If the simulator is already running, this changes nothing: use sim_reload to load another robot. The
    simulator is a separate process that runs until sim_down, even after this session ends. Returns what sim_status
    does. Read its `warnings` for what was repaired or guessed in the robot. With `sim`, it starts a simulator of that
    name beside the others, with its own files.
    """

    ground: bool = arg("Whether to add a floor at z = 0.", True)
    timeout: float = arg(
        "How long to wait for the start, in seconds. After that, `isaac` goes on starting, and the same call waits for "
        "it again. Other engines are stopped.",
        300,
        low=0.01,
        high=7200,
    )
    extra_args: tuple[str, ...] = arg(
        'More command-line flags for the simulator, such as ["--dt", "0.002"] for a physics step of 2 ms.', (), most=64
    )


@frozen
class StopResult:
    stopped: bool = out("True if a simulator was stopped, and false if none was running.")


@frozen
class Down(Command, tool="sim_down", host=True, result=StopResult, effect="destroy"):
    """Stop the simulator, or cancel its start. Gains that you changed, props, snapshots and an unsaved recording are
    lost. It is safe to call when nothing is running.
    """


@frozen
class ReloadArguments(RobotArguments):
    """The arguments of a command that replaces the loaded robot. One that is omitted stays as it was loaded."""

    pos_iters: int | None = arg(
        "The number of position iterations of the PhysX solver in each step. It has no effect on `mujoco`.",
        None,
        low=1,
        high=255,
    )
    self_collisions: bool | None = arg("Whether the robot's links collide with each other.", None)
    ground: bool | None = arg("Whether there is a floor at z = 0.", None)


@frozen
class Reload(
    ReloadArguments, StartArguments, tool="sim_reload", host=True, result=StartResult, effect="destroy", shows="robot"
):
    """Load the robot again from its files, or switch to another robot or engine. Use it after you edit the robot JSON
    or the model. Arguments that you omit stay as they were loaded, except that a new `robot` drops an earlier `usd`.
    Gains that you changed, snapshots and all that you added to the scene are lost. It starts the simulator if none is
    running. Returns what sim_status does.
    """

    timeout: float = arg(
        "How long to wait, in seconds, if a new simulator process must start, as it must for another engine.",
        900,
        low=0.01,
        high=7200,
    )


@frozen
class ResetReport:
    ok: bool = out("False if the simulation blows up from the start pose. Fix the robot, then call sim_reload.")
    removed: list[str] = out("The props that were removed.")
    params: Params = out("The gains and solver settings that are now in force.")
    couplings: list[CouplingReport] = out("Every coupling, with its present ratio.")
    pos_residual: float | None = out(
        "The largest distance of any joint from its start position after the `settle` steps, in rad or m."
    )
    finite: bool = out("The same as `ok`.")
    reason: str | None = out("How the simulation blew up, if `ok` is false.", optional=True)


@frozen
class Reset(Command, tool="sim_reset", result=ResetReport, effect="destroy"):
    """Put the robot back as it was when it was loaded, and pause. This resets its pose, targets, gains, couplings and
    the step count. It removes the props, and the forces and payloads that tools added. Added robots and sensors stay.
    It reads no files. Use it between experiments, and to recover after physics
    has diverged. Returns whether the start pose is stable.
    """

    keep_objects: bool = arg("Whether to leave the props where they are instead of removing them.", False)
    settle: int = arg(
        "The number of physics steps that check that the start pose is stable. They are undone afterwards, and 0 skips "
        "the check.",
        60,
        low=0,
        high=100_000,
    )


@frozen
class Dof:
    """A movable joint."""

    name: str
    type: str = out("One of revolute, continuous and prismatic.")
    lower: float | None = out("The lower limit, in rad or m. Null if it has none.")
    upper: float | None = out("The upper limit, in rad or m. Null if it has none.")
    mimics: str | None = out("The joint that this mimic joint follows.", optional=True)


@frozen
class LoopJoint:
    """A joint that closes a kinematic loop."""

    path: str = out("The joint's prim path or name.")
    body0: str = out("One of the two bodies that it joins.")
    body1: str = out("The other body.")
    axis: str = out("The joint's axis.")


@frozen
class Inspection:
    usd: str = out("The model file that was read.")
    dofs: list[Dof] = out("Its movable joints.")
    excluded: list[LoopJoint] = out("The joints that close a loop, which are not part of the articulation.")
    roots: list[str] = out("Its articulation roots.")
    num_colliders: int = out("The number of collision shapes.")
    warnings: list[str] = out("What was repaired, guessed or left out when the file was read.")


@frozen
class InspectJoints(Command, tool="sim_inspect_joints", result=Inspection, effect="read"):
    """List the joints of a model file as it is on disk now, without loading it. Returns each movable joint's name, type
    and limits, the joints that close loops, and the articulation roots. Use it to find joint names, or to check an edit
    before sim_reload. The simulator must be running.
    """

    usd: str | None = arg(
        "The model file to read (URDF, xacro, MJCF or USD). If omitted, it is the loaded robot's.", None, is_path=True
    )
