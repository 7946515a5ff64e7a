"""Runs a stock script unchanged, with hooks. Usage: [HOOKS] -- (SCRIPT | -m MODULE | MODULE:FUNCTION) [ARGS].

Kit must be imported before torch and numpy, so each hook waits until the script imports its module itself.
"""

import argparse
import runpy
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dex_isaac_mcp.tasks.outputs import add_audit_flags, add_flags

_RUNNERS = {"rsl_rl.runners.on_policy_runner": "OnPolicyRunner", "skrl.utils.runner.torch.runner": "Runner"}


class _AfterImport:
    """An entry of `sys.meta_path` that calls back once a module has been run."""

    def __init__(self, name: str, callback: Callable[[Any], None]) -> None:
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
        from dex_isaac_mcp.live.attach import wrap_unasked

        wrap_unasked(env, runner)

    runner_class.__init__ = make_and_attach


def _watch_envs(gymnasium: Any, flags: argparse.Namespace) -> None:
    make = gymnasium.make

    def make_and_watch(*args: Any, **kwargs: Any) -> Any:
        from dex_isaac_mcp.tasks.stock import watching

        if not flags.out and not find_spec("isaaclab_newton"):
            kwargs["render_mode"] = "rgb_array"
        env = make(*args, **kwargs)
        watching.attach(env.unwrapped, flags)
        return env

    gymnasium.make = make_and_watch


def _audit_env(gymnasium: Any, flags: argparse.Namespace) -> None:
    make = gymnasium.make

    def make_and_audit(*args: Any, **kwargs: Any) -> None:
        from dex_isaac_mcp.tasks.stock.auditing import audit

        audit(make(*args, **kwargs).unwrapped, flags)

    gymnasium.make = make_and_audit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--fresh-optimizer", action="store_true")
    parser.add_argument("--steer", action="store_true")
    add_flags(parser)
    add_audit_flags(parser)
    split = sys.argv.index("--")
    flags, (target, *args) = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if flags.fresh_optimizer:
        sys.meta_path.insert(0, _AfterImport("torch.optim", _keep_optimizers_fresh))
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
