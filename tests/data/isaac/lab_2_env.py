"""Stands in for an env of Isaac Lab 2.3.2, as far as its cameras and its pictures go."""

import gymnasium
import numpy as np


class Lengths(np.ndarray):
    def zero_(self):
        self[:] = 0


class Env(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    num_envs, step_dt, common_step_counter = 2, 0.01, 0

    def __init__(self, has_cameras, needs_cameras=False, render_mode=None, **entry_points):
        if needs_cameras and not has_cameras:
            raise RuntimeError("the task has a camera, and --enable_cameras was not given")
        self.sim, self.render_mode, self.extras = Renderer(has_cameras), render_mode, {}
        self.episode_length_buf = np.zeros(2).view(Lengths)

    def _reset_idx(self, indices):
        pass

    def step(self, action):
        return 0, np.ones(2), np.zeros(2, bool), np.ones(2, bool), {}

    def render(self):
        """Like an env with sensors of its own, it leaves the rendering to the step."""
        if not self.sim.has_cameras:
            raise RuntimeError("there is no picture without --enable_cameras")
        return np.full((48, 64, 3), 200 if self.sim.renders > 5 else 0, np.uint8)


class Renderer:
    def __init__(self, has_cameras):
        self.has_cameras, self.renders = has_cameras, 0

    def render(self):
        self.renders += 1
