"""Refuses a search space that could not be searched, before anything starts."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace

from dex_isaac_mcp.errors import BadArgumentError, WorkbenchError
from dex_isaac_mcp.experiments.host.record import searches
from dex_isaac_mcp.experiments.host.record.ledger import Ledger
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.run_settings import CODE, RunSettings, check_keys, training_settings
from dex_isaac_mcp.experiments.host.workspace import Workspace, storable_settings
from dex_isaac_mcp.experiments.tools.results import SettingValue
from dex_isaac_mcp.experiments.tools.space import Dimension
from dex_isaac_mcp.train.host.overrides import defines_evaluation

Space = Mapping[str, Dimension]

_FORMS = 'Give a range, such as {"low": 0.0001, "high": 0.01, "log": true}, or a list, such as {"choices": [16, 32]}.'


def checked_space(
    space: Space, settings: RunSettings, goal: Revision, ledger: Ledger, workspace: Workspace
) -> dict[str, Dimension]:
    """Check a space, and try both ends of each range and every choice on the trainer, without training.

    Gives the space as it is stored: with whole numbers where the trainer takes no others.
    """
    check_keys(dict.fromkeys(space, 1))
    for key, dimension in space.items():
        if key == CODE or not training_settings({key: 1}):
            hint = "Leave it out of `space`. It does not change what is trained, or cannot be drawn from a list."
            raise BadArgumentError(f"{key} cannot be searched", hint)
        _check_dimension(key, dimension)
    if any(map(is_of_reward, space)) and searches.is_return(goal.criteria[searches.objective_index(goal)]):
        raise BadArgumentError(
            "reward weights cannot be judged by return, and the goal's criteria ask for nothing else",
            "Give the goal a criterion on what the robot must achieve, such as success or distance.",
        )

    checked = {key: _as_stored(key, dimension, settings, ledger, workspace) for key, dimension in space.items()}
    values = {key: _values_to_try(dimension) for key, dimension in checked.items()}
    for index in range(max(map(len, values.values()))):
        point = {key: listed[min(index, len(listed) - 1)] for key, listed in values.items()}
        workspace.runs.check(workspace.start_request({**settings, **point}))
    return checked


def is_of_reward(key: str) -> bool:
    """Whether a key seems to be of the reward, as reward.near.weight and env.rew_scale_alive are."""
    return bool(re.search(r"(?i)(?<![a-z])rew(ards?)?(?![a-z])", key))


def misleads_early_stopping(key: str) -> bool:
    """Whether a key may make the task easier in training, or changes how many steps a run has."""
    changes_length = re.search(r"(iterations|rollouts|steps.per.env|timesteps)$", key)
    return bool(changes_length) or (defines_evaluation(key) and not is_of_reward(key))


def grid_size(space: Space) -> int | None:
    """The number of combinations of the choices. None if some key has a range."""
    sizes = [len(dimension.choices or ()) for dimension in space.values()]
    return math.prod(sizes) or None


def _check_dimension(key: str, dimension: Dimension) -> None:
    low, high, choices = dimension.low, dimension.high, dimension.choices
    if choices is not None:
        if low is not None or high is not None or dimension.log or dimension.integer:
            raise BadArgumentError(f"{key} has both `choices` and parts of a range", _FORMS)
        if not choices:
            raise BadArgumentError(f"{key} has no choices", "Give at least one, or leave the key out.")
        if len({json.dumps(choice) for choice in choices}) < len(choices):
            raise BadArgumentError(f"{key} has the same choice twice", "Give each once.")
        return
    if low is None or high is None:
        raise BadArgumentError(f"{key} has neither `choices` nor both `low` and `high`", _FORMS)
    if low >= high or (dimension.integer and math.ceil(low) >= math.floor(high)):
        hint = "`low` must be less than `high`, for negative values too. To fix a value, give it as the only choice."
        raise BadArgumentError(f"the range of {key}, {low:g} to {high:g}, is empty or holds only one value", hint)
    if dimension.log and low <= 0 <= high:
        hint = "Keep both ends on one side of 0, such as -10 to -0.01, or leave out `log`."
        raise BadArgumentError(f"the range of {key}, {low:g} to {high:g}, includes 0, which a log scale cannot", hint)


def _as_stored(
    key: str, dimension: Dimension, settings: RunSettings, ledger: Ledger, workspace: Workspace
) -> Dimension:
    if dimension.choices is not None:
        return replace(
            dimension, choices=tuple(storable_settings(ledger, {key: each})[key] for each in dimension.choices)
        )
    low, high = dimension.ends
    if dimension.integer is None and low.is_integer() and high.is_integer():
        try:
            workspace.runs.check(workspace.start_request({**settings, key: low + 0.5}))
        except WorkbenchError:  # If a whole number is refused too, the check of the ends says why.
            return replace(dimension, integer=True)
    return dimension


def _values_to_try(dimension: Dimension) -> tuple[SettingValue, ...]:
    if dimension.choices is not None:
        return dimension.choices
    low, high = dimension.ends
    return (math.ceil(low), math.floor(high)) if dimension.integer else (low, high)
