"""Runs a stock script unchanged, with hooks. Usage: [HOOKS] -- (SCRIPT | -m MODULE | MODULE:FUNCTION) [ARGS].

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
from dex_isaac_mcp.train.job_outputs import add_audit_flags, add_flags

_STOCK_TASKS = ("isaaclab_tasks", "mjlab.tasks")
_RUNNERS = {"rsl_rl.runners.on_policy_runner": "OnPolicyRunner", "skrl.utils.runner.torch.runner": "Runner"}


class _AfterImport:
    """An entry of `sys.meta_path` that calls back once a module has been run."""

    def __init__(self, name: str, callback: Callable[[Any], object]) -> None:
        self._name, self._callback, self._is_looking = name, callback, False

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


def _keep_optimizers_fresh(module: Any) -> None:
    """One that has taken a step is being rolled back, which it must be able to."""
    load = module.Optimizer.load_state_dict

    def load_unless_fresh(optimizer: Any, state: Any) -> None:
        if optimizer.state:
            load(optimizer, state)
        else:
            print("[dex-isaac-mcp] Fine-tuning: the checkpoint's optimiser state is not loaded.")

    module.Optimizer.load_state_dict = load_unless_fresh


def _steer_runners(module: Any) -> None:
    """Both libraries' runners take the env first."""
    runner_class = getattr(module, _RUNNERS[module.__name__])
    make = runner_class.__init__

    def make_and_attach(runner: Any, env: Any, *args: Any, **kwargs: Any) -> None:
        make(runner, env, *args, **kwargs)
        from dex_isaac_mcp.live.attach import wrap_for_launcher

        wrap_for_launcher(env, runner)

    runner_class.__init__ = make_and_attach


def _count_steps_from(gymnasium: Any, steps: int) -> None:
    """A task's own curriculum terms go by this count, and no checkpoint has it."""
    make = gymnasium.make

    def make_and_count_on(*args: Any, **kwargs: Any) -> Any:
        env = make(*args, **kwargs)
        env.unwrapped.common_step_counter = steps
        print(f"[dex-isaac-mcp] Resuming: the env counts its steps on from {steps}.")
        return env

    gymnasium.make = make_and_count_on


def _keep_learning_rate(runners: Any) -> None:
    """rsl_rl 3 loads the optimiser's rate, but its schedule would go on from the configured one."""
    load = runners.OnPolicyRunner.load

    def load_with_rate(runner: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = load(runner, *args, **kwargs)
        runner.alg.learning_rate = runner.alg.optimizer.param_groups[0]["lr"]
        return loaded

    runners.OnPolicyRunner.load = load_with_rate


def _watch_envs(gymnasium: Any, flags: argparse.Namespace) -> None:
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
    make = gymnasium.make

    def make_and_audit(*args: Any, **kwargs: Any) -> None:
        from dex_isaac_mcp.train.external.auditing import audit

        audit(make(*args, **kwargs).unwrapped, flags)

    gymnasium.make = make_and_audit


def _register_with_stock_tasks(module: str) -> None:
    """The scripts import only their own tasks. One that is missing is better said now than after Kit has started."""
    if not find_spec(module.partition(".")[0]):
        hint = "Install it in the trainer's Python, or put its folder on ISAAC_MCP_TRAIN_PATH."
        raise SystemExit(f"error: there is no module {module!r} to register the task. {hint}")
    for name in _STOCK_TASKS:
        sys.meta_path.insert(0, _AfterImport(name, lambda _: import_module(module)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--fresh-optimizer", action="store_true")
    parser.add_argument("--steer", action="store_true")
    parser.add_argument("--resumed-at", type=int, metavar="STEPS", help="the steps that each env has taken before")
    parser.add_argument("--register", metavar="MODULE", help="a module to import after the stock tasks")
    add_flags(parser)
    add_audit_flags(parser)
    split = sys.argv.index("--")
    flags, (target, *args) = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    os.environ["TMPDIR"] = tempfile.tempdir = own_temporary_folder()
    if flags.register:
        _register_with_stock_tasks(flags.register)
    if flags.fresh_optimizer:
        sys.meta_path.insert(0, _AfterImport("torch.optim", _keep_optimizers_fresh))
    if flags.resumed_at is not None:
        sys.meta_path.insert(0, _AfterImport("gymnasium", lambda module: _count_steps_from(module, flags.resumed_at)))
        sys.meta_path.insert(0, _AfterImport("rsl_rl.runners", _keep_learning_rate))
    for name in _RUNNERS if flags.steer else ():
        sys.meta_path.insert(0, _AfterImport(name, _steer_runners))
    if flags.out or flags.clip or flags.live:
        sys.meta_path.insert(0, _AfterImport("gymnasium", lambda module: _watch_envs(module, flags)))
    if flags.audit:
        sys.meta_path.insert(0, _AfterImport("gymnasium", lambda module: _audit_env(module, flags)))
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
