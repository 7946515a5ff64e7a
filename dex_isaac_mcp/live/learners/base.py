"""What a session asks of a learner, and what it offers in return."""

import copy
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from dex_isaac_mcp.live.arrays import is_tensor
from dex_isaac_mcp.live.knobs import Knob

State = dict[str, Any]

_NUMERIC = re.compile(r"(?i)\bnan\b|\binf\b|invalid values|std >= 0")


class Hooks(Protocol):
    def begin(self) -> None:
        """Before the first rollout."""

    def iterated(self, metrics: Mapping[str, float]) -> bool:
        """After each update. True where the envs were restarted, so that the trainer's observations are stale."""

    def rescue(self, error: Exception) -> bool:
        """For a NaN that raised. True where the run was rolled back and its envs restarted; otherwise raise it."""


class Learner:
    """For torch. `parts` has all that has a `state_dict`: networks, normalisers, optimisers and schedulers."""

    name = "custom"
    counts_iterations = True
    is_cut_short = False
    episodes_averaged = 0  # How many ended episodes its log's means go on counting.
    trainer: Any = None  # The object that it hooks.

    def parts(self) -> dict[str, Any]:
        raise NotImplementedError

    def hook(self, session: Hooks) -> None:
        """Makes the trainer call the session."""
        raise NotImplementedError

    def save(self, folder: Path | None) -> Path | None:
        """In the library's own format. With no folder: among the run's own checkpoints, if it keeps any."""
        raise NotImplementedError

    def knobs(self) -> Iterable[Knob]:
        return ()

    def logged_step(self) -> int | None:
        """The step under which its log and its checkpoints have the latest iteration."""
        return None

    def intent(self) -> tuple[Any, Any] | None:
        """The mean and the standard deviation of the latest action, by env."""
        return None

    def snapshot(self) -> State:
        return {name: _copied(part.state_dict()) for name, part in self.parts().items()}

    def restore(self, state: State) -> None:
        """A normaliser may hold inference tensors, which only that mode can write; an optimiser must get none."""
        import torch

        for name, part in self.parts().items():
            with torch.inference_mode(isinstance(part, torch.nn.Module)):
                part.load_state_dict(state[name] if isinstance(part, torch.nn.Module) else _copied(state[name]))

    def is_finite(self) -> bool:
        import torch

        modules = [part for part in self.parts().values() if isinstance(part, torch.nn.Module)]
        with torch.no_grad():
            sums = [each.sum().float() for module in modules for each in module.parameters()]
            return not sums or bool(torch.stack(sums).sum().isfinite())

    def is_numeric(self, error: Exception) -> bool:
        """Whether a NaN is the cause of it."""
        return isinstance(error, ValueError | RuntimeError) and bool(
            _NUMERIC.search(str(error)) or not self.is_finite()
        )


def digest(state: State) -> str:
    import torch

    whole = hashlib.sha256()
    for tensor in _tensors(state):
        whole.update(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    return whole.hexdigest()[:16]


def _copied(value: Any) -> Any:
    """On the CPU, so that snapshots take none of the GPU's memory."""
    if is_tensor(value):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else copy.deepcopy(value)


def _tensors(value: Any) -> Iterator[Any]:
    if is_tensor(value):
        yield value
    elif isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from _tensors(value[key])
