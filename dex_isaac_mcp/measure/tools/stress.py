"""Tests that try to make the robot, or its grip, fail."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.sim.tools.motion import Joints, joints_argument

Fault = Literal["diverged", "past_limit", "too_fast", "linkage_open", "restless", "stuck"]


@frozen
class StressFailure:
    seed: int = out("With rounds=1, it repeats this.")
    fault: Fault
    joint: str | None
    message: str


@frozen
class Stressed:
    passed: bool
    rounds: int
    failed_rounds: int
    verdict: str
    failures: list[StressFailure] = out("The first of each fault and joint.")


@frozen
class StressTest(Command, tool="sim_stress_test", result=Stressed, effect="read"):
    """Test with random and limit-to-limit commands. A failure comes with its seed."""

    seed: int = arg("Of round 1.", 0, low=0, high=limits.SEED)
    rounds: int = arg("How many.", 8, low=1, high=10_000)
    seconds: float = arg("Per round.", 4, low=0.1, high=600)
    joints: Joints = joints_argument()
