"""Holds the rewards and episode ends of the steps that have not been read yet. This is all the arithmetic in a step."""

from typing import Any

from dex_isaac_mcp.live.arrays import is_tensor, stack_to_numpy
from dex_isaac_mcp.models.transforms import Array

_FIRST_ROWS = 32


class StepAccumulator:
    """Keeps a row for each step, without reading it.

    A row of rewards holds the sums so far. That costs no more than a copy would, and saves summing them later.
    """

    def __init__(self) -> None:
        self.steps = 0
        self._sums: list[Any] = []
        self._dones: list[Any] = []

    @staticmethod
    def for_step(*outcome: Any) -> "StepAccumulator":
        """Make the accumulator that suits the types of a step's rewards and flags."""
        return _TensorAccumulator() if all(map(is_tensor, outcome)) else StepAccumulator()

    def add(self, rewards: Any, terminated: Any, truncated: Any) -> None:
        self._sums.append(self._sums[-1] + rewards if self.steps else rewards + 0.0)
        self._dones.append(terminated | truncated)
        self.steps += 1

    def latest_dones(self) -> Any:
        """Which envs ended an episode in the latest unread step."""
        return self._dones[self.steps - 1] if self.steps else False

    def read(self) -> tuple[Array, Array]:
        """Return the sums and the episode ends as (steps, envs), and start again. They hold until the next step."""
        sums, self._sums = self._sums, []
        dones, self._dones = self._dones, []
        steps, self.steps = self.steps, 0
        return stack_to_numpy(sums).reshape(steps, -1), stack_to_numpy(dones).reshape(steps, -1)


class _TensorAccumulator(StepAccumulator):
    """For torch tensors. It reuses its rows, because making and freeing a tensor takes longer than filling it."""

    def __init__(self) -> None:
        import torch

        super().__init__()
        self._torch = torch
        self._tables: tuple[Any, ...] = ()

    def add(self, rewards: Any, terminated: Any, truncated: Any) -> None:
        step = self.steps
        if step == len(self._sums):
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
        """Double the tables. They are made outside inference mode, so that they can be written in either mode."""
        torch = self._torch
        rows = max(2 * self.steps, _FIRST_ROWS)
        sum_type = torch.promote_types(rewards.dtype, torch.float32)
        with torch.inference_mode(False):
            tables = (
                torch.zeros(rows, *rewards.shape, dtype=sum_type, device=rewards.device),
                torch.zeros(rows, *terminated.shape, dtype=torch.bool, device=terminated.device),
            )
            for new, old in zip(tables, self._tables, strict=False):
                new[: self.steps] = old
            self._tables = tables
            self._sums, self._dones = list(tables[0]), list(tables[1])
