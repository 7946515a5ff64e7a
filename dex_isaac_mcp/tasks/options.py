"""The `env.*` settings that every robot task has. A task's own class adds to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.settings import DEFAULT_DT

When = Literal["step", "reset", "command", "event", "start"]
"""When a setting is read: at each step, at an env's reset, when its command is drawn, when an event fires, or once."""


@dataclass(slots=True)
class RobotOptions:
    """The settings, and what is declared about them.

    Attributes:
        READ_AT: When each setting that can change in a run takes effect. All others are read at the start.
        DEFINES_SUCCESS: Those with which an evaluation warns, if the run was launched with another than the default.
    """

    READ_AT: ClassVar[Mapping[str, When]] = {}
    DEFINES_SUCCESS: ClassVar[tuple[str, ...]] = ("tolerance",)
    HAS_FLOOR: ClassVar[bool] = True

    dt: float = arg("The physics time step of an evaluation, in s.", DEFAULT_DT, low=1e-5, high=0.1)
    batch_dt: float | None = arg(
        "The physics time step of training, in s. By default it is env.dt.", None, low=1e-5, high=0.1
    )
    control_hz: float = arg("How often the policy acts, in Hz.", 15.0, low=0.1, high=1e4)
    episode_seconds: float = arg("The length of an episode, in s.", 3.0, low=0.01, high=1000)
    randomize: bool = arg("Whether training uses the task's observation noise and its randomising events.", True)
    colliders: Literal["simple", "all"] = arg(
        "What collides in training: the few `simple` shapes that the task chooses, or `all` as on the engine.", "simple"
    )


@dataclass(slots=True)
class IncrementOptions(RobotOptions):
    """The settings of a task whose actions move the joints' targets step by step."""

    READ_AT: ClassVar[Mapping[str, When]] = {"target_speed": "step"}

    target_speed: float = arg(
        "How fast a full action moves a joint's target, in joint ranges per second.", 0.3, low=0, high=100
    )
