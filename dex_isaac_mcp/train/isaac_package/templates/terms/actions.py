"""Joint position actions with a moving average, a delay for each env, and joints that follow others."""

from typing import Any

import torch
from isaaclab.envs.mdp.actions.actions_cfg import JointPositionActionCfg
from isaaclab.envs.mdp.actions.joint_actions import JointPositionAction
from isaaclab.utils import configclass

from ..env import TaskEnv
from . import state


class FilteredJointPositionAction(JointPositionAction):
    """A joint's target is its default position, plus its scale times the moving average of its actions."""

    def __init__(self, cfg: Any, env: TaskEnv) -> None:
        super().__init__(cfg, env)
        self.filtered_actions = torch.zeros_like(self.raw_actions)
        self._processed_actions = self._offset.clone()
        self.target_ids = state.joint_ids(env, [*self._joint_names, *cfg.followers])
        self._leaders = [self._joint_names.index(leader) for leader, _ in cfg.followers.values()]
        self._ratios = state.tensor(env, [ratio for _, ratio in cfg.followers.values()])
        self._delay_steps = torch.zeros(self.num_envs, device=self.device)
        self._history = self.targets[None]  # The targets of the last physics steps, with the newest first.

    @property
    def targets(self) -> torch.Tensor:
        """The targets of the term's joints, and then those of their followers."""
        return torch.cat([self.processed_actions, self.processed_actions[:, self._leaders] * self._ratios], dim=1)

    def set_delay(self, env_ids: torch.Tensor, seconds: torch.Tensor) -> None:
        """Have the targets of these envs reach the drives this much later."""
        self._delay_steps[env_ids] = seconds / self._env.physics_dt
        missing = int(self._delay_steps.max()) + 2 - len(self._history)
        self._history = torch.cat([self._history, self._history[-1:].repeat(max(missing, 0), 1, 1)])

    def process_actions(self, actions: torch.Tensor) -> None:
        self._raw_actions[:] = actions
        self.filtered_actions += self.cfg.ema_alpha * (actions - self.filtered_actions)
        self._processed_actions[:] = self._next_targets()

    def apply_actions(self) -> None:
        targets = self.targets
        if len(self._history) > 1:
            self._history[:] = torch.cat([targets[None], self._history[:-1]])
            envs, steps = state.indices(self._env, None), self._delay_steps.long()
            targets = self._history[steps, envs].lerp(self._history[steps + 1, envs], self._delay_steps.frac()[:, None])
        self._asset.actuators.target_command.set_position_index(value=targets, joint_ids=self.target_ids)

    def reset(self, env_ids: torch.Tensor | slice | None = None) -> None:
        super().reset(env_ids)
        env_ids = state.indices(self._env, env_ids)
        self.filtered_actions[env_ids] = 0
        self._processed_actions[env_ids] = self._offset[env_ids]
        self._history[:, env_ids] = self.targets[env_ids]

    def _next_targets(self) -> torch.Tensor:
        return self._offset + self._scale * self.filtered_actions


@configclass
class FilteredJointPositionActionCfg(JointPositionActionCfg):
    """The config of `FilteredJointPositionAction`."""

    class_type: type = FilteredJointPositionAction
    ema_alpha: float = 1.0
    """The weight of the newest action in the moving average."""
    followers: dict[str, tuple[str, float]] = {}
    """For each joint whose target is a multiple of another's, that joint and the ratio."""


class IncrementalJointPositionAction(FilteredJointPositionAction):
    """A joint's target moves by scale * speed * its averaged action a second, and stays within `clip`."""

    def _next_targets(self) -> torch.Tensor:
        moved = self.processed_actions + self._scale * self.cfg.speed * self._env.step_dt * self.filtered_actions
        return moved.clamp(self._clip[..., 0], self._clip[..., 1])


@configclass
class IncrementalJointPositionActionCfg(FilteredJointPositionActionCfg):
    """The config of `IncrementalJointPositionAction`."""

    class_type: type = IncrementalJointPositionAction
    speed: float = 1.0
    """With the joints' ranges as `scale`, this is in ranges a second."""


def action_terms(env: TaskEnv) -> list[FilteredJointPositionAction]:
    """The env's action terms, in the order of the policy's outputs."""
    return [env.action_manager.get_term(name) for name in env.action_manager.active_terms]


def joint_targets(env: TaskEnv) -> torch.Tensor:
    """Every joint's position target before any delay, in the simulator's order."""
    robot = env.scene["robot"]
    targets = robot.data.default_joint_pos.torch.clone()
    for term in action_terms(env):
        targets[:, term.target_ids] = term.targets
    return targets
