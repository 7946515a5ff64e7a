"""Runs one of Isaac Lab's or mjlab's own scripts unchanged, with hooks.

Usage: [HOOKS] -- (SCRIPT | -m MODULE | MODULE:FUNCTION) [ARGS]

Kit must be imported before torch and numpy, so each hook waits until the script imports its module itself.
"""

import argparse
import os
import runpy
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dex_isaac_mcp.runners.supervisor import own_temporary_folder
from dex_isaac_mcp.train.external.manifest import Manifest
from dex_isaac_mcp.train.job_outputs import add_audit_flags, add_flags

_STOCK_TASKS = ("isaaclab_tasks", "mjlab.tasks")
_RUNNERS = {"rsl_rl.runners.on_policy_runner": "OnPolicyRunner", "skrl.utils.runner.torch.runner": "Runner"}


class _AfterImport:
    """An entry of `sys.meta_path` that calls back once a module has been run."""

    def __init__(self, name: str, callback: Callable[[Any], object]) -> None:
        self._name = name
        self._callback = callback
        self._is_looking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_looking = False
        if spec:
            run = spec.loader.exec_module

            def run_then_call(module: Any) -> None:
                run(module)
                self._callback(module)

            spec.loader.exec_module = run_then_call
        return spec  # type: ignore[no-any-return]


def _after_import(name: str, callback: Callable[[Any], object]) -> None:
    """Call `callback` with a module, once the script has imported it."""
    sys.meta_path.insert(0, _AfterImport(name, callback))


def _keep_optimizers_fresh(module: Any) -> None:
    """For fine-tuning, a new optimiser loads no state. One that has taken a step still does, for a rollback."""
    load = module.Optimizer.load_state_dict

    def load_unless_fresh(optimizer: Any, state: Any) -> None:
        if optimizer.state:
            load(optimizer, state)
        else:
            print("[dex-isaac-mcp] Fine-tuning: the checkpoint's optimiser state is not loaded.")

    module.Optimizer.load_state_dict = load_unless_fresh


def _steer_runners(module: Any) -> None:
    """Attach live steering to each runner as it is made. Both libraries' runners take the env first."""
    runner_class = getattr(module, _RUNNERS[module.__name__])
    make = runner_class.__init__

    def make_and_attach(runner: Any, env: Any, *args: Any, **kwargs: Any) -> None:
        make(runner, env, *args, **kwargs)
        from dex_isaac_mcp.live.attach import wrap_for_launcher

        if manifest := Manifest.of_this_job():
            from dex_isaac_mcp.live.envs.exported_task import ExportedTask

            env = ExportedTask(env.unwrapped, manifest)
            env.record_recipe_in(runner.agent)
        wrap_for_launcher(env, runner)

    runner_class.__init__ = make_and_attach


def _export_from_runners(module: Any, flags: argparse.Namespace) -> None:
    """Export a runner's policy once it has loaded a checkpoint. With --load, it loads that instead of learning."""
    runner_class = getattr(module, _RUNNERS[module.__name__])
    make = runner_class.__init__

    def make_and_hook(runner: Any, env: Any, *args: Any, **kwargs: Any) -> None:
        make(runner, env, *args, **kwargs)
        learner = getattr(runner, "agent", runner)
        load = learner.load

        def load_and_export(*load_args: Any, **load_kwargs: Any) -> None:
            from dex_isaac_mcp.train.external.exporting import export_and_exit

            load(*load_args, **load_kwargs)
            export_and_exit(runner, env, flags.export)

        learner.load = load_and_export
        if flags.load:
            runner.learn = lambda *_, **__: learner.load(flags.load, map_location="cpu")

    runner_class.__init__ = make_and_hook


def _count_steps_from(gymnasium: Any, steps: int) -> None:
    """Set the env's step counter on a resume. A task's own curriculum terms depend on it, and no checkpoint has it."""
    make = gymnasium.make

    def make_and_count_on(*args: Any, **kwargs: Any) -> Any:
        env = make(*args, **kwargs)
        env.unwrapped.common_step_counter = steps
        print(f"[dex-isaac-mcp] Resuming: the env counts its steps on from {steps}.")
        return env

    gymnasium.make = make_and_count_on


def _keep_learning_rate(runners: Any) -> None:
    """Resume at the checkpoint's learning rate. rsl_rl 3 loads it, but its schedule would use the configured one."""
    load = runners.OnPolicyRunner.load

    def load_with_rate(runner: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = load(runner, *args, **kwargs)
        runner.alg.learning_rate = runner.alg.optimizer.param_groups[0]["lr"]
        return loaded

    runners.OnPolicyRunner.load = load_with_rate


def _watch_envs(gymnasium: Any, flags: argparse.Namespace) -> None:
    """Score, film or show the env that the script makes."""
    make = gymnasium.make

    def make_and_watch(*args: Any, **kwargs: Any) -> Any:
        from dex_isaac_mcp.train.external import watching

        if not flags.out and not find_spec("isaaclab_newton"):
            kwargs["render_mode"] = "rgb_array"
        env = make(*args, **kwargs)
        watching.attach(env.unwrapped, flags)
        return env

    gymnasium.make = make_and_watch


def _audit_env(gymnasium: Any, flags: argparse.Namespace) -> None:
    """Audit the reward of the env that the script makes, instead of training on it."""
    make = gymnasium.make

    def make_and_audit(*args: Any, **kwargs: Any) -> None:
        from dex_isaac_mcp.train.external.auditing import audit

        audit(make(*args, **kwargs).unwrapped, flags)

    gymnasium.make = make_and_audit


def _register_with_stock_tasks(module: str) -> None:
    """Import the user's task module after the script's own tasks, which are all that the script imports.

    A missing module is reported now, and not after Kit has taken its time to start.
    """
    if not find_spec(module.partition(".")[0]):
        hint = "Install it in the trainer's Python, or put its folder on ISAAC_MCP_TRAIN_PATH."
        raise SystemExit(f"error: there is no module {module!r} to register the task. {hint}")
    for name in _STOCK_TASKS:
        _after_import(name, lambda _: import_module(module))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--fresh-optimizer", action="store_true")
    parser.add_argument("--steer", action="store_true")
    parser.add_argument("--resumed-at", type=int, metavar="STEPS", help="the steps that each env has taken before")
    parser.add_argument("--register", metavar="MODULE", help="a module to import after the stock tasks")
    parser.add_argument("--load", metavar="CHECKPOINT", help="with --export, what a training script is to load")
    add_flags(parser)
    add_audit_flags(parser)
    split = sys.argv.index("--")
    flags = parser.parse_args(sys.argv[1:split])
    target, *args = sys.argv[split + 1 :]
    os.environ["TMPDIR"] = tempfile.tempdir = own_temporary_folder()
    _install_hooks(flags)
    _run_target(target, args)


def _install_hooks(flags: argparse.Namespace) -> None:
    if flags.register:
        _register_with_stock_tasks(flags.register)
    if flags.fresh_optimizer:
        _after_import("torch.optim", _keep_optimizers_fresh)
    if flags.resumed_at is not None:
        _after_import("gymnasium", lambda module: _count_steps_from(module, flags.resumed_at))
        _after_import("rsl_rl.runners", _keep_learning_rate)
    if flags.steer:
        for name in _RUNNERS:
            _after_import(name, _steer_runners)
    if flags.out or flags.clip or flags.live:
        _after_import("gymnasium", lambda module: _watch_envs(module, flags))
    if flags.export:
        for name in _RUNNERS:
            _after_import(name, lambda module: _export_from_runners(module, flags))
    if flags.audit:
        _after_import("gymnasium", lambda module: _audit_env(module, flags))


def _run_target(target: str, args: list[str]) -> None:
    sys.argv[:] = args if target == "-m" else [target, *args]
    if target == "-m":
        runpy.run_module(args[0], run_name="__main__", alter_sys=True)
    elif target.endswith(".py"):
        sys.path.insert(0, str(Path(target).absolute().parent))
        runpy.run_path(target, run_name="__main__")
    else:
        module, _, function = target.partition(":")
        getattr(import_module(module), function)(args)


if __name__ == "__main__":
    main()
