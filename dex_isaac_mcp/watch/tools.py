"""The commands through which the dashboard watches a daemon. They are on its socket only."""

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.measure.tools.range_test import RangeTestResult
from dex_isaac_mcp.measure.tools.response import TuningResult
from dex_isaac_mcp.sim.tools.props import ContactReport


@frozen
class WatchCommand(Command):
    """The base of a command that only reads. The daemon answers it between the steps of a command that is running."""


@frozen
class MeshPart:
    """A mesh of one colour, in the frame of a body."""

    body: int = out("The index of the body in `poses`.")
    vertices: str = out("Three little-endian float32 for each vertex, in m, in base64.")
    faces: str = out("Three little-endian uint32 for each triangle, in base64.")
    color: list[float] = out("Red, green and blue, from 0 to 1.")


@frozen
class Scenery:
    """What stays the same while the bodies move."""

    parts: list[MeshPart]
    ground: bool


@frozen
class SceneFrame:
    """All that a 3D view draws."""

    load_id: str
    scenery_id: str = out("It changes whenever the scenery does.")
    scenery: Scenery | None = out("Left out if the request's `scenery_id` is the present one.", optional=True)
    is_stepping: bool = out("Whether physics is playing, or a command is running.")
    poses: list[list[float]] = out("x, y, z, qw, qx, qy, qz of each link and prop. Empty if physics has diverged.")
    camera: list[list[float]] = out("The viewport camera's eye and target, in the world frame, in m.")
    travel: list[float] = out("How far a robot that a policy controls has gone along the floor, in m.")
    contacts: list[ContactReport] = out("Those of the last step.")
    blocked: list[int] = out("The bodies that stopped a joint in the last range test, if that still applies.")
    tool: list[float] | None = out("Where the first robot's tool is, if sim_move_to can move it, in m.")


@frozen
class WatchFrame(WatchCommand, wire="watch_frame", result=SceneFrame, effect="read"):
    """Give the poses of all bodies, with the meshes if the caller does not have them."""

    scenery_id: str | None = arg("That of the last frame that the caller got.", None)


@frozen
class DrivenJoint:
    """A joint that can be commanded. Positions are in `unit`."""

    name: str
    unit: str = out("rad or m.")
    position: float
    target: float
    low: float = out("Its lower limit, or for an unlimited joint a little below its start.")
    high: float
    is_limited: bool
    is_reserved: bool = out("Whether a policy sets its target.")
    stiffness: float
    damping: float


@frozen
class PropRow:
    name: str
    pos: list[float] = out("In the world frame, in m.")


@frozen
class ToolPoint:
    link: str
    pos: list[float] = out("In the world frame, in m.")


@frozen
class CommandElement:
    """One number of a policy's command, with the range that it was trained on or else a likely one."""

    name: str
    value: float
    low: float
    high: float


@frozen
class PolicyPanel:
    """What a person can do to the policy that is in control."""

    command: list[CommandElement] = out("Empty if it takes no command.")
    base: str = out("The link that a push acts on.")
    pushes: dict[str, list[float]] = out("Forces in the world frame, in N, by name. Empty for a fixed base.")
    push_seconds: float


@frozen
class SceneDetails:
    """The numbers that are shown beside a 3D view."""

    load_id: str
    in_trial: bool = out("Whether the positions are those of a test, which will be undone.")
    is_base_fixed: bool = out("This and `base_height` are of the first robot.")
    base_height: float | None = out("In m. Null if physics has diverged.")
    payloads: dict[str, float] = out("The mass that each link carries, in kg.")
    bodies: list[str] = out("The names of the links and the props.")
    joints: list[DrivenJoint]
    props: list[PropRow]
    contacts: list[ContactReport] | None = out("Those of the last step. Null if the bodies were placed since then.")
    tool: ToolPoint | None
    policy: PolicyPanel | None
    range_test: RangeTestResult | None = out("The last one since the robot was loaded.")
    is_range_test_current: bool = out("False if the gains, the robots or the props have changed since.")
    tuning: TuningResult | None = out("The last autotune. Its `applied` says whether its gains are in force now.")
    is_tuning_current: bool = out(
        "False if the robots or payloads have changed since, or the gains other than to its own."
    )


@frozen
class WatchDetails(WatchCommand, wire="watch_details", result=SceneDetails, effect="read"):
    """Give the joints, props and contacts, and the results of the last range test and autotune."""
