"""The tools that find why a policy fails, and how much it can take."""

from typing import Literal

from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.policy.tools.run import COMMAND_BOUNDS, COMMAND_HELP, POLICY_HELP

FindingCode = Literal[
    "size",
    "joint_name",
    "not_finite",
    "limits",
    "gains",
    "rate",
    "joint_order",
    "history",
    "term_order",
    "frame",
    "sign",
    "scale",
    "default_pos",
    "clock",
    "actions",
    "placement",
    "unexplained",
]
Disturbance = Literal["push", "payload", "delay", "slope", "noise", "motor_weakness", "friction"]


@frozen
class PolicyFinding:
    """One fault of a policy JSON."""

    code: FindingCode
    message: str = out("What is wrong, and what to do or what was changed.")


@frozen
class Evidence:
    """How one version of the policy JSON did in the test."""

    version: str = out("`as given`, `mended`, or the change that was made.")
    works: bool
    outcome: str = out("What the robot did.")
    error: float | None = out(
        "How far it was from its commands: 0 is perfect, and 1 is standing still. Null if it fell."
    )


@frozen
class PolicyChecked:
    """What is wrong with a policy JSON."""

    verdict: str
    works: bool = out("Whether the policy stays up and follows its commands as its JSON is given.")
    findings: list[PolicyFinding]
    evidence: list[Evidence]
    tried: int = out("How many other versions were simulated.")
    path: str | None = out("The mended policy JSON, if a change was found under which it works.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class CheckPolicy(Command, tool="policy_check", host=True, result=PolicyChecked, effect="write"):
    """Find why a policy falls or ignores its commands, and write a mended policy JSON.

    It checks sizes, names, limits, gains and rates, and has the policy go straight, turn and go sideways on mujoco.
    If that fails, it tries the usual joint orders, history layouts, frames, signs, scales and rates, singly and in
    pairs. An arm or a hand is sent to goals instead. The given file is not changed.
    """

    policy: str = arg(POLICY_HELP, fewest=1, is_path=True)
    path: str | None = arg(
        "Where to write the mended JSON. By default it goes into the outputs folder.", None, fewest=1
    )
    overwrite: bool = arg("Whether a file at `path` may be replaced.", False)
    search_seconds: float = arg("How long the search may take before it gives up.", 90, low=0, high=500)


@frozen
class Tolerance:
    """How much of one disturbance a policy survives."""

    disturbance: Disturbance
    meaning: str = out("What is done to the robot, and the unit.")
    limit: float = out("The worst level that it survived in nine trials of ten.")
    fails_at: float | None = out("The next level tried, which it did not. Null if it survived the worst that is tried.")
    usual: float = out("A level that a real robot commonly meets, by our own rule of thumb.")
    margin: float = out("The limit as a multiple of that level. Under 1, the policy is likely to fail in use.")
    failure: str | None = out("How it failed.", optional=True)


@frozen
class PolicyStressed:
    """How much a policy can take."""

    verdict: str
    limits: dict[str, float] = out("The most of each disturbance that it survives, and the least friction.")
    weakest: Disturbance | None = out("The one with the smallest margin. Null if no limit was found for any.")
    tolerances: list[Tolerance]
    command: list[float]
    page: str = out("An HTML page of the results.")
    warnings: list[str] | None = out(optional=True)


@frozen
class StressPolicy(Command, tool="policy_stress", host=True, result=PolicyStressed, effect="write", shows="file"):
    """Find the most push, payload, delay, slope, sensor noise and motor weakness that a policy survives.

    It also finds the least floor friction, names the weakest point, and writes a page. Each disturbance is tried
    alone, on mujoco, and must be survived in nine trials of ten. It takes about a minute.
    """

    policy: str = arg(POLICY_HELP, fewest=1, is_path=True)
    command: tuple[float, ...] | None = arg(
        f"{COMMAND_HELP} If omitted, it is to walk at 0.5 m/s, or a goal within the JSON's ranges.",
        None,
        **COMMAND_BOUNDS,
    )
    disturbances: tuple[Disturbance, ...] | None = arg("Which to try. By default, all that apply.", None, fewest=1)
    trials: int = arg("The trials at each level, 10 or more. More are surer and slower.", 20, low=10, high=100)
    seed: int = arg("The seed of the trials' directions, moments and noise.", 0, low=0, high=2**31 - 1)
