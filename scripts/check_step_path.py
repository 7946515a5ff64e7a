#!/usr/bin/env python3
"""Shows that a wrapped step never waits for the device. Prints JSON; it raises where one does.

On a GPU, CUDA itself is told to raise at any synchronisation. Elsewhere the tensors are torch's `meta` ones, which
have no values, so that `.item()`, `.cpu()`, `float()`, `if tensor` and `.nonzero()` all raise. `control` says that
an `.item()` of our own did.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from benchmarks.batch_env import BatchEnv, wrapped

STEPS = 500


class Log(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(function.__name__)
        return function(*args, **(kwargs or {}))


def main(device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        env = wrapped(BatchEnv(4096, device), Path(folder), STEPS + 1)
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        with Log() as log:
            rewards = [env.step(None)[1] for _ in range(STEPS)]
        try:
            control = rewards[0].sum().item() is None
        except RuntimeError:
            control = True
        env.close()
        if problems := [
            line for line in Path(folder, "live/events.jsonl").read_text().splitlines() if "problem" in line
        ]:
            raise SystemExit(problems[0])
    print(json.dumps({"device": device, "steps": STEPS, "operations": sorted(log.names), "control": control}))


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "meta")
