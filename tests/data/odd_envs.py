"""Envs that are hard to carry, and one that misbehaves on request. Name them as odd_envs:ID."""

import os
import signal
import subprocess
from copy import deepcopy
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

NESTED = spaces.Dict(
    [
        ("z", spaces.Box(np.array([-np.inf, 0, -1.0]), np.array([np.inf, np.inf, 1 / 3]), dtype=np.float64)),
        ("picture", spaces.Box(0, 255, (4, 5, 3), np.uint8)),
        ("pair", spaces.Tuple([spaces.Discrete(5, start=-2), spaces.Dict({"word": spaces.Text(6, charset="aé€ )")})])),
        ("switches", spaces.MultiBinary([2, 3])),
        ("dials", spaces.MultiDiscrete([[2, 3], [4, 5]], np.int16, start=[[-1, 0], [10, 20]])),
    ]
)


class Nested(gymnasium.Env):
    """It observes samples of its space, and its info has the last action and the reset's options."""

    def __init__(self, length=7):
        self.observation_space, self.action_space, self.length = deepcopy(NESTED), deepcopy(NESTED), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {"options": options}

    def step(self, action):
        self.steps += 1
        info = {"action": deepcopy(action), "count": np.int16(self.steps), 3: (b"\xff", None, -np.inf, np.bool_(True))}
        return (
            self.observation_space.sample(),
            np.float32(self.np_random.normal()),
            self.steps == self.length,
            False,
            info,
        )


class Counter(gymnasium.Env):
    """It observes how often it has been stepped. An action other than COUNT then does what its name says."""

    metadata: ClassVar = {"render_modes": ["ansi"], "render_fps": 1}
    observation_space, action_space = spaces.Discrete(10**6), spaces.Discrete(5)
    COUNT, RAISE, CRASH, HANG, NOT_FINITE = range(5)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return 0, {"pid": os.getpid(), "global_draw": np.random.random()}

    def step(self, action):
        self.count += 1
        if action == self.RAISE:
            raise ZeroDivisionError("as asked")
        if action == self.CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        if action == self.HANG:
            subprocess.run(["sleep", "600"], check=True)
        if action == self.NOT_FINITE:
            return self.count, np.nan, False, False, {"values": np.array([np.inf, np.nan]), "thing": object}
        return self.count, 1.0, False, False, {}

    def render(self):
        return f"{self.count} so far"


gymnasium.register("Nested-v0", Nested)
gymnasium.register("Counter-v0", Counter, disable_env_checker=True)
