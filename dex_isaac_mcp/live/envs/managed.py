"""The base of the adapters for Isaac Lab and mjlab, which share batched tensors, term managers and a scene."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.live.arrays import to_numpy
from dex_isaac_mcp.live.envs.base import EnvAdapter, Ground, Probe
from dex_isaac_mcp.live.envs.term_knobs import manager_terms, term_knobs
from dex_isaac_mcp.live.envs.terrain import Terrain
from dex_isaac_mcp.live.knobs import NEXT_STEP, Knob, attribute_knob
from dex_isaac_mcp.tasks.added_rewards import AddedTerm, describe_error

_VELOCITIES = ("lin_vel_x", "lin_vel_y", "ang_vel_z")


class ManagerBasedAdapter(EnvAdapter):
    """Reads knobs, signals and rewards from an env's managers. Isaac Lab's direct envs have at most an event manager.

    Args:
        robots: The scene's articulations. The one named `robot` is diagnosed, or else the one with the most joints.
    """

    def __init__(self, env: Any, robots: Mapping[str, Any]) -> None:
        super().__init__(env, env.num_envs, float(env.step_dt))
        self._is_inference = False
        self._added: dict[str, AddedTerm] = {}
        self._zeros = torch.zeros(env.num_envs, device=env.device)
        self.robot = robots.get("robot") or max(robots.values(), key=lambda robot: len(robot.joint_names), default=None)
        self.terrain = Terrain.of(env)
        if not self.terrain:
            self.absent["terrains"] = "The env has no generated terrain."
        if not self.robot:
            self.absent["joints"] = "The scene has no articulation."
        if not hasattr(env, "reward_manager"):
            self.absent["reward terms"] = "A direct env gives only the sum of its rewards."

    def knobs(self) -> Iterator[Knob]:
        yield from term_knobs(self.env)
        if self.terrain:
            yield self.terrain.knob()

    def ground(self) -> Ground:
        return self.terrain.ground() if self.terrain else super().ground()

    def longest_episode(self) -> int:
        return int(self.env.max_episode_length)

    def begin(self) -> None:
        self._is_inference = torch.is_inference_mode_enabled()

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Use the inference mode of the trainer's steps: a tensor can be changed in place only in its own mode."""
        with torch.inference_mode(self._is_inference), torch.no_grad():
            yield

    def probe(self, index: int) -> Probe:
        probe = Probe({}, {})
        if manager := getattr(self.env, "reward_manager", None):
            probe.labels["reward_names"] = names = list(manager.active_terms)
            seconds = self.env.step_dt if getattr(manager, "_scale_by_dt", True) else 1
            probe.signals["reward_terms"] = lambda: to_numpy(manager._step_reward.mean(dim=0))[: len(names)] * seconds
        robot = self.robot
        if not robot:
            return probe
        data = robot.data
        action_joints = [(term, _joints_of(term)) for term in manager_terms(self.env, "action_manager").values()]
        probe.labels["joint_names"] = joints = list(robot.joint_names)
        if action_joints and all(len(names) == term.action_dim for term, names in action_joints):
            probe.labels["action_names"] = [name for _, names in action_joints for name in names]
        probe.signals.update({name: self.signal(data, name, index) for name in ("joint_pos", "joint_vel")})
        targeted = {name for term, names in action_joints if "JointPosition" in type(term).__name__ for name in names}
        if targeted:
            probe.labels["has_target"] = [name in targeted for name in joints]
            probe.signals["joint_target"] = self.signal(data, "joint_pos_target", index)
        if not robot.is_fixed_base:
            down = self.signal(data, "projected_gravity_b", index)
            position = self.signal(data, "root_link_pos_w", index)
            probe.signals["tilt"] = lambda: np.arccos(np.clip(-down()[2], -1, 1))
            probe.signals["base_xy"] = lambda: position()[:2]
            if not self.terrain:
                probe.signals["height"] = lambda: position()[2]
        self._probe_commands(probe, index)
        return probe

    @staticmethod
    def signal(data: Any, name: str, index: int) -> Any:
        """A function that reads one env's row of an attribute. It looks that up each time, as it is computed lazily."""
        return lambda: to_numpy(getattr(data, name), index)

    def _probe_commands(self, probe: Probe, index: int) -> None:
        """Add each velocity command with its error, and the errors that a pose command keeps in its metrics."""
        readers: dict[str, Any] = {}
        for name, term in manager_terms(self.env, "command_manager").items():
            if all(hasattr(getattr(term.cfg, "ranges", None), axis) for axis in _VELOCITIES):
                readers |= {
                    f"{name}.{axis}": partial(self._command_and_error, term, i, index)
                    for i, axis in enumerate(_VELOCITIES)
                }
            for key in {"position_error", "orientation_error"}.intersection(term.metrics):
                readers[f"{name}.{key}"] = lambda term=term, key=key: (0.0, float(term.metrics[key][index]))
        if readers:
            probe.labels["command_names"] = list(readers)
            probe.signals["command"] = lambda: [read()[0] for read in readers.values()]
            probe.signals["command_error"] = lambda: [read()[1] for read in readers.values()]

    def _command_and_error(self, term: Any, axis: int, index: int) -> tuple[float, float]:
        asked = to_numpy(term.command, index)[axis]
        data = (getattr(term, "robot", None) or self.env.scene["robot"]).data
        velocities = data.root_link_ang_vel_b if axis == 2 else data.root_link_lin_vel_b
        return asked, to_numpy(velocities, index)[axis] - asked

    def add_reward(self, term: AddedTerm) -> Knob:
        try:
            values = term.function(self.env)
        except (Exception, SystemExit) as error:
            raise term.refusal(f"raised {describe_error(error, inspect.getfile(term.function))}") from None
        if not torch.is_tensor(values) or values.shape != self._zeros.shape or values.device != self._zeros.device:
            found = (
                f"the shape {tuple(values.shape)} on {values.device}"
                if torch.is_tensor(values)
                else type(values).__name__
            )
            raise term.refusal(f"gave {found}, not a tensor of the shape ({self.num_envs},) on {self._zeros.device}")
        if not torch.isfinite(values).all():
            raise term.refusal("gave NaN or infinity")
        return self._add_tested_reward(term)

    def _add_tested_reward(self, term: AddedTerm) -> Knob:
        is_new = term.name not in self._added
        self._added[term.name] = term
        manager = getattr(self.env, "reward_manager", None)
        if not manager:
            return attribute_knob(term, "weight", f"reward.{term.name}.weight", NEXT_STEP)
        if is_new:
            self._add_to_manager(manager, term.name)
        return attribute_knob(manager.get_term_cfg(term.name), "weight", f"reward.{term.name}.weight", NEXT_STEP)

    def with_added_rewards(self, result: Any) -> Any:
        """Add the terms for a direct env. The step has already reset the envs that ended, so those get nothing."""
        if hasattr(self.env, "reward_manager"):
            return result
        observations, rewards, terminated, truncated, extras = result
        for name, term in self._added.items():
            if term.weight:
                part = torch.where(terminated | truncated, 0.0, term.weight * term.value(self.env, self._zeros))
                rewards = rewards + part
                extras.setdefault("log", {})[f"Step_Reward/{name}"] = part.mean()
        return observations, rewards, terminated, truncated, extras

    def _added_value(self, term: AddedTerm) -> Any:
        return term.value(self.env, self._zeros)

    def _add_to_manager(self, manager: Any, name: str) -> None:
        """Add a term to a reward manager by growing its private buffers, because no manager has a method for this.

        Isaac Lab 3 keeps the episode's sums in one tensor, and the others keep them in a dict.
        """
        config_class = inspect.getmodule(type(manager)).RewardTermCfg  # type: ignore[union-attr]
        config = config_class(func=lambda _: self._added_value(self._added[name]), weight=0.0)
        names = [*manager._term_names, name]
        column = self._zeros[:, None]
        grown = {"_step_reward": torch.cat([manager._step_reward, column], dim=1)}
        sums = {**manager._episode_sums, name: self._zeros.clone()}
        if hasattr(manager, "_episode_sum_buf"):
            grown["_episode_sum_buf"] = table = torch.cat([manager._episode_sum_buf, column], dim=1)
            sums = {term_name: table[:, position] for position, term_name in enumerate(names)}
        vars(manager).update(grown, _episode_sums=sums, _term_names=names, _term_cfgs=[*manager._term_cfgs, config])


def _joints_of(term: Any) -> list[str]:
    return list(getattr(term, "_joint_names", None) or getattr(term, "_target_names", ()))
