"""Real env servers for the tests, and a comparison that no dtype, sign or NaN gets past."""

import json
import os
import subprocess
from pathlib import Path

import httpx
import numpy as np
from support import BIN, DATA, require

from dex_isaac_mcp.gym import GymMCPClient

KEY = "s3cret"
NESTED, COUNTER = "odd_envs:Nested-v0", "odd_envs:Counter-v0"
SERVED = ("CartPole-v1", "Pendulum-v1", "Blackjack-v1", NESTED, COUNTER)


class Server:
    """Runs `dex-isaac env serve` on a free port. `first_line` is its first line of output: its URL, or an error."""

    def __init__(self, *flags, key=KEY, env=os.environ):
        command = [BIN / "dex-isaac", "env", "serve", "--port", "0", *flags, *(["--key", key] if key else [])]
        self.key = key
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, cwd=DATA, env=env)
        self.first_line = json.loads(self.process.stdout.readline())
        self.url = self.first_line.get("url")
        self.http = httpx.Client(base_url=self.url or "", headers={"Authorization": f"Bearer {key}"}, trust_env=False)

    def make(self, env_id, *more, kind=GymMCPClient, **kwargs):
        return kind(env_id, *more, mode="remote", **{"gym_server_url": self.url, "gym_server_key": self.key, **kwargs})

    @property
    def in_use(self):
        return self.http.get("/v1/envs").json()["in_use"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        with self.process:
            self.process.terminate()
            try:
                self.process.wait(30)
            finally:
                self.process.kill()


def bits(value):
    """Reduce a value to types and bytes, so that == compares it bit for bit."""
    if isinstance(value, dict):
        return dict, [(bits(key), bits(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [bits(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.shape, bits(list(value.flat))
    if isinstance(value, np.ndarray | np.generic | float):
        kind = np.generic if isinstance(value, np.generic) else type(value)
        return kind, np.asarray(value).dtype.str, np.shape(value), np.asarray(value).tobytes()
    return type(value), value


def history(env, steps, seed=7):
    """Step an env with seeded random actions, and return the bits of every result."""
    env.action_space.seed(seed)
    seen = [env.reset(seed=seed)]
    for _ in range(steps):
        seen.append(result := env.step(env.action_space.sample()))
        if np.ndim(result[2]) == 0 and (result[2] or result[3]):
            seen.append(env.reset())
    return bits(seen)


def published(half):
    """Return the Python that has gym-mcp-client (`half` is "client") or gym-mcp-server ("server")."""
    folder = os.environ.get("DEX_TEST_GYM_PAIR")
    require(folder, "the published pair: run .ci/install-gym-pair DIR, and set DEX_TEST_GYM_PAIR=DIR")
    return Path(folder, half, "bin", "python")
