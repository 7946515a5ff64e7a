"""Reads an MJCF file: decides which of its bodies are the robot, and reads their joints."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding
from dex_isaac_mcp.config.joints import Drive
from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.models import compound
from dex_isaac_mcp.models.assemble import assemble, floating_base_finding, left_out_finding
from dex_isaac_mcp.models.mjcf.bodies import collision_filters, geoms_of, pose_of, read_link
from dex_isaac_mcp.models.mjcf.compiling import compile_file
from dex_isaac_mcp.models.mjcf.frames import read_frames, read_sensors
from dex_isaac_mcp.models.mjcf.geoms import read_floor
from dex_isaac_mcp.models.mjcf.transmissions import Transmissions
from dex_isaac_mcp.models.mjcf.unread import unread_attributes, unread_values
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.transforms import inverse, transform

_WORLD = "(world)"
_JOINT = mujoco.mjtJoint


def read_mjcf(path: Path) -> RobotModel:
    """Read an MJCF file into the neutral model."""
    compiled = compile_file(path)
    model = compiled.model
    findings = compiled.findings
    if model.nbody < 2:
        raise BadFileError(f"{path} has no body, so it is not a robot", "Give the file that has the <worldbody>.")
    top_bodies = _robot_top_bodies(model, findings)
    floats = _is_free(model, top_bodies[0])
    base = top_bodies[0] if len(top_bodies) == 1 and (floats or not model.body_jntnum[top_bodies[0]]) else 0
    bodies = [body for body in range(1, model.nbody) if model.body_rootid[body] in top_bodies]
    names = {base: _WORLD} | {body: _body_name(model, body) for body in bodies}
    links = [read_link(compiled, body, name) if body else Link(name) for body, name in names.items()]
    joints: list[Joint] = []
    axes: dict[int, list[Joint]] = {}
    for body in list(names)[1:]:
        parent = names[model.body_parentid[body]]
        fixed = Joint(
            name=f"{names[body]}_fixed", kind="fixed", parent=parent, child=names[body], in_parent=pose_of(model, body)
        )
        body_axes = []
        for index in _joints_of(model, body):
            axes[index] = _read_axes(model, index, fixed)
            body_axes += axes[index]
        series, virtual_links = compound.chain_axes(body_axes or [fixed], fixed.in_parent)
        joints += series
        links += virtual_links
    balls = [index for index in axes if len(axes[index]) > 1]
    ball_names = [model.joint(index).name or f"joint{index}" for index in balls]
    findings += compound.split_findings(ball_names, [joint.name for index in balls for joint in axes[index]])
    transmissions = Transmissions(model, axes, names, joints)
    findings += [*transmissions.findings, *unread_values(model, names), *unread_attributes(compiled.roots)]
    declared = read_sensors(model, names)
    findings += declared.findings()
    if floats:
        findings.append(floating_base_finding(names[base]))
    filtered, filtered_colliders = collision_filters(model, {body: name for body, name in names.items() if body})
    no_contacts = model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    return assemble(
        RobotModel(
            name=path.stem,
            source=path,
            links=tuple(links),
            joints=tuple(transmissions.joints),
            root_pose=pose_of(model, base),
            loops=tuple(transmissions.loops),
            filtered=filtered,
            filtered_colliders=filtered_colliders,
            roots=(names[base],),
            tendons=tuple(transmissions.tendons),
            findings=tuple(findings),
            files=tuple(compiled.files),
            floats=floats,
            self_collisions=not no_contacts,
            home=_home_pose(model, axes),
            frames=read_frames(model, names),
            sensors=declared.sensors,
            floor=read_floor(model),
            actuator_order=_actuated_joints(model),
        ),
        compiled.in_degrees,
    )


def _body_name(model: Any, body: int) -> str:
    return model.body(body).name or f"body{body}"


def _actuated_joints(model: Any) -> tuple[str, ...]:
    joints = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT, 0]
    return tuple(dict.fromkeys(model.joint(index).name for index in joints))


def _joints_of(model: Any, body: int) -> range:
    return range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])


def _is_free(model: Any, body: int) -> bool:
    return any(model.jnt_type[index] == _JOINT.mjJNT_FREE for index in _joints_of(model, body))


def _robot_top_bodies(model: Any, findings: list[RobotFinding]) -> list[int]:
    """Return the bodies, directly under the world, whose trees are the robot. The rest is scenery.

    The robot is the tree with the most joints. If its base is fixed, any other fixed-base tree with joints is part of
    it.
    """
    top_bodies = [body for body in range(1, model.nbody) if model.body_parentid[body] == 0]
    counts = Counter(model.body_rootid[model.jnt_bodyid[model.jnt_type != _JOINT.mjJNT_FREE]].tolist())
    largest = max(top_bodies, key=lambda top: (counts[top], model.body_subtreemass[top]))
    kept = [
        top
        for top in top_bodies
        if top == largest or (counts[top] and not (_is_free(model, top) or _is_free(model, largest)))
    ]
    scenery = [_body_name(model, top) for top in top_bodies if top not in kept]
    scenery += [
        model.geom(index).name or f"geom{index}"
        for index in geoms_of(model, 0)
        if model.geom_type[index] != mujoco.mjtGeom.mjGEOM_PLANE
    ]
    if scenery:
        findings.append(left_out_finding(scenery))
    return kept


def _read_axes(model: Any, index: int, fixed: Joint) -> list[Joint]:
    """Read a MuJoCo joint, as one joint for each of its axes, as if its body had no other joint."""
    kind = model.jnt_type[index]
    name = model.joint(index).name or f"joint{index}"
    dof = model.jnt_dofadr[index]
    qpos_address = model.jnt_qposadr[index]
    pivot = transform(model.jnt_pos[index])
    lower, upper = model.jnt_range[index].tolist() if model.jnt_limited[index] else (-math.inf, math.inf)
    effort = float(np.abs(model.jnt_actfrcrange[index]).max()) if model.jnt_actfrclimited[index] else None
    joint = replace(
        fixed,
        name=name,
        kind="prismatic" if kind == _JOINT.mjJNT_SLIDE else "revolute",
        in_parent=fixed.in_parent @ pivot,
        in_child=pivot,
        lower=lower,
        upper=upper,
        drive=Drive(0.0, 0.0, effort),
        damping=float(model.dof_damping[dof]),
        friction=float(model.dof_frictionloss[dof]),
        armature=float(model.dof_armature[dof]),
        spring=float(model.jnt_stiffness[index]),
    )
    if kind == _JOINT.mjJNT_BALL:
        return [
            replace(joint, name=f"{name}_rot{letter}", axis=axis, lower=-upper)
            for letter, axis in compound.AXES.items()
        ]
    joint = replace(joint, axis=model.jnt_axis[index].copy(), spring_rest=float(model.qpos_spring[qpos_address]))
    # The body's pose in the file is where the joint is at `ref`, so its zero is that far back.
    reference = float(model.qpos0[qpos_address])
    return [replace(joint, in_parent=joint.in_parent @ inverse(joint.motion(reference)), reference=reference)]


def _home_pose(model: Any, axes: dict[int, list[Joint]]) -> dict[str, float]:
    """Return the positions of the keyframe `home`, or else of the first keyframe, or else of the reference pose."""
    keys = sorted(range(model.nkey), key=lambda key: model.key(key).name != "home")
    positions = model.key_qpos[keys[0]] if keys else model.qpos0
    return {
        joints[0].name: float(positions[model.jnt_qposadr[index]]) for index, joints in axes.items() if len(joints) == 1
    }
