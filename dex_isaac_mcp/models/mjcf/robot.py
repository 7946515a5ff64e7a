"""Which bodies of an MJCF file are the robot, and their joints."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from dex_isaac_mcp.config.findings import Finding
from dex_isaac_mcp.config.joints import Drive
from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.models import compound
from dex_isaac_mcp.models.assemble import assemble, floating_base, left_out
from dex_isaac_mcp.models.mjcf.bodies import collision_filters, geoms_of, pose_of, read_link
from dex_isaac_mcp.models.mjcf.compiling import compile_file
from dex_isaac_mcp.models.mjcf.transmissions import Transmissions
from dex_isaac_mcp.models.mjcf.unread import unread_attributes, unread_values
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.transforms import inverse, transform

_WORLD = "(world)"
_JOINT = mujoco.mjtJoint


def read_mjcf(path: Path) -> RobotModel:
    compiled = compile_file(path)
    model, findings = compiled.model, compiled.findings
    if model.nbody < 2:
        raise BadFileError(f"{path} has no body, so it is not a robot", "Give the file that has the <worldbody>.")
    tops = _robot_tops(model, findings)
    floats = _is_free(model, tops[0])
    base = tops[0] if len(tops) == 1 and (floats or not model.body_jntnum[tops[0]]) else 0
    bodies = [body for body in range(1, model.nbody) if model.body_rootid[body] in tops]
    names = {base: _WORLD} | {body: _name(model, body) for body in bodies}
    links = [read_link(compiled, body, name) if body else Link(name) for body, name in names.items()]
    joints: list[Joint] = []
    axes: dict[int, list[Joint]] = {}
    for body in list(names)[1:]:
        ends = {"parent": names[model.body_parentid[body]], "child": names[body], "in_parent": pose_of(model, body)}
        fixed = Joint(name=f"{names[body]}_fixed", kind="fixed", **ends)  # type: ignore[arg-type]
        own = {index: _axes(model, index, fixed) for index in _joints_of(model, body)}
        series, between = compound.in_series(
            [joint for each in own.values() for joint in each] or [fixed], fixed.in_parent
        )
        joints += series
        links += between
        axes |= own
    balls = [index for index, each in axes.items() if len(each) > 1]
    findings += compound.disclosure(
        [model.joint(i).name or f"joint{i}" for i in balls], [j.name for i in balls for j in axes[i]]
    )
    ties = Transmissions(model, axes, names, joints)
    findings += [*ties.findings, *unread_values(model, names), *unread_attributes(compiled.roots)]
    if floats:
        findings.append(floating_base(names[base]))
    filtered, filtered_colliders = collision_filters(model, {body: name for body, name in names.items() if body})
    no_contacts = model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    return assemble(
        RobotModel(
            name=path.stem,
            source=path,
            links=tuple(links),
            joints=tuple(ties.joints),
            root_pose=pose_of(model, base),
            loops=tuple(ties.loops),
            filtered=filtered,
            filtered_colliders=filtered_colliders,
            roots=(names[base],),
            tendons=tuple(ties.tendons),
            findings=tuple(findings),
            files=tuple(compiled.files),
            floats=floats,
            self_collisions=not no_contacts,
            home=_home(model, axes),
        ),
        compiled.in_degrees,
    )


def _name(model: Any, body: int) -> str:
    return model.body(body).name or f"body{body}"


def _joints_of(model: Any, body: int) -> range:
    return range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])


def _is_free(model: Any, body: int) -> bool:
    return any(model.jnt_type[index] == _JOINT.mjJNT_FREE for index in _joints_of(model, body))


def _robot_tops(model: Any, findings: list[Finding]) -> list[int]:
    """The tree with the most joints, with any other that has joints and does not float. The rest is scenery."""
    tops = [body for body in range(1, model.nbody) if model.body_parentid[body] == 0]
    counts = Counter(model.body_rootid[model.jnt_bodyid[model.jnt_type != _JOINT.mjJNT_FREE]].tolist())
    largest = max(tops, key=lambda top: (counts[top], model.body_subtreemass[top]))
    kept = [
        top
        for top in tops
        if top == largest or (counts[top] and not (_is_free(model, top) or _is_free(model, largest)))
    ]
    scenery = [_name(model, top) for top in tops if top not in kept]
    scenery += [
        model.geom(i).name or f"geom{i}"
        for i in geoms_of(model, 0)
        if model.geom_type[i] != mujoco.mjtGeom.mjGEOM_PLANE
    ]
    if scenery:
        findings.append(left_out(scenery))
    return kept


def _axes(model: Any, index: int, fixed: Joint) -> list[Joint]:
    """As if no other joint were in its body."""
    kind, name = model.jnt_type[index], model.joint(index).name or f"joint{index}"
    dof, at, pivot = model.jnt_dofadr[index], model.jnt_qposadr[index], transform(model.jnt_pos[index])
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
        return [replace(joint, name=f"{name}_rot{x}", axis=axis, lower=-upper) for x, axis in compound.AXES.items()]
    joint = replace(joint, axis=model.jnt_axis[index].copy(), spring_rest=float(model.qpos_spring[at]))
    # The body's pose in the file is where the joint is at `ref`, so its zero is that far back.
    reference = float(model.qpos0[at])
    return [replace(joint, in_parent=joint.in_parent @ inverse(joint.motion(reference)), reference=reference)]


def _home(model: Any, axes: dict[int, list[Joint]]) -> dict[str, float]:
    """The keyframe `home`, or the first, or else the reference pose."""
    keys = sorted(range(model.nkey), key=lambda key: model.key(key).name != "home")
    positions = model.key_qpos[keys[0]] if keys else model.qpos0
    return {each[0].name: float(positions[model.jnt_qposadr[i]]) for i, each in axes.items() if len(each) == 1}
