"""Tries each of a task's terms before there is a run, and names the one that is at fault, with its line."""

from typing import Any

import numpy as np

from dex_isaac_mcp.engines.mujoco.batch_model import UNMODELLED
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import BadFileError, WorkbenchError, join_names, short_repr
from dex_isaac_mcp.tasks.added_rewards import describe_error
from dex_isaac_mcp.tasks.building import batch_env, engine_env
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.scene import TaskScene

_ENVS = 23  # It is unlikely to equal another size, such as the number of joints, and so hide a wrong axis.
_STEPS = 60
_ENGINE_STEPS = 2
_WANTED = {
    "reward": "one finite number for each env",
    "termination": "one boolean for each env",
    "metric": "one number for each env",
    "observation": "finite numbers, with a row for each env that has the same length every time",
    "command": "finite numbers, with a row for each of env_ids",
}


class CheckedEnv(TaskEnv):
    """Checks what each term gives."""

    def call(self, kind: str, name: str, term: Any, *args: Any) -> Any:
        path, line = term.place()
        subject = f"the {kind} term {name!r}"
        try:
            with np.errstate(all="ignore"):
                value = super().call(kind, name, term, *args)
        except _TermError:
            raise
        except (Exception, SystemExit) as error:
            described = describe_error(error, path)
            where = f"in {path}" if "(line " in described else f"in {path}, line {line},"
            hint = error.hint if isinstance(error, WorkbenchError) else "Correct the term. No run was started."
            raise _TermError(f"{subject} {where} raised {described}", hint) from None
        rows = len(args[0]) if args else self.num_envs
        if kind in _WANTED and (fault := self._fault(kind, name, value, rows)):
            hint = f"It must give a numpy array of {_WANTED[kind]}. There were {rows} envs in this trial."
            raise _TermError(f"{subject} in {path}, line {line}, gave {fault}", hint)
        return value

    def _fault(self, kind: str, name: str, value: Any, rows: int) -> str | None:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub":
            return short_repr(value)
        dimensions = {"observation": (1, 2), "command": (2,)}.get(kind, (1,))
        first_shape = self.extras.setdefault(f"shape of the {kind} {name}", value.shape[1:])
        if value.ndim not in dimensions or len(value) != rows or value.shape[1:] != first_shape or not value.size:
            return f"an array of the shape {value.shape}"
        if kind == "termination" and value.dtype.kind != "b":
            return f"an array of {value.dtype}"
        if kind != "metric" and not np.isfinite(value).all():
            return "NaN" if np.isnan(value).any() else "infinity"
        return None


class _TermError(BadFileError):
    """A term's fault. A term that calls another passes it on as it is."""


def check_terms(config: TaskConfig, scene: TaskScene) -> TaskEnv:
    """Step a task with random actions, on the batch and on the engine, and give the former's env.

    Terms with a weight of 0 are tried too, and so are the events at their intervals and the ends of episodes.
    """
    env = batch_env(config, scene, _ENVS, threads=1, env_class=CheckedEnv)
    _step_randomly(env, _STEPS)
    if not scene.terrain:
        _step_randomly(engine_env(config, scene, MujocoEngine, CheckedEnv), _ENGINE_STEPS)
    return env


def _step_randomly(env: TaskEnv, steps: int) -> None:
    env.episode_length_buf[0] = env.max_episode_length - 1
    for _ in range(steps):
        env.step(env.rng.uniform(-1, 1, env.action.shape))
        for name, term in env.config.rewards.items():
            if not term.weight:
                env.call("reward", name, term)
    for name, event in env.config.events.items():
        if event.mode == "interval" and env.is_enabled(event):
            env.call("event", name, event, np.arange(env.num_envs))


def robot_warnings(env: TaskEnv, is_on_batch: bool = True) -> list[str]:
    """Warn of the robot's own faults, of what it has but the batch leaves out, and of what an export will lack."""
    robot = env.scene.robot
    findings = (*robot.findings, *robot.setup.model.findings)
    warnings = [str(finding) for finding in findings if finding.severity != "info" or finding.code == "gains_sized"]
    missing = [name for name in UNMODELLED if name in robot.gains.motor_parameters()]
    if missing and is_on_batch:
        warnings.append(
            f"Training leaves out the motors' {' and '.join(missing)}. train_eval includes all of the motors."
        )
    own = list(env.observer.all_terms.items())[: len(env.observer.terms)]
    if functions := [name for name, (term, _) in own if callable(term.func) and not term.exported_as]:
        warnings.append(
            f"The policy observes {join_names(functions)} through functions of the task, so policy_run cannot run it "
            "once it is exported. Whatever runs it must compute those."
        )
    return warnings
