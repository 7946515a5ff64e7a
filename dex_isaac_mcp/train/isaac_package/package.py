"""Puts a task's package together."""

import json
import re
import tempfile
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from dex_isaac_mcp.config.task_names import without_folder
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.mdp import events, observations, rewards
from dex_isaac_mcp.tasks.symmetry import find_symmetry
from dex_isaac_mcp.train.isaac_package.assets import Assets
from dex_isaac_mcp.train.isaac_package.env_config import EnvConfig
from dex_isaac_mcp.train.isaac_package.library import TEMPLATES, for_release
from dex_isaac_mcp.train.isaac_package.source import lay_out
from dex_isaac_mcp.train.tools.tasks import IsaacLabRelease

_TEXT_FILES = {
    "README.md": "README.md.txt",
    "pyproject.toml": "pyproject.toml.txt",
    "{module}/__init__.py": "register.py.txt",
    "{module}/env_cfg.py": "env_cfg.py.txt",
    "{module}/agents/skrl_ppo_cfg.yaml": "skrl_ppo_cfg.yaml.txt",
}


class Package(NamedTuple):
    """A task for Isaac Lab.

    Attributes:
        files: Their content, by their paths from the project's folder.
        task_id: The id that it registers.
        play_id: That of the task as a policy is scored on it.
        choices: What the task worked out from the robot.
        outcomes: For each term, what it has become.
        differences: A sentence for each way in which the task is not the same there.
        links: For each setting, where a live env has it, and the factor on it there.
    """

    files: dict[str, bytes]
    task_id: str
    play_id: str
    choices: list[str]
    outcomes: dict[str, str]
    differences: list[str]
    links: dict[str, list[tuple[tuple[str, ...], float]]]


class PackageOptions(NamedTuple):
    """How a task is to be exported.

    Attributes:
        module: The package's name.
        is_steered: Whether it gets all that steering needs, even where the task itself does not.
        checkpoint: The path in the project of a checkpoint that the caller will add, for the README to name.
        warnings: Those that the README is to keep.
    """

    module: str
    release: IsaacLabRelease
    is_steered: bool = False
    checkpoint: str | None = None
    warnings: Sequence[str] = ()


def make_package(env: TaskEnv, config: TaskConfig, options: PackageOptions) -> Package:
    """Make a package from an env of a task, and that task as it is when it is read afresh."""
    module, release, is_steered, checkpoint, warnings = options
    assets = Assets(env.scene, release)
    env_config = EnvConfig(env, config, assets, release, is_steered)
    words = [word.capitalize() for word in module.split("_") if word]
    task_id, play_id = "-".join([*words, "v0"]), "-".join([*words, "Play", "v0"])
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        folder = project / module
        for part in ("terms", "agents"):
            (folder / part).mkdir(parents=True)
        differences = [*_differences(env, env_config, release), *assets.write(folder)]
        values = {
            **env_config.template_values(),
            "module": module,
            "class_name": "".join(words) if words[0][0].isalpha() else "Task",
            "task_id": task_id,
            "play_id": play_id,
            "title": _as_docstring(f"{without_folder(config.task)} for {env.scene.robot.name}"),
            "choices": [_as_list_item(_as_docstring(choice)) for choice in _choices(env)],
            "differences": [_as_list_item(difference) for difference in differences],
            "warnings": [_as_list_item(warning) for warning in warnings],
            "outcomes": env_config.outcomes,
            "release": release,
            "config": config,
            "agent": {key: _as_yaml(value) for key, value in asdict(config.agent).items()},
            "log_std": _as_yaml(round(float(np.log(config.agent.initial_std)), 6)),
            "is_randomized": env.is_randomized,
            "has_critic_group": bool(env_config.groups["critic"]),
            "checkpoint": checkpoint,
        }
        for path, template in _TEXT_FILES.items():
            (project / path.format(module=module)).write_text(_filled(template, values), "utf-8")
        _write_terms(folder, env_config.modules, release)
        lay_out(project)
        files = {str(path.relative_to(project)): path.read_bytes() for path in project.rglob("*") if path.is_file()}
    return Package(
        dict(sorted(files.items())),
        task_id,
        play_id,
        _choices(env),
        env_config.outcomes,
        differences,
        env_config.links(),
    )


def _write_terms(folder: Path, modules: dict[str, str], release: IsaacLabRelease) -> None:
    names = sorted(modules)
    index = (TEMPLATES / "terms" / "__init__.py").read_text("utf-8")
    index += f"\nfrom . import {', '.join(names)}\n\n__all__ = {names!r}\n" if names else ""
    sources = {
        "env": (TEMPLATES / "env.py").read_text("utf-8"),
        "agents/__init__": '"""The config of the agent that learns the task."""\n',
        "terms/__init__": index,
    }
    for name, text in modules.items():
        sources[f"terms/{name}"] = text if name == "own" else for_release(text, release)
    for name, text in sources.items():
        (folder / f"{name}.py").write_text(text, "utf-8")


def _filled(template: str, values: dict[str, Any]) -> str:
    text = (TEMPLATES / template).read_text("utf-8")
    options: dict[str, Any] = {"trim_blocks": True, "keep_trailing_newline": True, "undefined": jinja2.StrictUndefined}
    return str(jinja2.Template(text, **options).render(values))


def _choices(env: TaskEnv) -> list[str]:
    """What the task worked out from the robot, less what holds only for the built-in trainer."""
    return [re.sub(r" They stand on .* in training\.", "", choice) for choice in env.scene.choices]


def _differences(env: TaskEnv, env_config: EnvConfig, release: IsaacLabRelease) -> list[str]:
    config = env.config
    physics = "Newton's, which has no joint velocity limits" if release == "3.0" else "PhysX's"
    differences = [
        f"The physics is {physics}. The whole robot is simulated, with all its colliders, at steps of "
        f"{env.scene.setup.dt:.3g} s. The CPU trainer's settings env.colliders and env.batch_dt do not apply, and no "
        "episode is ended or counted as diverged."
    ]
    last_value = "the next episode's first state" if release == "3.0" else "the state one step earlier"
    differences.append(
        f"The networks start from PyTorch's default weights. At a time-out, skrl takes the value of {last_value} for "
        "that of the last state, so the critic's targets near an episode's end are not the same."
    )
    if release == "2.3":
        differences.append(
            "No package for Isaac Lab 2.3 has ever been run. Its names and signatures are checked against that release."
        )
    if find_symmetry(env)[0]:
        differences.append(
            "Isaac Lab's skrl does not keep the policy symmetric, as the CPU trainer does. From scratch, expect it "
            "to need more steps."
        )
    if release == "2.3" and env_config.groups["critic"]:
        differences.append(
            "The skrl of Isaac Lab 2.3 gives the critic only what the policy observes. The group `critic` is in the "
            "config, for a library that can use it."
        )
    terms: list[Any] = [
        *(config.rewards.values()),
        *(config.observations.values()),
        *(config.privileged_observations.values()),
        *(config.metrics.values()),
    ]
    reads_efforts = any(term.func in (rewards.joint_torques_l2, observations.joint_effort) for term in terms)
    if reads_efforts or "applied_torque" in env_config.modules.get("own", ""):
        differences.append("A term reads the drives' efforts. For an implicit actuator, Isaac Lab only estimates them.")
    masses = (term for term in config.events.values() if term.func is events.randomize_rigid_body_mass)
    if env.scene.props and any(map(env.is_enabled, masses)):
        differences.append("Only the robot's masses are randomised, and not those of the props.")
    return differences


def _as_docstring(text: str) -> str:
    """Names come from users' files, and must not end the docstring that they are put in."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _as_list_item(text: str) -> str:
    return textwrap.fill(text, 118, initial_indent="- ", subsequent_indent="  ", break_long_words=False)


def _as_yaml(value: Any) -> str:
    """YAML takes 1e-05 for text."""
    if isinstance(value, float):
        return str(np.format_float_positional(value, trim="0"))
    return value if isinstance(value, str) else json.dumps(value)
