"""Makes skrl's PPO agent with two small networks, and writes and reads its checkpoints."""

import math
import pickle
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import gymnasium
import torch
from skrl.agents.torch.ppo import PPO
from skrl.memories.torch import RandomMemory
from skrl.models.torch import DeterministicMixin, GaussianMixin, Model, MultiCategoricalMixin
from skrl.resources.preprocessors.torch import RunningStandardScaler

from dex_isaac_mcp.config import task_names
from dex_isaac_mcp.errors import BadArgumentError, BadFileError
from dex_isaac_mcp.models.mirror import Mirror
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.tasks.config import AgentConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.robot_env import RobotEnv
from dex_isaac_mcp.tasks.symmetry import Symmetry, find_symmetry
from dex_isaac_mcp.train.external.manifest import RECIPE_KEY
from dex_isaac_mcp.train.host.runs.integrity import require_intact
from dex_isaac_mcp.train.isaac_package.checkpoints import from_isaac_lab, is_of_isaac_lab
from dex_isaac_mcp.train.ppo.recipe import FORMAT_VERSION, Recipe
from dex_isaac_mcp.train.ppo.symmetry import keep_network_symmetric, keep_normaliser_symmetric, keep_symmetric

# The defaults that a checkpoint of version 1 was trained under, where they are others now.
_DEFAULTS_OF_VERSION_1 = {
    task_names.CUBE_REORIENT: [
        *("env.control_hz=15", "env.target_speed=1", "agent.activation=tanh", "agent.initial_std=0.6"),
        *("agent.learning_rate=5e-4", "agent.rollouts=32", "agent.learning_epochs=5", "agent.kl_threshold=0.03"),
        *("agent.discount_factor=0.97", "agent.gae_lambda=0.95"),
    ]
}
_NOT_SKRL_SETTINGS = ("hidden", "activation", "symmetry", "initial_std", "checkpoint_every")
_ACTIVATIONS = {"tanh": torch.nn.Tanh, "elu": torch.nn.ELU, "silu": torch.nn.SiLU}
_SYMMETRY_TOLERANCE = 1e-3


def _make_network(inputs: int, config: AgentConfig, outputs: int, last_gain: float) -> Any:
    layers = [torch.nn.Linear(*sizes) for sizes in pairwise((inputs, *config.hidden, outputs))]
    for layer in layers:
        torch.nn.init.orthogonal_(layer.weight, last_gain if layer is layers[-1] else math.sqrt(2))
        torch.nn.init.zeros_(layer.bias)
    hidden_modules = [module for layer in layers[:-1] for module in (layer, _ACTIVATIONS[config.activation]())]
    return torch.nn.Sequential(*hidden_modules, layers[-1])


class _ContinuousPolicy(GaussianMixin, Model):
    def __init__(self, config: AgentConfig, **spaces: Any) -> None:
        Model.__init__(self, **spaces)
        GaussianMixin.__init__(self)
        self.net = _make_network(self.num_observations, config, self.num_actions, 0.01)
        self.log_std = torch.nn.Parameter(torch.full((self.num_actions,), math.log(config.initial_std)))

    def compute(self, inputs: dict[str, Any], role: str = "") -> tuple[Any, dict[str, Any]]:
        return self.net(inputs["observations"]), {"log_std": self.log_std}

    def most_likely_action(self, observations: Any) -> Any:
        return self.net(observations)


class _DiscretePolicy(MultiCategoricalMixin, Model):
    def __init__(self, config: AgentConfig, **spaces: Any) -> None:
        Model.__init__(self, **spaces)
        MultiCategoricalMixin.__init__(self)
        self.net = _make_network(self.num_observations, config, self.num_actions, 0.01)

    def compute(self, inputs: dict[str, Any], role: str = "") -> tuple[Any, dict[str, Any]]:
        return self.net(inputs["observations"]), {}

    def most_likely_action(self, observations: Any) -> Any:
        choices = self.net(observations).split(self.action_space.nvec.tolist(), dim=-1)
        return torch.stack([logits.argmax(dim=-1) for logits in choices], dim=-1)


class _Critic(DeterministicMixin, Model):
    def __init__(self, config: AgentConfig, **spaces: Any) -> None:
        Model.__init__(self, **spaces)
        DeterministicMixin.__init__(self)
        self.net = _make_network(self.num_states or self.num_observations, config, 1, 1.0)

    def compute(self, inputs: dict[str, Any], role: str = "") -> tuple[Any, dict[str, Any]]:
        return self.net(inputs["states" if self.num_states else "observations"]), {}


def make_agent(config: AgentConfig, env: Any, num_envs: int, device: str, log_dir: Path | None = None) -> Any:
    """Make a PPO agent for a `TaskEnv`, or for envs like a single one. It logs to `log_dir`, if there is one."""
    torch.set_num_threads(1)  # Acting gains nothing from more.
    task = _task_of(env)
    spaces = {
        "observation_space": task.single_observation_space if task else env.observation_space,
        "state_space": task.privileged_space if task else None,
        "action_space": task.single_action_space if task else env.action_space,
        "device": device,
    }
    policy = _ContinuousPolicy if isinstance(spaces["action_space"], gymnasium.spaces.Box) else _DiscretePolicy
    settings = {name: value for name, value in asdict(config).items() if name not in _NOT_SKRL_SETTINGS}
    for name, size in (("observation", spaces["observation_space"]), ("state", spaces["state_space"]), ("value", 1)):
        if size:
            settings[f"{name}_preprocessor"] = RunningStandardScaler
            settings[f"{name}_preprocessor_kwargs"] = {"size": size, "device": device}
    experiment: dict[str, Any] = {"write_interval": 0, "checkpoint_interval": 0}
    if log_dir:
        experiment |= {"write_interval": config.rollouts, "directory": log_dir.parent, "experiment_name": log_dir.name}
    agent = PPO(
        models={"policy": policy(config, **spaces), "value": _Critic(config, **spaces)},
        memory=RandomMemory(memory_size=config.rollouts, num_envs=num_envs, device=device),
        cfg={**settings, "value_clip": 0.0, "time_limit_bootstrap": True, "experiment": experiment},
        **spaces,
    )
    agent.init()
    agent.optimizer.param_groups[0]["fused"] = True  # One call for all the weights, in place of ten for each.
    if task and log_dir and (symmetry := find_symmetry(task)[0]):
        _keep_symmetric(agent, symmetry)
    if policy is _DiscretePolicy:  # skrl logs the standard deviation of any policy, which for discrete actions is NaN.
        track = agent.track_data
        agent.track_data = lambda tag, value: tag == "Policy / Standard deviation" or track(tag, value)
    return agent


def _task_of(env: Any) -> TaskEnv | None:
    return env if isinstance(env, TaskEnv) else env.task if isinstance(env, RobotEnv) else None


def require_same_activation(config: AgentConfig, recipe: Recipe) -> None:
    """Refuse loaded weights that fit in their sizes, but would be another policy here."""
    if recipe.activation != config.activation:
        message = f"the checkpoint's networks use {recipe.activation}, and this run's would use {config.activation}"
        raise BadArgumentError(message, f"Add the override agent.activation={recipe.activation}.")


def require_same_kind(agent: Any, config: AgentConfig, env: Any, recipe: Recipe) -> None:
    """Refuse those too, and loaded weights that could not learn here."""
    require_same_activation(config, recipe)
    task = _task_of(env)
    if task and (symmetry := find_symmetry(task)[0]):
        seen = task.observations[0]
        mirrored = likeliest_action(agent, symmetry.observations.image(seen).astype(seen.dtype))
        if abs(mirrored - symmetry.actions.image(likeliest_action(agent, seen))).max() > _SYMMETRY_TOLERANCE:
            message = "the checkpoint's policy is not symmetric, and a symmetric training could not mend that"
            raise BadArgumentError(message, "Add the override agent.symmetry=false.")


def _keep_symmetric(agent: Any, symmetry: Symmetry) -> None:
    modules = agent.checkpoint_modules
    keep_network_symmetric(agent.policy.net, symmetry.observations, symmetry.actions)
    keep_symmetric(agent.policy.log_std, symmetry.actions._replace(signs=abs(symmetry.actions.signs)))
    keep_normaliser_symmetric(modules["observation_preprocessor"], symmetry.observations)
    if symmetry.privileged:
        keep_network_symmetric(agent.value.net, symmetry.privileged, Mirror.of_signs([1]))
        if "state_preprocessor" in modules:
            keep_normaliser_symmetric(modules["state_preprocessor"], symmetry.privileged)


def likeliest_action(agent: Any, observation: Array) -> Array:
    """Give the policy's action for one observation, with no exploration noise."""
    with torch.no_grad():
        scaled = agent.checkpoint_modules["observation_preprocessor"](
            torch.as_tensor(observation[None], device=agent.device)
        )
        action: Array = agent.policy.most_likely_action(scaled)[0].cpu().numpy()
    return action


def save_checkpoint(agent: Any, recipe: Recipe, path: Path) -> None:
    """Write a checkpoint in skrl's format, with one more key for the recipe. It appears whole or not at all."""
    path.parent.mkdir(exist_ok=True)
    modules = {name: module.state_dict() for name, module in agent.checkpoint_modules.items()}
    partial = path.with_name("partial.tmp")
    torch.save({**modules, RECIPE_KEY: asdict(recipe)}, partial)
    partial.replace(path)


def read_checkpoint(path: Path) -> tuple[Recipe, dict[str, Any]]:
    """Read a checkpoint as data only, and give its recipe and all that it holds. It may be of an exported task."""
    require_intact(path)  # The job may have been given a copy that was made while the file was written.
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        recipe = saved[RECIPE_KEY]
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, IndexError):
        hint = "Choose one that train_checkpoints lists for a run whose profile is `builtin` or `exported`."
        raise BadFileError(f"{path} holds no checkpoint of the built-in trainer", hint) from None
    if recipe["version"] > FORMAT_VERSION:
        raise BadFileError(f"{path} is from a later release", "Upgrade dex-isaac-mcp.")
    if is_of_isaac_lab(saved):
        saved = from_isaac_lab(saved, recipe.pop("critic_inputs"))
    if recipe["version"] == 1:
        recipe = {**recipe, "defaults": _DEFAULTS_OF_VERSION_1.get(recipe["task"], [])}
    return Recipe(**recipe), saved


def load_modules(agent: Any, saved: dict[str, Any], optimizer: bool) -> None:
    """Load a checkpoint's networks, and with `optimizer` its optimiser. The learning rate stays as configured."""
    for name, module in agent.checkpoint_modules.items():
        try:
            if name != "optimizer" or optimizer:
                module.load_state_dict(saved[name])
        except (RuntimeError, KeyError):
            hint = "Give the task, the robot and the agent.hidden that the checkpoint was trained with."
            message = (
                f"the checkpoint's networks, which were trained on {saved[RECIPE_KEY]['task']}, do not fit this task"
            )
            raise BadFileError(message, hint) from None
    for group in agent.optimizer.param_groups:
        group["lr"], group["fused"] = agent.cfg.learning_rate[0], True
