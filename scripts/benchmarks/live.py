"""What `wrap` adds to a step."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import torch

import dex_isaac_mcp
from benchmarks.batch_env import KEYS, BatchEnv, wrapped
from benchmarks.timing import Row, in_turns

_ROLLOUT = 24


class Logging(gymnasium.Env[Any, Any]):
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    names = tuple(f"term_{key}" for key in range(KEYS))

    def step(self, action: Any) -> Any:
        return 0, 1.0, False, False, dict.fromkeys(self.names, 0.5)


def measure(folder: Path) -> Iterator[Row]:
    """The time has in it the work between rollouts and the thread that writes, both shared out over the steps."""
    torch.set_num_threads(1)
    yield _row(f"a Gymnasium env that logs {KEYS} floats", Logging(), dex_isaac_mcp.wrap(Logging(), folder))
    for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
        for count in (64, 4096):
            what = f"{count} envs on {device} that log {KEYS} tensors, {_ROLLOUT} steps a rollout"
            yield _row(what, BatchEnv(count, device), wrapped(BatchEnv(count, device), folder, _ROLLOUT))


def _row(what: str, plain: Any, ours: Any) -> Row:
    with_ours, without, _ = in_turns(partial(ours.step, None), partial(plain.step, None), 2400)
    ours.close()
    return f"`wrap`: {what}", f"{without * 1e6:.0f} µs unwrapped", f"{(with_ours - without) * 1e6:.0f} µs more", "50 µs"
