"""What the envs of Isaac Lab and mjlab share: tensors by env, managers of terms, and a scene with a robot."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.live.arrays import to_numpy
from dex_isaac_mcp.live.envs.base import EnvAdapter, Ground, Probe
from dex_isaac_mcp.live.envs.term_knobs import term_knobs
from dex_isaac_mcp.live.envs.terrain import Terrain
from dex_isaac_mcp.live.knobs import NEXT_STEP, Knob, attribute_knob
from dex_isaac_mcp.tasks.added_rewards import AddedTerm, described

_VELOCITIES = ("lin_vel_x", "lin_vel_y", "ang_vel_z")


class Managed(EnvAdapter):
    """A direct env of Isaac Lab has the scene, and at most an event manager."""

    def __init__(self, env: Any, robots: Mapping[str, Any]) -> None:
        super().__init__(env, env.num_envs, float(env.step_dt))
        self._is_inference = False
        self._added: dict[str, AddedTerm] = {}
        self._nothing = torch.zeros(env.num_envs, device=env.device)
        self.robot = robots.get("robot") or max(robots.values(), key=lambda each: len(each.joint_names), default=None)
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
        """A tensor can be changed in place only in the mode that it was made in, and the trainer chose that."""
        with torch.inference_mode(self._is_inference), torch.no_grad():
            yield

    def probe(self, index: int) -> Probe:
        probe = Probe({}, {})
        if manager := getattr(self.env, "reward_manager", None):
            probe.labels["reward_names"] = names = list(manager.active_terms)
            seconds = self.env.step_dt if getattr(manager, "_scale_by_dt", True) else 1
            probe.signals["reward_terms"] = lambda: to_numpy(manager._step_reward.mean(dim=0))[: len(names)] * seconds
        if not (robot := self.robot):
            return probe
        data, terms = robot.data, getattr(getattr(self.env, "action_manager", None), "_terms", {}).values()
        acted = [(term, _joints_of(term)) for term in terms]
        probe.labels["joint_names"] = joints = list(robot.joint_names)
        if acted and all(len(names) == term.action_dim for term, names in acted):
            probe.labels["action_names"] = [name for _, names in acted for name in names]
        probe.signals.update({name: self.row(data, name, index) for name in ("joint_pos", "joint_vel")})
        if aimed := {name for term, names in acted if "JointPosition" in type(term).__name__ for name in names}:
            probe.labels["has_target"] = [name in aimed for name in joints]
            probe.signals["joint_target"] = self.row(data, "joint_pos_target", index)
        if not robot.is_fixed_base:
            down, place = self.row(data, "projected_gravity_b", index), self.row(data, "root_link_pos_w", index)
            probe.signals["tilt"] = lambda: np.arccos(np.clip(-down()[2], -1, 1))
            probe.signals["base_xy"] = lambda: place()[:2]
            if not self.terrain:
                probe.signals["height"] = lambda: place()[2]
        self._probe_commands(probe, index)
        return probe

    @staticmethod
    def row(data: Any, name: str, index: int) -> Any:
        """Each reading asks anew, since the data is worked out when it is asked for."""
        return lambda: to_numpy(getattr(data, name), index)

    def _probe_commands(self, probe: Probe, index: int) -> None:
        """A velocity command beside the base's velocity, and the errors that a pose command keeps."""
        pairs: dict[str, Any] = {}
        for name, term in getattr(getattr(self.env, "command_manager", None), "_terms", {}).items():
            if all(hasattr(getattr(term.cfg, "ranges", None), axis) for axis in _VELOCITIES):
                pairs |= {
                    f"{name}.{axis}": partial(self._velocity, term, i, index) for i, axis in enumerate(_VELOCITIES)
                }
            for key in {"position_error", "orientation_error"}.intersection(term.metrics):
                pairs[f"{name}.{key}"] = lambda term=term, key=key: (0.0, float(term.metrics[key][index]))
        if pairs:
            probe.labels["command_names"] = list(pairs)
            probe.signals["command"] = lambda: [read()[0] for read in pairs.values()]
            probe.signals["command_error"] = lambda: [read()[1] for read in pairs.values()]

    def _velocity(self, term: Any, axis: int, index: int) -> tuple[float, float]:
        asked = to_numpy(term.command, index)[axis]
        data = (getattr(term, "robot", None) or self.env.scene["robot"]).data
        return asked, to_numpy(data.root_link_ang_vel_b if axis == 2 else data.root_link_lin_vel_b, index)[axis] - asked

    def add_reward(self, term: AddedTerm) -> Knob:
        try:
            tried = term.function(self.env)
        except (Exception, SystemExit) as error:
            raise term.refusal(f"raised {described(error, inspect.getfile(term.function))}") from None
        if not torch.is_tensor(tried) or tried.shape != self._nothing.shape or tried.device != self._nothing.device:
            found = (
                f"the shape {tuple(tried.shape)} on {tried.device}" if torch.is_tensor(tried) else type(tried).__name__
            )
            raise term.refusal(f"gave {found}, not a tensor of the shape ({self.num_envs},) on {self._nothing.device}")
        if not torch.isfinite(tried).all():
            raise term.refusal("gave NaN or infinity")
        is_new, self._added[term.name] = term.name not in self._added, term
        if not (manager := getattr(self.env, "reward_manager", None)):
            return attribute_knob(term, "weight", f"reward.{term.name}.weight", NEXT_STEP)
        if is_new:
            self._make_room(manager, term.name)
        return attribute_knob(manager.get_term_cfg(term.name), "weight", f"reward.{term.name}.weight", NEXT_STEP)

    def with_added_rewards(self, result: Any) -> Any:
        """The step has already reset the envs that ended, so those get none."""
        if hasattr(self.env, "reward_manager"):
            return result
        observations, rewards, terminated, truncated, extras = result
        for name, term in self._added.items():
            if term.weight:
                part = torch.where(terminated | truncated, 0.0, term.weight * term.value(self.env, self._nothing))
                rewards = rewards + part
                extras.setdefault("log", {})[f"Step_Reward/{name}"] = part.mean()
        return observations, rewards, terminated, truncated, extras

    def _make_room(self, manager: Any, name: str) -> None:
        """No manager has a call for this. Isaac Lab 3 keeps the episode's sums in one tensor, the others in a dict."""
        kind = inspect.getmodule(type(manager)).RewardTermCfg  # type: ignore[union-attr]
        config = kind(func=lambda env: self._added[name].value(env, self._nothing), weight=0.0)
        names, column = [*manager._term_names, name], self._nothing[:, None]
        grown = {"_step_reward": torch.cat([manager._step_reward, column], dim=1)}
        sums = {**manager._episode_sums, name: self._nothing.clone()}
        if hasattr(manager, "_episode_sum_buf"):
            grown["_episode_sum_buf"] = whole = torch.cat([manager._episode_sum_buf, column], dim=1)
            sums = {each: whole[:, place] for place, each in enumerate(names)}
        vars(manager).update(grown, _episode_sums=sums, _term_names=names, _term_cfgs=[*manager._term_cfgs, config])


def _joints_of(term: Any) -> list[str]:
    return list(getattr(term, "_joint_names", None) or getattr(term, "_target_names", ()))
