"""The interface between a live session and an RL library: `Learner` for each library, and the `Hooks` it calls."""

import copy
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from dex_isaac_mcp.live.arrays import is_tensor
from dex_isaac_mcp.live.knobs import Knob

LearnerState = dict[str, Any]

_NAN_MESSAGE = re.compile(r"(?i)\bnan\b|\binf\b|invalid values|std >= 0")


class Hooks(Protocol):
    """The methods of the session that a learner's trainer must call."""

    def begin(self) -> None:
        """Call this before the first rollout."""

    def iterated(self, metrics: Mapping[str, float]) -> bool:
        """Call this after each update. True means that the envs were restarted, so your observations are stale."""

    def rescue(self, error: Exception) -> bool:
        """Call this when the trainer raises.

        True means that a NaN was the cause, and that the run was rolled back and its envs restarted. Otherwise, raise
        the error again.
        """


class Learner:
    """The adapter for a torch trainer. A subclass must define `parts`, `hook` and `save`.

    Attributes:
        counts_iterations: Whether it calls `Hooks.iterated`. If not, a fixed number of steps makes an iteration.
        is_cut_short: True while the training has not reached its last iteration.
        episodes_averaged: How many finished episodes the means in the trainer's own log include.
        trainer: The object whose methods it hooks.
    """

    name = "custom"
    counts_iterations = True
    is_cut_short = False
    episodes_averaged = 0
    trainer: Any = None

    def parts(self) -> dict[str, Any]:
        """Everything that has a `state_dict`, by name: networks, normalisers, optimisers and schedulers."""
        raise NotImplementedError

    def hook(self, session: Hooks) -> None:
        """Arrange for the trainer to call the session."""
        raise NotImplementedError

    def save(self, folder: Path | None) -> Path | None:
        """Write a checkpoint in the library's own format, and return its path.

        With no folder, save it among the run's ordinary checkpoints, or return None if the run keeps none.
        """
        raise NotImplementedError

    def knobs(self) -> Iterable[Knob]:
        """The trainer's settings that may be changed. Their names begin with `agent.`."""
        return ()

    def logged_step(self) -> int | None:
        """The step under which the trainer's own log and checkpoints record the latest iteration."""
        return None

    def intent(self) -> tuple[Any, Any] | None:
        """The mean and the standard deviation of the latest action, for each env."""
        return None

    def snapshot(self) -> LearnerState:
        """Copy the state of all parts."""
        return {name: _copy_to_cpu(part.state_dict()) for name, part in self.parts().items()}

    def restore(self, state: LearnerState) -> None:
        """Load a snapshot into all parts.

        A normaliser may hold inference tensors, which can be written only in inference mode. An optimiser must not be
        given any, and keeps the tensors that it is given, so it gets a copy.
        """
        import torch

        for name, part in self.parts().items():
            is_module = isinstance(part, torch.nn.Module)
            with torch.inference_mode(is_module):
                part.load_state_dict(state[name] if is_module else _copy_to_cpu(state[name]))

    def is_finite(self) -> bool:
        """Whether no weight is NaN or infinite."""
        import torch

        modules = [part for part in self.parts().values() if isinstance(part, torch.nn.Module)]
        with torch.no_grad():
            sums = [weights.sum().float() for module in modules for weights in module.parameters()]
            return not sums or bool(torch.stack(sums).sum().isfinite())

    def is_caused_by_nan(self, error: Exception) -> bool:
        """Whether an exception of the trainer's comes from a NaN or an infinity."""
        if not isinstance(error, ValueError | RuntimeError):
            return False
        return bool(_NAN_MESSAGE.search(str(error))) or not self.is_finite()


def digest(state: LearnerState) -> str:
    """A short hash of all the tensors in a snapshot."""
    import torch

    hasher = hashlib.sha256()
    for tensor in _tensors(state):
        hasher.update(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    return hasher.hexdigest()[:16]


def _copy_to_cpu(value: Any) -> Any:
    """Copy a state deeply, with its tensors on the CPU, so that snapshots take none of the GPU's memory."""
    if is_tensor(value):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: _copy_to_cpu(item) for key, item in value.items()}
    return [_copy_to_cpu(item) for item in value] if isinstance(value, list) else copy.deepcopy(value)


def _tensors(value: Any) -> Iterator[Any]:
    if is_tensor(value):
        yield value
    elif isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from _tensors(value[key])
