"""The worker that exports a task, for task_export and for the jobs of a run on Isaac Lab."""

import io
import json
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dex_isaac_mcp.errors import DependencyMissingError
from dex_isaac_mcp.train.external.manifest import MANIFEST, KnobPlaces, Manifest
from dex_isaac_mcp.train.host.worker_requests import ExportedPackage, WritePackage
from dex_isaac_mcp.train.ppo.list_tasks import TRAINER_PACKAGES

if TYPE_CHECKING:
    from dex_isaac_mcp.tasks.config import TaskConfig
    from dex_isaac_mcp.tasks.env import TaskEnv
    from dex_isaac_mcp.train.isaac_package.package import Package

_CHECKPOINT = "checkpoints/agent_0.pt"


def write_package(request: WritePackage) -> ExportedPackage:
    """Try the task here, and then export it."""
    if not all(map(find_spec, ("gymnasium", "ruff", *(TRAINER_PACKAGES if request.checkpoint else ())))):
        raise DependencyMissingError.of("exporting a task", "train")
    from dex_isaac_mcp.tasks.checks import check_terms, robot_warnings
    from dex_isaac_mcp.train.isaac_package.package import PackageOptions, make_package
    from dex_isaac_mcp.train.ppo.check_task import describe_task, scene_of

    config, defaults, conditions = _configure(request)
    scene = scene_of(config, request.robot, request.robot_origin)
    assert scene
    env = check_terms(config, scene)
    converted, of_checkpoint = _converted_checkpoint(request, env) if request.checkpoint else (b"", [])
    checked = describe_task(env, [*of_checkpoint, *robot_warnings(env, is_on_batch=False)], ())
    checkpoint = _CHECKPOINT if converted else None
    options = PackageOptions(request.module, request.release, request.is_for_job, checkpoint, checked.warnings)
    package = make_package(env, _configure(request)[0], options)
    files = dict(package.files)
    if converted:
        files[_CHECKPOINT] = converted
    if request.is_for_job:
        files[MANIFEST] = json.dumps(asdict(_manifest(request, env, package, defaults)), indent=1).encode()
    metrics = [name for name in checked.metrics if name != "diverged"]
    return ExportedPackage(
        checked=replace(checked, metrics=metrics, choices=package.choices),
        module=request.module,
        task_id=package.task_id,
        play_id=package.play_id,
        files=files,
        checkpoint=checkpoint,
        terms=package.outcomes,
        differences=package.differences,
        settings=list(config.settings()),
        conditions=conditions,
    )


def _configure(request: WritePackage) -> tuple["TaskConfig", list[str], list[str]]:
    """Read the task. Gives its config, the checkpoint's defaults, and how a replay differs from the training."""
    from dex_isaac_mcp.tasks.catalogue import default_config

    default = default_config(request.task, Path(request.task_copy) if request.task_copy else None)
    if not request.checkpoint:
        return default.with_overrides(request.overrides), [], []
    from dex_isaac_mcp.train.ppo.agent import read_checkpoint
    from dex_isaac_mcp.train.ppo.conditions import ReplayConditions, starting_configs

    recipe, _ = read_checkpoint(Path(request.checkpoint))
    if not request.replay:
        _, config, defaults = starting_configs(default, recipe, request.overrides)
        return config, defaults, []
    launched = len(recipe.overrides) if request.replay.launched is None else request.replay.launched
    default = default.with_overrides(recipe.defaults)
    conditions = ReplayConditions(recipe, default, launched, request.replay.without, request.overrides)
    return conditions.config(), recipe.defaults, list(conditions.warnings())


def _converted_checkpoint(request: WritePackage, env: "TaskEnv") -> tuple[bytes, list[str]]:
    """Also gives warnings. An agent here loads it first, which refuses a misfit and sets the learning rate."""
    import torch

    from dex_isaac_mcp.train.isaac_package.checkpoints import for_isaac_lab
    from dex_isaac_mcp.train.ppo.agent import load_modules, make_agent, read_checkpoint, require_same_activation
    from dex_isaac_mcp.train.ppo.conditions import origin_warnings

    recipe, saved = read_checkpoint(Path(str(request.checkpoint)))
    agent = make_agent(env.config.agent, env, 1, "cpu")
    load_modules(agent, saved, optimizer=not request.fine_tune)
    require_same_activation(env.config.agent, recipe)
    modules = {name: module.state_dict() for name, module in agent.checkpoint_modules.items()}
    content = io.BytesIO()
    torch.save(for_isaac_lab(modules, env.config.agent, request.release), content)
    return content.getvalue(), origin_warnings(recipe, env.config.task, request.robot)


def _manifest(request: WritePackage, env: "TaskEnv", package: "Package", defaults: list[str]) -> Manifest:
    from dex_isaac_mcp.train.ppo.conditions import observation_settings
    from dex_isaac_mcp.train.ppo.recipe import Recipe

    config, legs = env.config, env.scene.legs
    knobs = {}
    for key, setting in config.settings().items():
        if setting.read_at:
            places: Any = package.links.get(key, [])
            knobs[key] = KnobPlaces(setting.value, setting.read_at, setting.low, setting.high, places)
    recipe = Recipe(
        config.task, list(request.overrides), json.dumps(request.robot), 0, defaults, config.agent.activation
    )
    manifest = Manifest(
        module=request.module,
        recipe=asdict(recipe),
        observed_with=observation_settings(config),
        critic_inputs=env.privileged.shape[1] if env.privileged_space else None,
        knobs=knobs,
        goal_errors=list(config.goal_errors),
    )
    if not legs:
        return manifest
    return replace(manifest, feet=list(env.scene.contact_links), feet_forward=legs.rest_positions[:, 0].tolist())
