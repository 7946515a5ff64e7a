"""Runs policy_import in a worker: finds what a description is, reads it, and checks the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.paths import find_file
from dex_isaac_mcp.config.policy import PolicyConfig
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.network import is_torchscript, load_network
from dex_isaac_mcp.control.observations import MAIN_INPUT, Observations
from dex_isaac_mcp.control.onnx_network import OnnxGraph
from dex_isaac_mcp.control.policy import Policy, SizeError
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError, BadFileError, join_names
from dex_isaac_mcp.policy.files import locate_robot, new_output, plain_name, write_policy
from dex_isaac_mcp.policy.host.requests import ImportRequest
from dex_isaac_mcp.policy.importing.draft import Draft
from dex_isaac_mcp.policy.importing.env_yaml import read_env_yaml
from dex_isaac_mcp.policy.importing.io_descriptors import read_io_descriptors
from dex_isaac_mcp.policy.importing.leapp import read_leapp
from dex_isaac_mcp.policy.importing.mjlab import read_mjlab_metadata
from dex_isaac_mcp.policy.importing.unitree import read_deploy_yaml
from dex_isaac_mcp.policy.importing.yaml_file import read_yaml
from dex_isaac_mcp.policy.tools.files import PolicyImported
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.source import read_source, search_folders
from dex_isaac_mcp.settings import Settings

_FORMATS = "Isaac Lab's IO descriptors, env.yaml and LEAPP, mjlab's ONNX metadata, and Unitree's deploy.yaml"
_BY_HAND = "For any other, write the policy JSON yourself, as docs/guides/policies.md shows."


def import_policy(request: ImportRequest) -> PolicyImported:
    """The worker's entry point."""
    command, settings = request.command, Settings.from_env()
    folders = search_folders(settings)
    description = find_file(command.config, folders) if command.config else None
    robot = locate_robot(command.robot, Path.cwd(), settings) if command.robot else None
    draft = Draft(
        model=read_source(LoadOptions(robot=robot), settings).model if robot else None,
        network=find_file(command.network, folders) if command.network else None,
        known=command.known,
        own_terms=command.terms,
    )
    with _naming_the_file(description or draft.network):
        kind = _read(description, draft)
    config = finished(draft, robot)
    size = _checked_size(config, draft)
    name = plain_name((draft.network or description or Path()).stem)
    path = Path(command.path or new_output(settings, name, ".json"))
    write_policy(config, path)
    missing = [key for key in ("network", "robot") if not getattr(config, key)]
    if missing:
        next_step = f"It cannot run, and has not been checked, until you add `{'` and `'.join(missing)}` to it."
    else:
        next_step = "Its sizes and names fit, but it has not been run: call policy_check next."
    count = f"{len(draft.worked_out)} thing(s) that it leaves out were worked out: read `worked_out`."
    return PolicyImported(
        verdict=f"The description was read as {kind}. {count} {next_step}",
        path=str(path),
        format=kind,
        joints=list(config.joints),
        observations=[term.term for term in config.observations],
        observation_size=size,
        worked_out=draft.worked_out,
        missing=missing,
        warnings=draft.warnings,
    )


@contextmanager
def _naming_the_file(path: Path | None) -> Iterator[None]:
    """The readers take a description's layout for granted. Where it is another, this says so."""
    try:
        yield
    except (KeyError, IndexError, TypeError, AttributeError, ValueError, StopIteration) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else str(error) or "a part of it is empty"
        hint = "Check that it is whole and as its trainer wrote it, and that `known` and `terms` have the right form."
        raise BadFileError(f"{path} does not have the layout that is expected: {problem}", hint) from None


def _read(description: Path | None, draft: Draft) -> str:
    """Read the description into the draft, and say what it is."""
    data = read_yaml(description) if description else {}
    if not description or "entities" in (data.get("scene") or {}):
        _read_mjlab(data, draft)
        return "mjlab's ONNX metadata"
    if "joint_ids_map" in data:
        read_deploy_yaml(data, draft)
        return "Unitree's deploy.yaml"
    if "articulations" in data:
        read_io_descriptors(data, draft)
        return "Isaac Lab's IO descriptors"
    if "pipeline" in data:
        read_leapp(data, description.parent, draft)
        return "LEAPP"
    if "decimation" in data and "sim" in data:
        read_env_yaml(data, draft)
        agent = description.with_name("agent.yaml")
        if agent.is_file():
            draft.values["action_clip"] = read_yaml(agent).get("clip_actions")
        else:
            draft.explain("action_clip", "It would be in agent.yaml, which is not beside env.yaml, so none is set.")
        return "Isaac Lab's env.yaml"
    message = f"{description} is none of the descriptions that can be read; its keys are {join_names(map(str, data))}"
    raise BadFileError(message, f"Those are {_FORMATS}. {_BY_HAND}")


def _read_mjlab(env: dict[str, Any], draft: Draft) -> None:
    network = draft.network
    metadata = OnnxGraph(network).metadata if network and not is_torchscript(network) else {}
    if not network or "observation_names" not in metadata:
        message = "no description is given, and no ONNX network that holds one"
        raise BadArgumentError(message, f"Give `config`. We read {_FORMATS}. {_BY_HAND}")
    saved = network.parent / "params" / "env.yaml"
    read_mjlab_metadata(metadata, env or (read_yaml(saved) if saved.is_file() else None), draft)


def finished(draft: Draft, robot: str | None) -> PolicyConfig:
    """The policy JSON of a draft, with what the user knows put in. Raises an error that asks for what is missing."""
    if needed := {key: why for key, why in draft.needed.items() if key not in draft.known}:
        reasons = " ".join(dict.fromkeys(needed.values()))
        example = ", ".join(f'"{key}": ...' for key in needed)
        message = f"the description does not give {join_names(needed)}. {reasons}"
        raise BadArgumentError(message, f"Give that in `known`, as {{{example}}}.")
    values = {"network": draft.network and str(draft.network), "robot": robot, **draft.values, **draft.known}
    config = parse(PolicyConfig, values, noun="key")
    if config.base_height is None and any(term.term.startswith(("base_", "projected")) for term in config.observations):
        draft.explain("base_height", "The description has none, so the robot is set on the floor.")
    for key in ("stiffness", "damping"):
        if getattr(config, key) is None:
            draft.explain(key, "The description leaves it to the model, so it is the robot's own.")
    return _with_scan_size(config, draft)


def start_pose(config: PolicyConfig, draft: Draft) -> dict[str, float]:
    """The robot's joints at 0. With no robot, they are all those that the JSON names."""
    names = [joint.name for joint in draft.model.movable] if draft.model else list(config.joints)
    if not draft.model:
        names += [name for term in config.observations for name in term.joints or ()]
        names += list(config.default_pos) if isinstance(config.default_pos, dict) else []
    return dict.fromkeys(names, 0.0)


def _with_scan_size(config: PolicyConfig, draft: Draft) -> PolicyConfig:
    """Give a height scan with no size all the numbers of the network's input that the other terms leave."""
    scans = [term for term in config.observations if term.term == "height_scan" and not term.size]
    taken = load_network(draft.network, config).input_sizes[MAIN_INPUT] if draft.network and len(scans) == 1 else None
    if not taken:
        return config
    others = replace(config, observations=tuple(term for term in config.observations if term not in scans))
    used = Observations(others, PolicyJoints(others, start_pose(config, draft))).sizes[MAIN_INPUT]
    size = max(1, (taken - used) // (scans[0].length or config.history.length))
    draft.explain("observations", f"The height scan has {size} rays, which is what the network's input leaves for it.")
    terms = tuple(replace(term, size=size) if term in scans else term for term in config.observations)
    return replace(config, observations=terms)


def _checked_size(config: PolicyConfig, draft: Draft) -> int:
    """Check the JSON against the robot and the network, as far as they are given. Gives the observations' size."""
    start = start_pose(config, draft)
    if not draft.network:
        return sum(Observations(config, PolicyJoints(config, start)).sizes.values())
    try:
        policy = Policy(config, load_network(draft.network, config), start)
        policy.try_network()
    except SizeError as error:
        hint = (
            "Check that the network and the description are of the same training. If they are, import without "
            "`network`, add that key to the JSON, and call policy_check."
        )
        raise SizeError(error.message, hint) from None
    draft.warnings += policy.network.warnings
    return sum(policy.observations.sizes.values())
