"""A Gymnasium env whose reward has a closed form, and a loop that steps it. Usage: FOLDER [JSON of wrap's keywords]."""

import json
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

import dex_isaac_mcp


class Dial(gymnasium.Env):
    """The reward is `gain` plus noise. An episode has `length` steps."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, length=5, noise=0.1):
        self.gain, self.decoy, self.length, self.noise, self.root = 1.0, 0.0, length, noise, 1.0
        self.start_range, self.copied, self.dt = (-0.5, 0.5), 2.0, 0.02
        self.weights = {"a": 1.0, "smoothness": 0.0}
        self._twice = 2 * self.copied

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([self.np_random.uniform(*self.start_range)]), {}

    def step(self, action):
        self.steps += 1
        if self.root == 0:
            raise ZeroDivisionError("root is 0")
        with np.errstate(invalid="ignore"):
            reward = self.gain * self.weights["a"] * np.sqrt(self.root) + self.np_random.normal(0, self.noise)
        return np.zeros(1, "f4"), reward, False, self.steps >= self.length, {"decoy": self.decoy}

    def render(self):
        return np.full((30, 40, 3), (200, 0, 10 * self.steps % 256), np.uint8)


if __name__ == "__main__":
    folder, keywords = Path(sys.argv[1]), json.loads(sys.argv[2])
    env = dex_isaac_mcp.wrap(Dial(), folder, **{"service_every_steps": 10, **keywords})

    def shift(by, times=1):
        """Adds to the decoy."""
        env.decoy += sum(by for _ in range(times))
        return env.decoy

    env.register_command("shift", shift)
    env.reset(seed=0)
    for step in range(10**9):
        if env.step(np.float32([0.5 * (-1) ** step]))[3]:
            env.reset()
            time.sleep(0.004)
        while (folder / "hang").exists():
            time.sleep(0.01)
        if (folder / "raise").exists():
            raise RuntimeError("as asked")
        if (folder / "end").exists():
            break
