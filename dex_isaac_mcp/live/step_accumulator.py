"""The rewards and the episode ends of the steps since they were last read. This is the whole of a step's arithmetic."""

from typing import Any

from dex_isaac_mcp.live.arrays import is_tensor, stacked
from dex_isaac_mcp.media.drawable import Array

_FIRST_ROWS = 32


class StepAccumulator:
    """A row of rewards is the running sum, which costs what a copy would, and saves summing later."""

    def __init__(self) -> None:
        self.steps = 0
        self._sums: list[Any] = []
        self._dones: list[Any] = []

    @staticmethod
    def for_step(*outcome: Any) -> "StepAccumulator":
        return _TensorTally() if all(map(is_tensor, outcome)) else StepAccumulator()

    def add(self, rewards: Any, terminated: Any, truncated: Any) -> None:
        self._sums.append(self._sums[-1] + rewards if self.steps else rewards + 0.0)
        self._dones.append(terminated | truncated)
        self.steps += 1

    def latest_dones(self) -> Any:
        return self._dones[self.steps - 1] if self.steps else False

    def read(self) -> tuple[Array, Array]:
        """Both as step by env. They hold until the next step."""
        rows, steps = (self._sums, self._dones), self.steps
        self._sums, self._dones, self.steps = [], [], 0
        return stacked(rows[0]).reshape(steps, -1), stacked(rows[1]).reshape(steps, -1)


class _TensorTally(StepAccumulator):
    """The rows are made once: making and freeing a tensor takes longer than filling it."""

    def __init__(self) -> None:
        import torch

        super().__init__()
        self._torch, self._tables = torch, tuple[Any, ...]()

    def add(self, rewards: Any, terminated: Any, truncated: Any) -> None:
        if (step := self.steps) == len(self._sums):
            self._grow(rewards, terminated)
        if rewards.requires_grad:
            rewards = rewards.detach()
        if step:
            self._torch.add(self._sums[step - 1], rewards, out=self._sums[step])
        else:
            self._sums[0].copy_(rewards)
        self._torch.logical_or(terminated, truncated, out=self._dones[step])
        self.steps = step + 1

    def read(self) -> tuple[Array, Array]:
        steps, self.steps = self.steps, 0
        sums, dones = (table[:steps].cpu().numpy().reshape(steps, -1) for table in self._tables)
        return sums, dones

    def _grow(self, rewards: Any, terminated: Any) -> None:
        """Outside inference mode, so that the rows can be written in either mode."""
        torch, rows = self._torch, max(2 * self.steps, _FIRST_ROWS)
        with torch.inference_mode(False):
            tables = (
                torch.zeros(
                    rows, *rewards.shape, dtype=torch.promote_types(rewards.dtype, torch.float32), device=rewards.device
                ),
                torch.zeros(rows, *terminated.shape, dtype=torch.bool, device=terminated.device),
            )
            for new, old in zip(tables, self._tables, strict=False):
                new[: self.steps] = old
            self._tables, self._sums, self._dones = tables, list(tables[0]), list(tables[1])
