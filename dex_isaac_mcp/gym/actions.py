"""Checks an action before an env sees it, and reads one from plain JSON.

The values of a Box are not checked: policies overshoot its bounds, and envs clip.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space, spaces

from dex_isaac_mcp.errors import join_names, short_repr
from dex_isaac_mcp.gym.codec import as_array
from dex_isaac_mcp.gym.errors import BadActionError, ResetNeededError

Step = Callable[[Any], Any]
Batch = tuple[int, ...]  # Empty for one env, or else the number of envs.

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_INTEGERS = frozenset((int, np.int64, np.int32))
_SHORT_WAY_CHOICES = 1024


def refuse_before_reset(action: Any) -> NoReturn:
    raise ResetNeededError("step was called before reset", "Call reset first.")


def checked(step: Step, space: Space[Any], batch: Batch = ()) -> Step:
    """`step`, behind a check. The usual action takes a short way, since a step may cost only microseconds.

    It is no closure, because a deep copy of a closure would go on stepping the original.
    """
    if isinstance(space, spaces.Discrete) and not batch:
        choices = frozenset(range(int(space.start), int(space.start) + min(int(space.n), _SHORT_WAY_CHOICES)))
        return partial(_choose, step, space, choices)
    return partial(_act, step, space, batch, batch + space.shape if isinstance(space, spaces.Box) else None)


def _choose(step: Step, space: Space[Any], choices: frozenset[int], action: Any) -> Any:
    if type(action) not in _INTEGERS or action not in choices:
        check(space, action)
    return step(action)


def _act(step: Step, space: Space[Any], batch: Batch, shape: tuple[int, ...] | None, action: Any) -> Any:
    if type(action) is not np.ndarray or action.shape != shape or action.dtype.kind != "f":
        check(space, action, batch)
    return step(action)


def from_json(space: Space[Any], action: Any) -> Any:
    """With the dtypes and the containers of the space."""
    check(space, action)
    return _typed(space, action)


def _typed(space: Space[Any], action: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _typed(each, action[key]) for key, each in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_typed, space.spaces, action))
    if not isinstance(space, _ARRAYS):
        return action
    with np.errstate(all="ignore"):
        typed = np.asarray(action).astype(space.dtype)
    if typed.dtype.kind != "f" and not np.array_equal(typed, action):
        _refuse("the action", f"has values that are no {typed.dtype}", space)
    return typed[()] if isinstance(space, spaces.Discrete) else typed


def check(space: Space[Any], action: Any, batch: Batch = (), where: str = "the action") -> None:
    if isinstance(space, spaces.Dict):
        if not isinstance(action, Mapping) or set(action) != set(space.spaces):
            _refuse(where, f"must be a dict of {join_names(map(repr, space.spaces))}, not {short_repr(action)}", space)
        for key, each in space.spaces.items():
            check(each, action[key], batch, f"{where}[{key!r}]")
    elif isinstance(space, spaces.Tuple):
        is_row = isinstance(action, tuple | list) or np.ndim(action) > 0
        if not is_row or len(action) != len(space.spaces):
            _refuse(where, f"must have {len(space.spaces)} parts, and is {short_repr(action)}", space)
        for index, each in enumerate(space.spaces):
            check(each, action[index], batch, f"{where}[{index}]")
    elif isinstance(space, spaces.Text):
        texts = np.array(action, object)
        if texts.shape != batch or not all(isinstance(each, str) for each in texts.flat):
            _refuse(where, f"must be text{' for each env' * len(batch)}, not {short_repr(action)}", space)
    elif isinstance(space, _ARRAYS):
        _check_array(space, action, batch + (space.shape or ()), where)


def _check_array(space: Any, action: Any, shape: tuple[int, ...], where: str) -> None:
    is_box = isinstance(space, spaces.Box)
    if is_box and hasattr(action, "detach") and action.shape == shape:  # Reading a tensor would stall its GPU.
        return
    try:
        values = as_array(action)
    except ValueError:
        _refuse(where, f"has rows of different lengths: {short_repr(action)}", space)
    if values.dtype.kind not in "fiub":
        _refuse(where, f"must be numbers, not {short_repr(action)}", space)
    if values.shape != shape:
        _refuse(where, f"has the shape {values.shape}, not {shape}", space)
    if is_box:
        return
    if isinstance(space, spaces.Discrete) and values.dtype.kind == "f":
        _refuse(where, f"must be an integer, not {short_repr(action)}", space)
    count = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", getattr(space, "n", 0))
    first = getattr(space, "start", 0)
    if not np.all((values >= first) & (values <= first + (count - 1)) & (values % 1 == 0)):
        _refuse(where, f"is {short_repr(values.tolist())}, which is not among the choices", space)


def _refuse(where: str, fault: str, space: Space[Any]) -> NoReturn:
    raise BadActionError(f"{where} {fault}", f"Give a member of {' '.join(short_repr(space, 200).split())}.") from None
