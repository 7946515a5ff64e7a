"""Matches a policy JSON's joints and patterns to those of a robot."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.policy import ByJoint, PolicyConfig
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, choices_hint, join_names
from dex_isaac_mcp.models.transforms import Array

T = TypeVar("T")


class PolicyJoints:
    """A policy's joints on one robot. Making it raises an error that names any joint that the robot lacks.

    Attributes:
        names: All the robot's movable joints, in the model's order.
        acted: The places in `names` of the joints that the actions are for, in the network's order.
        default: The default pose, in the order of `names`.
    """

    def __init__(self, config: PolicyConfig, start: Mapping[str, float]) -> None:
        """`start` is the robot's own start pose, which stands wherever the JSON gives no default."""
        self.names = list(start)
        self._acted_names = config.joints
        self._selector = Selector(self.names)
        self.acted = self.places(config.joints, "joints")
        if config.default_pos is not None:
            self.for_actions(config.default_pos, "default_pos")
        self.default: Array = np.array(list({**start, **self.by_name(config.default_pos, "default_pos")}.values()))

    def places(self, joints: Sequence[str], key: str) -> Array:
        """The places of these joints in `names`. `key` is where the JSON lists them."""
        if missing := [name for name in joints if name not in self.names]:
            hint = choices_hint(missing[0], self.names, "robot's movable joints", most=32)
            raise NotFoundError(f"the robot has no joint {join_names(map(repr, missing))}, which {key} names", hint)
        if repeated := [name for name, count in Counter(joints).items() if count > 1]:
            raise BadArgumentError(f"{key} names {join_names(repeated)} more than once", "List each joint once.")
        return np.array([self.names.index(name) for name in joints], int)

    def by_name(self, value: Mapping[str, T] | T | None, key: str) -> dict[str, T]:
        """Resolve a value by joint. One number is for the policy's joints, and patterns can select any joint."""
        if isinstance(value, Mapping):
            return self._selector.assign(value, key)
        return {} if value is None else dict.fromkeys(self._acted_names, value)

    def for_actions(self, value: ByJoint, key: str) -> Array:
        """Resolve a value that each of the policy's joints must have, in the network's order."""
        values: dict[str, float] = self.by_name(value, key)
        if missing := [name for name in self._acted_names if name not in values]:
            raise BadArgumentError(f"{key} has no value for {join_names(missing)}", "Give one for each of `joints`.")
        return np.array([values[name] for name in self._acted_names])
