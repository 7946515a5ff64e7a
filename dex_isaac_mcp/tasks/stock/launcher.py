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

from dex_isaac_mcp.tasks.outputs import add_flags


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
    def ignore(optimizer: Any, state: Any) -> None:
        print("[dex-isaac-mcp] Fine-tuning: the checkpoint's optimiser state is not loaded.")

    module.Optimizer.load_state_dict = ignore


def _watch_envs(gymnasium: Any, flags: argparse.Namespace) -> None:
    make = gymnasium.make

    def make_and_watch(*args: Any, **kwargs: Any) -> Any:
        from dex_isaac_mcp.tasks.stock import watching

        if not flags.out and not find_spec("isaaclab_newton"):
            kwargs["render_mode"] = "rgb_array"
        elif not flags.out and hasattr(physics := kwargs["cfg"].sim.physics, "load_visual_shapes"):
            physics.load_visual_shapes = True
        env = make(*args, **kwargs)
        watching.attach(env.unwrapped, flags)
        return env

    gymnasium.make = make_and_watch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--fresh-optimizer", action="store_true")
    add_flags(parser)
    split = sys.argv.index("--")
    flags, (target, *args) = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if flags.fresh_optimizer:
        sys.meta_path.insert(0, _AfterImport("torch.optim", _keep_optimizers_fresh))
    if flags.out or flags.clip or flags.live:
        sys.meta_path.insert(0, _AfterImport("gymnasium", lambda module: _watch_envs(module, flags)))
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
