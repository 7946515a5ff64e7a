"""Checks an action before an env sees it, and reads an action from plain JSON.

The bounds of a Box are not checked, because policies overshoot them and envs clip.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space, spaces

from dex_isaac_mcp.errors import join_names, short_repr
from dex_isaac_mcp.gym.codec import as_array
from dex_isaac_mcp.gym.errors import BadActionError, ResetNeededError

StepFunction = Callable[[Any], Any]
BatchShape = tuple[int, ...]  # () for one env, and (num_envs,) for a batch.

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_INTEGER_TYPES = frozenset((int, np.int64, np.int32))
_MAX_FAST_CHOICES = 1024


def refuse_before_reset(action: Any) -> NoReturn:
    """Stand in for `step` until the first reset."""
    raise ResetNeededError("step was called before reset", "Call reset first.")


def with_action_check(step: StepFunction, space: Space[Any], batch: BatchShape = ()) -> StepFunction:
    """Wrap `step` so that it checks its action first.

    The usual actions take a fast path, since a step may cost only microseconds. The result is a `partial`, because a
    deep copy of a closure would go on stepping the original env.
    """
    if isinstance(space, spaces.Discrete) and not batch:
        first = int(space.start)
        choices = frozenset(range(first, first + min(int(space.n), _MAX_FAST_CHOICES)))
        return partial(_step_discrete, step, space, choices)
    box_shape = batch + space.shape if isinstance(space, spaces.Box) else None
    return partial(_step_any, step, space, batch, box_shape)


def _step_discrete(step: StepFunction, space: Space[Any], choices: frozenset[int], action: Any) -> Any:
    if type(action) not in _INTEGER_TYPES or action not in choices:
        check_action(space, action)
    return step(action)


def _step_any(
    step: StepFunction, space: Space[Any], batch: BatchShape, box_shape: tuple[int, ...] | None, action: Any
) -> Any:
    if type(action) is not np.ndarray or action.shape != box_shape or action.dtype.kind != "f":
        check_action(space, action, batch)
    return step(action)


def action_from_json(space: Space[Any], action: Any) -> Any:
    """Check an action given as plain JSON, and convert it to the dtypes and containers of the space."""
    check_action(space, action)
    return _convert(space, action)


def _convert(space: Space[Any], action: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _convert(subspace, action[key]) for key, subspace in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_convert, space.spaces, action))
    if not isinstance(space, _ARRAY_SPACES):
        return action
    with np.errstate(all="ignore"):
        array = np.asarray(action).astype(space.dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, action):
        _refuse("the action", f"has values that do not fit the type {array.dtype}", space)
    return array[()] if isinstance(space, spaces.Discrete) else array


def check_action(space: Space[Any], action: Any, batch: BatchShape = (), label: str = "the action") -> None:
    """Raise `BadActionError` unless the action fits the space. `label` names this part of the action in the message."""
    if isinstance(space, spaces.Dict):
        if not isinstance(action, Mapping) or set(action) != set(space.spaces):
            _refuse(label, f"must be a dict of {join_names(map(repr, space.spaces))}, not {short_repr(action)}", space)
        for key, subspace in space.spaces.items():
            check_action(subspace, action[key], batch, f"{label}[{key!r}]")
    elif isinstance(space, spaces.Tuple):
        is_sequence = isinstance(action, tuple | list) or np.ndim(action) > 0
        if not is_sequence or len(action) != len(space.spaces):
            _refuse(label, f"must have {len(space.spaces)} parts, but is {short_repr(action)}", space)
        for index, subspace in enumerate(space.spaces):
            check_action(subspace, action[index], batch, f"{label}[{index}]")
    elif isinstance(space, spaces.Text):
        texts = np.array(action, object)
        if texts.shape != batch or not all(isinstance(text, str) for text in texts.flat):
            expected = "text for each env" if batch else "text"
            _refuse(label, f"must be {expected}, not {short_repr(action)}", space)
    elif isinstance(space, _ARRAY_SPACES):
        _check_array(space, action, batch + (space.shape or ()), label)


def _check_array(space: Any, action: Any, shape: tuple[int, ...], label: str) -> None:
    is_box = isinstance(space, spaces.Box)
    if is_box and hasattr(action, "detach") and action.shape == shape:  # Reading a tensor would stall its GPU.
        return
    try:
        values = as_array(action)
    except ValueError:
        _refuse(label, f"has rows of different lengths: {short_repr(action)}", space)
    if values.dtype.kind not in "fiub":
        _refuse(label, f"must be numbers, not {short_repr(action)}", space)
    if values.shape != shape:
        _refuse(label, f"has the shape {values.shape}, not {shape}", space)
    if is_box:
        return
    if isinstance(space, spaces.Discrete) and values.dtype.kind == "f":
        _refuse(label, f"must be an integer, not {short_repr(action)}", space)
    if isinstance(space, spaces.MultiBinary):
        first, last = 0, 1
    else:
        count = space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n
        first, last = space.start, space.start + (count - 1)
    if not np.all((values >= first) & (values <= last) & (values % 1 == 0)):
        _refuse(label, f"is {short_repr(values.tolist())}, which is not among the choices", space)


def _refuse(label: str, problem: str, space: Space[Any]) -> NoReturn:
    space_text = " ".join(short_repr(space, 200).split())
    raise BadActionError(f"{label} {problem}", f"Give a value from the space {space_text}.") from None
