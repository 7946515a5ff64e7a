"""Opens a policy JSON with its network and its robot, and writes one."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from dex_isaac_mcp.config.paths import find_file, find_robot, is_remote, named_robots
from dex_isaac_mcp.config.policy import PolicyConfig, policy_text, read_policy
from dex_isaac_mcp.control.network import Network, load_network
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import BadFileError, UnsupportedError
from dex_isaac_mcp.robot.files import reference_to
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.source import RobotSource, read_source, search_folders
from dex_isaac_mcp.settings import Settings


@dataclass(frozen=True)
class PolicyFile:
    """A policy JSON, and the files that it names."""

    path: Path
    config: PolicyConfig
    settings: Settings

    @classmethod
    def open(cls, reference: str, settings: Settings) -> "PolicyFile":
        """Read the policy JSON that a user named."""
        path = find_file(reference, search_folders(settings))
        if path.suffix.lower() in (".onnx", ".pt", ".pth", ".yaml", ".yml"):
            hint = "policy_import writes one from a network and its description, and policy_export from a run."
            raise BadFileError(f"{path} is not a policy JSON", hint)
        return cls(path, read_policy(path), settings)

    @property
    def name(self) -> str:
        """A name for the files that are made from it."""
        stem = self.path.parent.name if self.path.stem.lower() == "policy" else self.path.stem
        return plain_name(stem)

    @property
    def network_path(self) -> Path:
        return find_file(self._required("network"), [self.path.parent])

    @cached_property
    def network(self) -> Network:
        return load_network(self.network_path, self.config)

    @property
    def robot(self) -> str:
        """The robot, named in a way that holds in any folder."""
        return locate_robot(self._required("robot"), self.path.parent, self.settings)

    def read_robot(self, engine: str = "mujoco") -> RobotSource:
        """Read the robot's files."""
        return read_source(LoadOptions(robot=self.robot, engine=engine, ground=self.config.ground), self.settings)

    def _required(self, key: str) -> str:
        value: str | None = getattr(self.config, key)
        external = [term.name for term in self.config.observations if term.term == "external"]
        if not value and external:
            message = f"the policy observes {external[0]!r}, which only its trainer's env can compute"
            raise UnsupportedError(message, "train_eval and train_play run its checkpoint in that env.")
        if not value:
            raise BadFileError(f"{self.path} names no {key}", f"Add the key `{key}` to it.")
        return value


def plain_name(text: str) -> str:
    """A user's text, as a part of a file's name."""
    return re.sub(r"[^\w-]+", "_", text, flags=re.ASCII).strip("_")[:80] or "policy"


def new_output(settings: Settings, name: str, suffix: str = "") -> Path:
    """A path in the outputs folder that begins with `name`, and has a random part so that it replaces nothing."""
    return settings.outputs / "policies" / f"{name}-{os.urandom(3).hex()}{suffix}"


def locate_robot(reference: str, folder: Path, settings: Settings) -> str:
    """Give a robot's file as an absolute path. A URL, and the name of a known robot, stay as they are."""
    if is_remote(reference):
        return reference
    found = find_robot(reference, [folder, settings.home])
    return reference if named_robots(settings.home).get(reference.lower()) == found else str(found)


def write_policy(config: PolicyConfig, path: Path) -> None:
    """Write a policy JSON. Absolute paths in it become relative, where the files are likely to move together."""
    files = {key: getattr(config, key) for key in ("network", "robot")}
    relative = {key: reference_to(Path(file), path.parent) for key, file in files.items() if file and file[0] == "/"}
    with atomic_write(path) as partial:
        partial.write_text(policy_text(replace(config, **relative)), "utf-8")  # type: ignore[arg-type]
