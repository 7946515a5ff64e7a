"""What a live Isaac Lab or mjlab env says of its policy, in the layout of Isaac Lab's env.yaml.

One reader then makes the policy JSON from this, as it does from such a file. Beside the config, this has what the file
lacks: the joints' true order, and each term's size.
"""

import math
from pathlib import Path
from typing import Any

_MJLAB_ROBOT = "robot.xml"


def env_facts(env: Any, groups: list[str], folder: Path) -> dict[str, Any]:
    """Describe an env whose policy observes these groups. Files that the description names go into `folder`."""
    if not hasattr(env, "observation_manager"):
        return {"dt": env.step_dt}
    manager = env.observation_manager
    sizes = {
        group: dict(zip(manager.active_terms[group], map(math.prod, manager.group_obs_term_dim[group]), strict=True))
        for group in groups
    }
    is_mjlab = hasattr(env.scene, "entities")
    robots = env.scene.entities if is_mjlab else env.scene.articulations
    return {
        "dt": env.step_dt,
        "config": _mjlab_config(env, groups, folder) if is_mjlab else env.cfg.to_dict(),
        "joints": {name: list(robot.joint_names) for name, robot in robots.items()},
        "sizes": {group: {name: int(size) for name, size in terms.items()} for group, terms in sizes.items()},
    }


def _mjlab_config(env: Any, groups: list[str], folder: Path) -> dict[str, Any]:
    actions = {name: env.action_manager.get_term(name) for name in env.action_manager.active_terms}
    entity = next(iter(actions.values())).cfg.entity_name
    return {
        "decimation": env.cfg.decimation,
        "sim": {"dt": env.physics_dt},
        "scene": {entity: _mjlab_robot(env, entity, folder)},
        "actions": {name: _mjlab_action(term) for name, term in actions.items()},
        "observations": {group: _mjlab_group(env, group) for group in groups},
        "commands": {
            name: {"class_type": type(config).__name__, "ranges": vars(getattr(config, "ranges", config))}
            for name, config in (env.cfg.commands or {}).items()
        },
    }


def _mjlab_robot(env: Any, name: str, folder: Path) -> dict[str, Any]:
    """The MJCF that mjlab builds has the armature and the contact settings of the training."""
    config, robot = env.cfg.scene.entities[name], env.scene[name]
    spec = config.build().spec
    spec.meshdir = str(Path(spec.modelfiledir, spec.meshdir).absolute())
    spec.texturedir = str(Path(spec.modelfiledir, spec.texturedir).absolute())
    spec.compile()
    (folder / _MJLAB_ROBOT).write_text(spec.to_xml(), "utf-8")
    default = dict(zip(robot.joint_names, robot.data.default_joint_pos[0].tolist(), strict=True))
    return {
        "spawn": {"usd_path": str(folder / _MJLAB_ROBOT)},
        "init_state": {"pos": list(config.init_state.pos), "rot": list(config.init_state.rot), "joint_pos": default},
        "actuators": dict(enumerate(map(_mjlab_actuator, robot.actuators))),
    }


def _mjlab_actuator(actuator: Any) -> dict[str, Any]:
    """An actuator that mjlab computes itself is a plain motor in the MJCF, so its gains are taken from its config."""
    gains = {key: getattr(actuator.cfg, key, None) for key in ("stiffness", "damping", "effort_limit")}
    return {"class_type": type(actuator).__name__, "joint_names_expr": list(actuator.target_names), **gains}


def _mjlab_action(term: Any) -> dict[str, Any]:
    values = {
        key: getattr(term.cfg, key, None)
        for key in ("scale", "offset", "clip", "use_default_offset", "use_zero_offset")
    }
    names = list(getattr(term, "target_names", ()))
    fixed = {"asset_name": term.cfg.entity_name, "joint_names": names, "preserve_order": True}
    return {"class_type": type(term).__name__, **fixed, **values}


def _mjlab_group(env: Any, group: str) -> dict[str, Any]:
    """mjlab reads the base's velocities from the IMU of its model, whose sensors are named for what they measure."""
    terms = {}
    for name in env.observation_manager.active_terms[group]:
        config = env.observation_manager.get_term_cfg(group, name)
        params = dict(config.params)
        function = getattr(config.func, "__name__", name)
        if function == "builtin_sensor":
            function = params["sensor_name"].rpartition("/")[2]
        if function == "height_scan":
            params.setdefault("offset", 0.0)
        if asset := params.pop("asset_cfg", None):
            robot = env.scene[asset.name]
            ids = (
                range(len(robot.joint_names))[asset.joint_ids]
                if isinstance(asset.joint_ids, slice)
                else asset.joint_ids
            )
            names = [robot.joint_names[index] for index in ids]
            params["asset_cfg"] = {"name": asset.name, "joint_names": names, "preserve_order": True}
        terms[name] = {
            "func": function,
            "params": params,
            "scale": config.scale.flatten().tolist() if hasattr(config.scale, "tolist") else config.scale,
            "clip": config.clip,
            "history_length": config.history_length,
        }
    return terms
