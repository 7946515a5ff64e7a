"""`sim_stress_test`, which tries to make the robot fail with rough commands."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument, robot_argument

Fault = Literal["diverged", "past_limit", "too_fast", "linkage_open", "restless", "stuck"]


@frozen
class StressFailure:
    """One thing that went wrong in a round."""

    seed: int = out("The round's seed. Call again with this seed and rounds=1 to repeat the round.")
    fault: Fault = out("The kind of failure.")
    joint: str | None = out("The joint that failed. Null for a divergence, or for a closed chain that opened.")
    message: str = out("What happened, and what to try.")


@frozen
class StressResult:
    """The result of `sim_stress_test`."""

    passed: bool = out("True if no round failed.")
    rounds: int = out("How many rounds were run.")
    failed_rounds: int = out("How many rounds had at least one failure.")
    verdict: str = out("How many rounds failed, and the first failure.")
    failures: list[StressFailure] = out("The first failure of each kind on each joint, up to 12 in all.")


@frozen
class StressTest(Command, tool="sim_stress_test", result=StressResult, effect="read"):
    """Send the joints random and limit-to-limit targets, as an untrained policy would, and report what goes wrong.

    Use it before training. It looks for divergence, joints that pass their position or velocity limits, linkages that
    come apart, and joints that do not come back to rest. Each failure has a seed that repeats it. A floating base is
    held in the air, and the simulator's state is restored afterwards.
    """

    seed: int = arg("The random seed of the first round. Each later round adds 1.", 0, low=0, high=limits.SEED)
    rounds: int = arg("How many rounds to run. Each starts from the same state.", 8, low=1, high=10_000)
    seconds: float = arg("The simulated seconds of rough commands in each round.", 4, low=0.1, high=600)
    joints: Joints = joints_argument()
    robot: str | None = robot_argument()
