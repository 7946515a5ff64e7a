#!/usr/bin/env python3
"""Add to tests/golden/surface.txt what programs can now rely on. With --check, only compare.

A line there is a promise, so this never removes one. A bound that is widened is edited by hand.
"""

import inspect
import json
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from dex_isaac_mcp import errors, tool_index
from dex_isaac_mcp.core.schema.json_schema import input_schema, result_schema
from dex_isaac_mcp.frontends.mcp import resources
from dex_isaac_mcp.frontends.mcp.prompts import PROMPTS
from dex_isaac_mcp.gym_tools.tools import Serve
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.daemon_flags import flag_parser

GOLDEN = Path(__file__).resolve().parent.parent / "tests" / "golden" / "surface.txt"
PYTHON = {
    "dex_isaac_mcp": "wrap TrainingStopped load_scene",
    "dex_isaac_mcp.scene.standalone": " ".join(  # `load_scene` gives one.
        f"StandaloneScene.{member}"
        for member in """step observe positions velocities time set_targets set_gains set_state apply_force set_payload
        add_robot add_prop add_sensor remove capture capture_depth save restore reset""".split()  # noqa: SIM905
    ),
    "dex_isaac_mcp.errors": "WorkbenchError",
    "dex_isaac_mcp.host": "Host Host.call Host.request",
    "dex_isaac_mcp.protocol": "Client Client.call Client.request Client.cancel Client.close ProtocolError",
    "dex_isaac_mcp.settings": "Settings Settings.from_env",
    "dex_isaac_mcp.gym": "GymMCPClient GymMCPClient.reset GymMCPClient.step GymMCPVectorEnv ROBOT_ID",
    "dex_isaac_mcp.gym.robot": "RobotEnv",
    "dex_isaac_mcp.gym.errors": """EnvError BadSettingError BadActionError ResetNeededError UnknownEnvError
        MissingExtraError KeyRefusedError TooLargeError ServerFullError NotSupportedError EnvGoneError NetworkError
        TimedOutError""",
    "dex_isaac_mcp.live.attach": "Tap.attach_runner Tap.register_command",  # `wrap` gives the env these methods.
    "dex_isaac_mcp.live.envs.base": """EnvAdapter EnvAdapter.name EnvAdapter.outcome EnvAdapter.knobs EnvAdapter.probe
        EnvAdapter.camera EnvAdapter.ground EnvAdapter.add_reward Probe Ground""",
    "dex_isaac_mcp.live.knobs": "NEXT_STEP walk Knob",
    "dex_isaac_mcp.live.learners.base": """Learner Learner.parts Learner.hook Learner.save Learner.knobs Learner.intent
        Learner.logged_step
        Hooks.begin Hooks.iterated Hooks.rescue""",
    "dex_isaac_mcp.media.scene": "Scene Part",
    "dex_isaac_mcp.tasks.robot_env": "RobotEnv.targets RobotEnv.efforts RobotEnv.errors",
    "dex_isaac_mcp.tasks.terms": """ActionTerm ObservationTerm CommandTerm RewardTerm TerminationTerm EventTerm
        MetricTerm""",
    "dex_isaac_mcp.tasks.vector_env": "make_vector_env",
    "dex_isaac_mcp.tasks.velocity": "velocity_task",
    "dex_isaac_mcp.tasks.reach": "reach_task",
    "dex_isaac_mcp.tasks.lift": "lift_task",
    "dex_isaac_mcp.tasks.cube": "cube_hold_task cube_reorient_task",
}


def commands() -> Iterator[str]:
    for command in {*tool_index.tools(), *tool_index.wire_commands().values()}:
        spec = command.spec
        yield from arguments(name := spec.tool or f"wire {spec.wire}", input_schema(command))
        if spec.tool and spec.wire:
            yield f"{name} is {spec.wire} on the wire {dict(spec.wire_defaults)}"
        yield from (f"{name} gives {key}" for key in result_keys(result_schema(command)))
    yield from arguments("env serve", input_schema(Serve))


def arguments(name: str, schema: dict[str, Any]) -> Iterator[str]:
    yield f"{name} needs {' '.join(schema.get('required', ())) or 'nothing'}"
    for key, each in schema["properties"].items():
        terms = [f"{word}={json.dumps(each[word])}" for word in ("default", "minimum", "maximum") if word in each]
        for kind in each.get("enum") or ([each["type"]] if isinstance(each["type"], str) else each["type"]):
            yield " ".join([f"{name} takes {key} as {kind}", *terms])


def result_keys(schema: dict[str, Any]) -> Iterator[str]:
    for member in schema.get("anyOf", [schema]):
        for key, each in member.get("items", member).get("properties", {}).items():
            yield key
            yield from (f"{key}.{inner}" for inner in result_keys(each))


def python() -> Iterator[str]:
    for module, names in PYTHON.items():
        for name in names.split():
            value: Any = import_module(module)
            for part in name.split("."):
                value = getattr(value, part)
            yield f"python {module}.{name}"
            if name.startswith("Settings"):  # Its fields are pinned as the settings that fill them.
                continue
            is_bare = not callable(value) or (inspect.isclass(value) and not inspect.isfunction(value.__init__))
            for place, each in enumerate(() if is_bare else inspect.signature(value).parameters.values()):
                where = f" at {place}" if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) else ""
                yield f"python {module}.{name} takes {each.replace(annotation=each.empty)}{where}"


def codes(kind: type[errors.WorkbenchError]) -> Iterator[str]:
    yield f"error {kind.__name__} has the code {kind.code}"
    for each in kind.__subclasses__():
        yield from codes(each)


class Asked(dict[str, str]):
    """An empty environment that notes which variables are looked for."""

    names: set[str] = set()  # noqa: RUF012

    def get(self, name: str, default: Any = None) -> Any:
        self.names.add(name)
        return default


def surface() -> set[str]:
    settings = Settings.from_env(Asked())
    return {
        *commands(),
        *python(),
        *codes(errors.WorkbenchError),
        *(f"setting {name}" for name in Asked.names),
        *(f"daemon flag {flag}" for flag in re.findall(r"\[(--[\w-]+)", flag_parser(settings).format_usage())),
        *(f"prompt {name} takes {key}" for name, prompt in PROMPTS.items() for key in prompt.arguments),
        *(f"resource {each.uri}" for each in resources.ALL),
    }


def main() -> int:
    pinned, now = set(GOLDEN.read_text("utf-8").splitlines()), surface()
    for line in sorted(pinned - now):
        print(f"This no longer holds, which breaks programs: {line}")
    if "--check" not in sys.argv:
        GOLDEN.write_text("\n".join(sorted(pinned | now)) + "\n", "utf-8")
    elif now - pinned:
        print(f"{len(now - pinned)} additions are not pinned: run scripts/pin_surface.py")
        return 1
    return int(bool(pinned - now))


if __name__ == "__main__":
    raise SystemExit(main())
