"""The adapter for a task of ours that was exported to Isaac Lab. Its knobs keep the names of its overrides."""

import json
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.live.envs.base import Probe
from dex_isaac_mcp.live.envs.gymnasium import try_term
from dex_isaac_mcp.live.envs.isaac_lab import IsaacLab
from dex_isaac_mcp.live.knobs import NEVER, TAKES_EFFECT, Knob, attribute_knob, to_knob_value
from dex_isaac_mcp.tasks.added_rewards import AddedTerm
from dex_isaac_mcp.train.external.manifest import RECIPE_KEY, KnobPlaces, Manifest

_UNUSED = "never: nothing in the exported task reads it"
_VELOCITIES = ("vx", "vy", "yaw_rate")


class ExportedTask(IsaacLab):
    """Steers the env of a package that train_start exported."""

    def __init__(self, env: Any, manifest: Manifest) -> None:
        super().__init__(env)
        self._manifest = manifest
        self._values = {key: to_knob_value(knob.value) for key, knob in manifest.knobs.items()}
        self._numpy_refusal = cache(self._try_on_numpy)

    def knobs(self) -> Iterator[Knob]:
        for key, setting in self._manifest.knobs.items():
            if self._values[key] is not None:
                yield self._knob(key, setting)
        if self.terrain:
            yield self.terrain.knob()

    def probe(self, index: int) -> Probe:
        probe, env, manifest = super().probe(index), self.env, self._manifest
        probe.labels["action_limit"] = env.cfg.task.action_clip
        if errors := manifest.goal_errors:
            probe.labels["command_names"] = errors
            probe.signals["command_error"] = lambda: [float(env.metric(name)[index]) for name in errors]
        if manifest.feet:
            probe.labels.update(foot_names=manifest.feet, command_names=list(_VELOCITIES))
            probe.signals.update(
                foot_contact=lambda: manifest.numpy_view(env).robot.in_contact[index],
                height=lambda: manifest.numpy_view(env).robot.root_height[index],
                command=lambda: manifest.numpy_view(env).command[index],
                command_error=lambda: _velocity_error(manifest.numpy_view(env), index),
            )
        return probe

    def add_reward(self, term: AddedTerm) -> Knob:
        """The function may be written for a task's numpy arrays, as on the CPU, or for Isaac Lab's own env."""
        as_numpy = self._numpy_refusal(term, term.function)
        if not as_numpy:
            return self._add_tested_reward(term)
        try:
            return super().add_reward(term)
        except BadFileError as error:
            error.message = f"on a task's numpy arrays, {as_numpy}. On Isaac Lab's own env, {error.message}"
            raise

    def record_recipe_in(self, agent: Any) -> None:
        """Have an agent's checkpoints say how the task is made again, with its live changes. Ours can then run them."""
        agent.checkpoint_modules[RECIPE_KEY] = _Recipe(self._manifest, self._values)

    def _added_value(self, term: AddedTerm) -> Any:
        if self._numpy_refusal(term, term.function):
            return super()._added_value(term)
        values = term.value(self._manifest.numpy_view(self.env), np.zeros(self.num_envs))
        return torch.tensor(values, dtype=torch.float32, device=self.env.device)

    def _try_on_numpy(self, term: AddedTerm, function: object) -> str | None:
        """Say what goes wrong, if anything. A rollback may give a term another `function`, so each is tried."""
        try:
            try_term(term, self._manifest.numpy_view(self.env), self.num_envs, is_batched=True)
        except BadFileError as error:
            return error.message
        return None

    def _knob(self, key: str, setting: KnobPlaces) -> Knob:
        def put(value: Any) -> None:
            for path, factor in setting.places:
                owner = reduce(_part_of, path[:-1], self.env)
                attribute_knob(owner, path[-1], key, NEVER).put(value if factor == 1 else value * factor)
            self._values[key] = value

        when = TAKES_EFFECT[setting.read_at]
        if when != NEVER and not setting.places:
            when = _UNUSED
        return Knob(key, lambda: self._values[key], put, when, setting.low, setting.high, is_real=True)


class _Recipe:
    """skrl saves and loads this with the networks. What is loaded is ignored: the run's own task stands."""

    def __init__(self, manifest: Manifest, values: dict[str, Any]) -> None:
        self._manifest = manifest
        self._values = values
        self._at_launch = dict(values)

    def state_dict(self) -> dict[str, Any]:
        manifest = self._manifest
        live = [f"{key}={json.dumps(value)}" for key, value in self._values.items() if value != self._at_launch[key]]
        overrides = [*manifest.recipe["overrides"], *live, *manifest.observed_with]
        return {**manifest.recipe, "overrides": overrides, "critic_inputs": manifest.critic_inputs}

    def load_state_dict(self, _: Any) -> None:
        pass


def _part_of(owner: Any, key: str) -> Any:
    return owner[key] if isinstance(owner, dict) else getattr(owner, key)


def _velocity_error(view: Any, index: int) -> Sequence[float]:
    robot = view.robot
    return list(view.command[index] - np.append(robot.root_lin_vel_b[index, :2], robot.root_ang_vel_b[index, 2]))
