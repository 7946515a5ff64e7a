"""Leaves out of a scene what training can do without: most colliders, and joints that only hold still."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.models.kinematics import carried_weights, link_poses
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.tasks.scene import TaskScene

_LIGHT = 0.2  # A joint that carries more than this share of the mass, as a waist does, gives way too much to weld.


def training_setup(scene: TaskScene, dt: float, moved: Collection[str], simple_colliders: bool) -> Setup:
    """The scene's setup, with what training leaves out for speed."""
    setup = scene.setup
    model, solver = setup.model, replace(setup.solver, soft_contacts=False)
    start = setup.start_by_name()
    if simple_colliders and scene.colliders is not None:
        links = [replace(link, colliders=scene.colliders.get(link.name, ())) for link in model.links]
        model = replace(model, links=tuple(links), filtered_colliders=())
        solver = replace(solver, self_collisions=solver.self_collisions and scene.keeps_self_collisions)
        if scene.welds_idle_joints:
            model = _with_joints_welded(model, {name: start[name] for name in _idle_joints(scene, moved)})
    positions = np.array([start[joint.name] for joint in model.movable])
    return replace(setup, model=model, start=positions, dt=dt, solver=solver)


def _idle_joints(scene: TaskScene, moved: Collection[str]) -> set[str]:
    """The joints that a drive holds still, that carry little, and that nothing ties to another."""
    model, roles = scene.setup.model, scene.robot.roles
    tied = {*model.in_loops, *(name for tendon in model.tendons for name in tendon.coefficients)}
    tied |= {joint.mimic.leader for joint in model.movable if joint.mimic}
    tied |= {coupling.leader for coupling in roles.couplings}
    masses = {link: mass for link, (mass, _) in carried_weights(model, link_poses(model, {})).items()}
    heavy = {joint.name for joint in model.movable if masses[joint.child] > _LIGHT * masses[model.links[0].name]}
    return set(roles.driven) - set(moved) - tied - heavy


def _with_joints_welded(model: RobotModel, positions: dict[str, float]) -> RobotModel:
    joints = [
        replace(joint, kind="fixed", in_parent=joint.in_parent @ joint.motion(positions[joint.name]))
        if joint.name in positions
        else joint
        for joint in model.joints
    ]
    return replace(model, joints=tuple(joints))
