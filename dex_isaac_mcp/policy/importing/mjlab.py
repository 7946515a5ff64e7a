"""Reads the metadata that mjlab puts into an ONNX file: lists as texts, with 3 decimals, and no time step."""

from collections.abc import Mapping
from typing import Any

from dex_isaac_mcp.policy.importing.draft import Draft, TrainerAction, TrainerTerm, for_each

# The metadata has a term's name and not its function. These are the functions of mjlab's own tasks.
_FUNCTIONS = {"joint_pos": "joint_pos_rel", "actions": "last_action", "command": "generated_commands"}


def read_mjlab_metadata(metadata: Mapping[str, str], env: Mapping[str, Any] | None, draft: Draft) -> None:
    """Fill in a draft. `env` is the run's env.yaml, if it is at hand."""

    def rows(key: str, absent: str = "") -> list[list[float]]:
        return [[float(word) for word in entry.split(";")] for entry in (metadata.get(key) or absent).split(",")]

    def numbers(key: str) -> list[float]:
        return [value for (value,) in rows(key)]

    joints = metadata["joint_names"].split(",")
    default = dict(zip(joints, numbers("default_joint_pos"), strict=True))
    acted = draft.known.get("joints") or joints
    if len(numbers("joint_stiffness")) != len(acted):
        draft.needed["joints"] = (
            f"Only {len(numbers('joint_stiffness'))} joints have actuators, and it does not say which."
        )
        return
    scale = for_each(numbers("action_scale"), len(acted))
    draft.set_actions([TrainerAction("JointPositionAction", acted, scale, [default[name] for name in acted])], default)
    for key in ("stiffness", "damping"):
        draft.set_by_joint(key, acted, numbers(f"joint_{key}"))
    gains = zip(numbers("joint_stiffness"), numbers("joint_damping"), strict=True)
    if any((stiffness, damping) == (1, 0) or stiffness == damping for stiffness, damping in gains):
        why = "mjlab writes the true gains only for its position actuators. The run's env.yaml has them."
        draft.needed |= dict.fromkeys(("stiffness", "damping"), why)
    if env:
        step = env["sim"]["mujoco"]["timestep"]
        draft.values |= {"dt": step * env["decimation"], "physics_dt": step}
        draft.explain("dt", "It is from the run's env.yaml.")
    else:
        draft.needed["dt"] = "mjlab's metadata has no time step. It is 0.02 in mjlab's own tasks."
    names = metadata["observation_names"].split(",")
    scales, clips, frames = (
        rows(f"observation_terms_{key}", ",".join([usual] * len(names)))
        for key, usual in (("scale", "1"), ("clip", "-inf;inf"), ("history_length", "0"))
    )
    if "observation_terms_scale" not in metadata:
        draft.explain("observations", "This mjlab saved no scales or history, so the terms have none.")
    is_velocity = metadata.get("command_names") == "twist"
    terms = []
    for name, term_scale, clip, (length,) in zip(names, scales, clips, frames, strict=True):
        function = "" if name == "command" and not is_velocity else _FUNCTIONS.get(name, name)
        terms.append(TrainerTerm(name, function, term_scale, clip, int(length), joints, {"offset": 0.0}))
    draft.set_observations(terms)
    draft.explain(
        "observations", "The metadata has only the terms' names. Each means what it does in mjlab's own tasks."
    )
    draft.explain("armature", "The metadata has none, so it is the robot's own. mjlab adds its motors' to the model.")
