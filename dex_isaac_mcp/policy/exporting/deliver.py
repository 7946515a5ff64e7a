"""Runs the last part of policy_export in a worker: checks the job's network, and writes the files for the user."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp.config.paths import is_remote
from dex_isaac_mcp.config.policy import (
    EXPORTED_ENV,
    EXPORTED_NETWORK,
    EXPORTED_POLICY,
    EXPORTED_SAMPLES,
    PolicyConfig,
    Term,
    read_policy,
)
from dex_isaac_mcp.control.network import load_network
from dex_isaac_mcp.control.observations import MAIN_INPUT
from dex_isaac_mcp.control.onnx_network import OnnxNetwork
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import joints_with_estimated_gains, set_up_robot
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import JobFailedError, UnsupportedError, WorkbenchError, join_names
from dex_isaac_mcp.policy.exporting.description import describe_policy
from dex_isaac_mcp.policy.files import PolicyFile, new_output, plain_name, write_policy
from dex_isaac_mcp.policy.host.requests import DeliverRequest
from dex_isaac_mcp.policy.importing.draft import Draft, tidy
from dex_isaac_mcp.policy.importing.env_yaml import read_env_config, robot_of
from dex_isaac_mcp.policy.importing.importer import finished, start_pose
from dex_isaac_mcp.policy.tools.files import PolicyExported
from dex_isaac_mcp.scene.stats import round_estimate
from dex_isaac_mcp.settings import Settings

_MOST_DIFFERENCE = 1e-2  # As a share of the largest output, or of 1. A GPU's products are this rough.


def deliver(request: DeliverRequest) -> PolicyExported:
    """The worker's entry point. Nothing is written unless the network gives the trainer's own outputs."""
    settings, job = Settings.from_env(), request.job
    folder = Path(job.job_dir)
    draft = Draft(network=folder / EXPORTED_NETWORK, keeps_unknown_terms=True)
    with np.load(folder / EXPORTED_SAMPLES) as saved:
        observations, actions = saved["observations"], saved["actions"]
    if (folder / EXPORTED_POLICY).exists():
        config = read_policy(folder / EXPORTED_POLICY)
    else:
        config = _from_env(folder, draft, observations.shape[1], actions.shape[1])
    config, start, obstacle = _on_its_robot(PolicyFile(folder / EXPORTED_POLICY, config, settings), draft)
    network = load_network(folder / EXPORTED_NETWORK, config)
    assert isinstance(network, OnnxNetwork)
    difference = _largest_difference(network, observations, actions)
    description = describe_policy(Policy(config, network, start), network, job.run_name, Path(job.checkpoint).name)

    path = Path(request.path or new_output(settings, plain_name(job.run_name), ".json"))
    robot = config.robot
    if robot and (folder / robot).parent == folder:
        robot = str(_copy(folder / robot, path.with_suffix(f".robot{Path(robot).suffix}")))
    network_path = _copy(folder / EXPORTED_NETWORK, path.with_suffix(".onnx"))
    with atomic_write(path.with_suffix(".md")) as partial:
        partial.write_text(description, "utf-8")
    write_policy(replace(config, network=str(network_path), robot=robot), path)
    use = f"policy_run cannot run it, because {obstacle}." if obstacle else "Try it with policy_run or policy_check."
    return PolicyExported(
        verdict=f"The ONNX file gives the trainer's outputs to within {difference:g} on {len(actions)} inputs. {use}",
        path=str(path),
        network=str(network_path),
        description=str(path.with_suffix(".md")),
        checkpoint=job.checkpoint,
        can_run=not obstacle,
        largest_difference=difference,
        warnings=[*(job.warnings or ()), *draft.warnings],
    )


def _from_env(folder: Path, draft: Draft, inputs: int, outputs: int) -> PolicyConfig:
    """Make the policy JSON from an Isaac Lab or mjlab env. What we cannot express is left as plain numbers."""
    facts = json.loads((folder / EXPORTED_ENV).read_bytes())
    if env := facts.get("config"):
        name = robot_of(env)
        try:
            read_env_config(env, draft, facts["joints"][name], facts["sizes"])
        except UnsupportedError as error:
            draft.warnings.append(f"The description is of plain numbers only, because {error}")
        else:
            draft.values["action_clip"] = facts["clip_actions"]
            if draft.needed:
                draft.warnings.append(f"{join_names(draft.needed)} are left to the robot. {draft.needed.popitem()[1]}")
                draft.needed.clear()
            return finished(draft, env["scene"][name]["spawn"].get("usd_path"))
    return PolicyConfig(
        dt=facts["dt"],
        joints=tuple(f"action_{number}" for number in range(outputs)),
        action_clip=facts["clip_actions"],
        observations=(Term(term="external", name="all of its inputs", size=inputs),),
    )


def _on_its_robot(file: PolicyFile, draft: Draft) -> tuple[PolicyConfig, dict[str, float], str | None]:
    """Spell out the gains that a policy leaves to its robot. Also gives the start pose, and why it cannot run."""
    config = file.config
    external = [term.name or "" for term in config.observations if term.term == "external"]
    obstacle = f"it observes what only its own env can compute: {join_names(external)}" if external else None
    if not config.robot:
        return config, start_pose(config, draft), obstacle or "the env names no file for its robot"
    if is_remote(config.robot):
        draft.warnings.append(f"The robot was not checked, because it is at {config.robot}.")
        return config, start_pose(config, draft), obstacle
    try:
        robot = set_up_robot(file.read_robot(), config, file.settings)
    except WorkbenchError as error:
        return config, start_pose(config, draft), obstacle or f"its robot cannot be loaded here: {error.message}"
    if estimated := joints_with_estimated_gains(config, robot):
        draft.warnings.append(f"The training's gains for {join_names(estimated)} are not known, and are left out.")
        return config, robot.start, obstacle
    for key in ("stiffness", "damping"):
        if getattr(config, key) is None:
            values = {name: tidy(robot.gains.value(key, name)) for name in config.joints}
            config = replace(config, **{key: values})  # type: ignore[arg-type]
    return config, robot.start, obstacle


def _largest_difference(network: OnnxNetwork, observations: np.ndarray, actions: np.ndarray) -> float:
    state, outputs = network.initial_state, []
    for observation in observations:
        output, state = network.run({MAIN_INPUT: observation.astype(np.float32)}, state)
        outputs.append(output)
    difference = float(np.abs(np.array(outputs) - actions).max())
    if not difference <= _MOST_DIFFERENCE * max(np.abs(actions).max(), 1):
        message = (
            f"the exported network's outputs differ from the trainer's by {difference:.3g}, so nothing was written"
        )
        raise JobFailedError(message, "If that is nan, the training had diverged: export an earlier checkpoint.")
    return round_estimate(difference, 2)


def _copy(source: Path, target: Path) -> Path:
    with atomic_write(target) as partial:
        shutil.copyfile(source, partial)
    return target
