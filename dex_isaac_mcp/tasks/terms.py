"""The kinds of term that a task is made of. They follow Isaac Lab's and mjlab's `...TermCfg` classes.

A term's `func` is called with the `TaskEnv` and its `params`. It works on numpy arrays whose first axis is the env.
Each parameter that is a number, or a short list of numbers, can be overridden and changed in a live run.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dex_isaac_mcp.config.policy import CommandKind, Interval, Term, TermName

Function = Callable[..., Any]


def _callers_line() -> tuple[str, int]:
    frame = sys._getframe(2)  # Past this function and the dataclass's `__init__`.
    return frame.f_code.co_filename, frame.f_lineno


@dataclass(slots=True)
class _FunctionTerm:
    _made_at: tuple[str, int] = field(default_factory=_callers_line, init=False, repr=False, compare=False)

    def place(self) -> tuple[str, int]:
        """The file and the line of the term's function; or, if that is one of ours, where the term was made."""
        code = getattr(getattr(self, "func", None), "__code__", None)
        is_users = code and not Path(code.co_filename).is_relative_to(Path(__file__).parent)
        return (code.co_filename, code.co_firstlineno) if code and is_users else self._made_at


@dataclass(slots=True)
class ActionTerm:
    """Some of the policy's outputs, which become the position targets of joints.

    Attributes:
        mode: With `position`, a target is the joint's default position plus scale * action. With `increment`, it moves
            by scale * action * `env.target_speed` joint ranges a second. All of a task's actions have the same mode.
        joint_names: Names or regular expressions. By default they are the joints that the task's scene has for this
            term's name.
    """

    mode: Literal["position", "increment"]
    scale: float = 1.0
    joint_names: Sequence[str] | None = None


@dataclass(slots=True)
class ObservationTerm(_FunctionTerm):
    """One part of what the policy or the critic observes.

    Attributes:
        func: The name of one of the policy runner's terms, such as "joint_pos"; or a function that gives (envs,) or
            (envs, numbers). An exported policy can compute only the former by itself.
        params: For the runner's term, its keys in a policy JSON, such as `scale`. Such a value may be a function of the
            env, which is called once.
        noise: In training, the policy's copy gets uniform noise of up to plus or minus this, in the reading's unit.
        exported_as: The runner's term that stands for a function in an exported policy.
        mirror: For a function, `mirror(env)` gives the `Mirror` of its numbers, without which no network that gets them
            can be symmetric.
        only_if: A function of the env that says, once, whether the term is used at all.
    """

    func: TermName | Function
    params: dict[str, Any] = field(default_factory=dict)
    noise: float = 0.0
    exported_as: Term | None = None
    mirror: Function | None = None
    only_if: Function | None = None


@dataclass(slots=True)
class CommandTerm(_FunctionTerm):
    """What the robot is told to do. `func(env, env_ids)` draws it for those envs, as (len(env_ids), numbers).

    Attributes:
        kind: Set on the one command that the runner's `command` and `goal_*` terms read.
        resampling_time_range: The least and the most seconds until it is drawn again. With None, it lasts an episode.
        describe: `describe(env, **params)` gives the `default` and the `ranges` of the command, for a policy JSON.
    """

    func: Function
    kind: CommandKind | None = None
    params: dict[str, Any] = field(default_factory=dict)
    resampling_time_range: Interval | None = None
    describe: Function | None = None


@dataclass(slots=True)
class RewardTerm(_FunctionTerm):
    """A part of the reward, which is weight * func(env) * the step's duration. `func` gives (envs,).

    A term with a weight of 0 is not computed.
    """

    func: Function
    weight: float
    params: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class TerminationTerm(_FunctionTerm):
    """Ends the episodes for which `func(env)` is true. With `time_out`, they count as cut short, and not as failed."""

    func: Function
    params: dict[str, Any] = field(default_factory=dict)
    time_out: bool = False


@dataclass(slots=True)
class EventTerm(_FunctionTerm):
    """Changes the simulation: `func(env, env_ids)`.

    Attributes:
        mode: It fires once at `startup`, at each env's `reset`, before every `step`, or at a random `interval`. A
            `curriculum` event fires just before a reset, and so can still see how the episode went.
        interval_range_s: For `interval`, the least and the most seconds between two firings.
        randomizes: Whether it is domain randomisation, which fires only on the batch and with `env.randomize`.
    """

    func: Function
    mode: Literal["startup", "reset", "step", "interval", "curriculum"]
    params: dict[str, Any] = field(default_factory=dict)
    interval_range_s: Interval | None = None
    randomizes: bool = False


@dataclass(slots=True)
class MetricTerm(_FunctionTerm):
    """A figure of each episode. `func` gives (envs,), with NaN for an episode that does not count.

    Attributes:
        reduce: Whether the figure is that of the episode's `last` step, or the `mean` over its steps.
    """

    func: Function
    params: dict[str, Any] = field(default_factory=dict)
    reduce: Literal["last", "mean"] = "last"
