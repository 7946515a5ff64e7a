"""What a rig reports of its gains, couplings and motion. Tools return these, so this module is light."""

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import out

GainReport = float | dict[str, float | None] | None


@frozen
class Params:
    usd: str
    pos_iters: int
    self_collisions: bool
    stiffness: GainReport = out("N·m/rad or N/m. A number where all driven joints agree, else a map by joint.")
    damping: GainReport = out("N·m·s/rad or N·s/m.")
    effort: GainReport = out("N·m or N; null is unlimited.")
    velocity: GainReport = out("rad/s or m/s; null is unlimited.")


@frozen
class CouplingReport:
    leader: str
    follower: str
    ratio: float


@frozen
class JointStats:
    joint: str
    travel: float = out("Highest minus lowest position.")
    driven: bool
    mean_err: float | None = out("Mean |target - position|; null for a passive joint.")


@frozen
class Stats:
    steps: int
    joints: list[JointStats]
    note: str | None = out(optional=True)
