"""What a rig reports of its gains, couplings and motion. Tools return these, so this module is light."""

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import out

GainReport = float | dict[str, float | None] | None


@frozen
class Params:
    """The gains and solver settings of a robot."""

    usd: str = out("The model file.")
    pos_iters: int = out("The position iterations of the PhysX solver.")
    self_collisions: bool = out("Whether the robot's links collide with each other.")
    stiffness: GainReport = out(
        "In N·m/rad or N/m. Each gain is one number if all driven joints have the same, and otherwise a map by joint."
    )
    damping: GainReport = out("In N·m·s/rad or N·s/m.")
    effort: GainReport = out("The effort limit, in N·m or N. Null means no limit.")
    velocity: GainReport = out("The velocity limit, in rad/s or m/s. Null means no limit.")
    stall_torque: GainReport = out("In N·m or N. This and those below are present only if set.", optional=True)
    no_load_speed: GainReport = out("In rad/s or m/s.", optional=True)
    delay: GainReport = out("The command delay, in seconds.", optional=True)
    backlash: GainReport = out("The whole play, in rad or m.", optional=True)
    control_hz: GainReport = out("The controller's rate.", optional=True)
    encoder_step: GainReport = out("In rad or m.", optional=True)
    gravity_compensation: GainReport = out("The share of the robot's weight that is cancelled.", optional=True)


@frozen
class CouplingReport:
    """A joint whose target follows another joint's."""

    leader: str
    follower: str
    ratio: float = out("The follower's target divided by the leader's.")


@frozen
class JointStats:
    """How one joint has moved."""

    joint: str
    travel: float = out("The joint's highest position minus its lowest, in rad or m.")
    driven: bool = out("Whether you can command the joint.")
    mean_err: float | None = out("The mean distance from its target, in rad or m. Null for a passive joint.")


@frozen
class Stats:
    """How all joints have moved over some steps."""

    steps: int = out("The number of physics steps that these figures cover.")
    joints: list[JointStats] = out("One entry for each movable joint.")
    note: str | None = out("Present if the wave was too fast for a joint's velocity limit.", optional=True)
