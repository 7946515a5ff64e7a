"""Exports the policy of an rsl_rl or skrl runner, inside Isaac Lab's or mjlab's own script."""

import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import torch

from dex_isaac_mcp.config.policy import EXPORTED_ENV, EXPORTED_NETWORK
from dex_isaac_mcp.train.external.env_facts import env_facts
from dex_isaac_mcp.train.onnx_export import SAMPLES, write_network, write_samples


def export_and_exit(runner: Any, wrapped_env: Any, folder: Path) -> NoReturn:
    """Write the network, samples of it, and what the env says of its observations and actions."""
    with torch.inference_mode(False), torch.no_grad():
        if hasattr(runner, "agent"):
            groups = _export_skrl(runner.agent, wrapped_env, folder)
        else:
            groups = _export_rsl_rl(runner, wrapped_env, folder)
    facts = env_facts(wrapped_env.unwrapped, groups, folder)
    facts["clip_actions"] = getattr(wrapped_env, "clip_actions", None)
    (folder / EXPORTED_ENV).write_text(json.dumps(facts, default=str), "utf-8")
    sys.stdout.flush()
    os._exit(0)  # The script would go on to play, and Kit can hang as it closes.


def _export_rsl_rl(runner: Any, env: Any, folder: Path) -> list[str]:
    """Use the library's own exporter, which knows its recurrent networks. Gives the groups that the actor observes."""
    import onnx

    known_groups = runner.cfg["obs_groups"]
    groups = list(known_groups.get("actor") or known_groups["policy"])
    policy = runner.get_inference_policy(device=env.device)
    observations, actions = [], []
    for _ in range(SAMPLES):
        observed = env.get_observations().apply(lambda values: values + 0.1 * torch.randn_like(values))
        observations.append(torch.cat([observed[group][0] for group in groups]).cpu().numpy())
        actions.append(policy(observed)[0].cpu().numpy())
    write_samples(observations, actions, folder)
    scratch = folder / "library"
    if hasattr(runner, "export_policy_to_onnx"):
        runner.export_policy_to_onnx(str(scratch), EXPORTED_NETWORK)
    else:  # rsl_rl 3 leaves it to Isaac Lab.
        from isaaclab_rl.rsl_rl import export_policy_as_onnx

        network = runner.alg.policy
        export_policy_as_onnx(network, str(scratch), network.actor_obs_normalizer, EXPORTED_NETWORK)
    onnx.save(onnx.load(scratch / EXPORTED_NETWORK), folder / EXPORTED_NETWORK)  # It may be two files, and is then one.
    return groups


def _export_skrl(agent: Any, env: Any, folder: Path) -> list[str]:
    """skrl has no exporter. Its version 1 calls the observations states."""
    if not hasattr(getattr(agent, "policy", None), "log_std_parameter"):
        raise SystemExit("error: only one agent with a Gaussian policy can be exported from skrl, as its PPO has.")
    is_version_2 = hasattr(agent, "_observation_preprocessor")
    normaliser = agent._observation_preprocessor if is_version_2 else agent._state_preprocessor
    key = "observations" if is_version_2 else "states"
    agent.policy.eval()

    def act(observation: Any) -> Any:
        return agent.policy.act({key: normaliser(observation)}, role="policy")[-1]["mean_actions"]

    def mean(observation: Any) -> Any:
        """`act` also draws a sample, which ONNX should not do."""
        return agent.policy.compute({key: normaliser(observation)}, role="policy")[0]

    first = env.reset()[0][:1]
    observations = first + 0.1 * torch.randn(SAMPLES, first.shape[1], device=first.device)
    write_samples(observations.cpu().numpy(), act(observations).cpu().numpy(), folder)
    parts = [part for part in (normaliser, agent.policy) if isinstance(part, torch.nn.Module)]
    write_network(mean, parts, observations, folder, traces=True)
    return ["policy"]
