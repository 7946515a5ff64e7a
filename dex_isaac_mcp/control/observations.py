"""Puts a policy's terms and their history together into the inputs of its network."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.policy import PolicyConfig, Term
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.control.terms import Reading, reading_of
from dex_isaac_mcp.errors import BadArgumentError, LimitError
from dex_isaac_mcp.models.transforms import Array

MAIN_INPUT = ""
"""The key of the input that a term goes to if it names none."""


class Slot(NamedTuple):
    """One frame of one term in an input of the network.

    Attributes:
        number: The term's place in the policy's `observations`.
        age: How many actions ago it was read.
    """

    number: int
    age: int


class Observations:
    """Computes a network's inputs. It keeps no state: the caller holds the history, which is (..., frames, numbers).

    Attributes:
        readings: One for each term.
        slots: By input, what it holds, in order.
        sizes: By input, how many numbers it holds.
    """

    def __init__(self, config: PolicyConfig, joints: PolicyJoints, given: Mapping[int, Reading] | None = None) -> None:
        """`given` has the readings of some terms by their places, as only a trainer's env can compute them."""
        self._terms = terms = config.observations
        self._history = config.history
        self.readings = [
            (given or {}).get(number) or reading_of(term, config, joints) for number, term in enumerate(terms)
        ]
        widths = [len(reading.elements) for reading in self.readings]
        self._lengths = [term.length or config.history.length for term in terms]
        if max(self._lengths) * sum(widths) > limits.OBSERVATIONS:
            message = f"the observations are over the limit of {limits.OBSERVATIONS:,} numbers"
            raise LimitError(message, "Check the history's length, and each term's size.")
        if backwards := [term.term for term in terms if term.clip and term.clip[0] > term.clip[1]]:
            raise BadArgumentError(f"the clip of the term {backwards[0]} is upside down", "Give [low, high].")
        pairs = list(zip(terms, self.readings, strict=True))
        self._scale = np.concatenate([_for_each_element(*pair, "scale") for pair in pairs])
        self._offset = np.concatenate([_for_each_element(*pair, "offset") for pair in pairs])
        self._low, self._high = np.repeat([term.clip or (-np.inf, np.inf) for term in terms], widths, axis=0).T
        self._is_bounded = any(term.clip or term.offset != 0 for term in terms)
        self._squashed = np.flatnonzero(np.repeat([term.tanh for term in terms], widths))

        self.slots: dict[str, list[Slot]] = {}
        for slot in self._ordered_slots():
            self.slots.setdefault(terms[slot.number].input or MAIN_INPUT, []).append(slot)
        starts = np.cumsum([0, *widths])
        self._places = {
            name: np.concatenate([age * starts[-1] + np.arange(*starts[number : number + 2]) for number, age in slots])
            for name, slots in self.slots.items()
        }
        self.sizes = {name: len(places) for name, places in self._places.items()}

    def _ordered_slots(self) -> Iterator[Slot]:
        ages = list(range(max(self._lengths)))
        if self._history.first == "oldest":
            ages.reverse()
        numbers = range(len(self._terms))
        if self._history.layout == "term":
            slots = [Slot(number, age) for number in numbers for age in ages]
        else:
            slots = [Slot(number, age) for age in ages for number in numbers]
        return (slot for slot in slots if slot.age < self._lengths[slot.number])

    def frame(self, state: RobotState) -> Array:
        """All the terms at one moment, one after another."""
        values = np.concatenate([reading.read(state) for reading in self.readings], axis=-1)
        if self._is_bounded:
            values = (values - self._offset).clip(self._low, self._high)
        values *= self._scale
        if len(self._squashed):
            values[..., self._squashed] = np.tanh(values[..., self._squashed])
        return values

    def remember(self, history: Array | None, frame: Array) -> Array:
        """A new history with this frame as its first and newest. At the start, `history` is None."""
        newest = frame[..., None, :].astype(np.float32)
        length = max(self._lengths)
        if length == 1:
            return newest
        if history is None:
            history = newest.repeat(length, axis=-2) * (self._history.start == "repeated")
        return np.concatenate([newest, history[..., :-1, :]], axis=-2)

    def inputs(self, history: Array) -> dict[str, Array]:
        """The network's inputs, by name."""
        flat = history.reshape(*history.shape[:-2], -1)
        return {name: flat.take(places, -1) for name, places in self._places.items()}

    def describe_size(self, name: str) -> str:
        """Say how the size of an input comes about, as in "base_ang_vel 3 x 5, command 3"."""
        parts = []
        for number in dict.fromkeys(slot.number for slot in self.slots[name]):
            frames = f" x {self._lengths[number]}" if self._lengths[number] > 1 else ""
            parts.append(f"{self._terms[number].term} {len(self.readings[number].elements)}{frames}")
        return ", ".join(parts)


def _for_each_element(term: Term, reading: Reading, key: str) -> Array:
    values, size = np.atleast_1d(getattr(term, key)), len(reading.elements)
    if len(values) not in (1, size):
        message = f"the {key} of the term {term.term} has {len(values)} numbers, but the term has {size}"
        raise BadArgumentError(message, f"Give one number, or {size}.")
    return np.broadcast_to(values, size)
