"""What is drawn of one env of a task."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp.engines.base import render_scene_of
from dex_isaac_mcp.media.drawable import FLOOR, Part, RenderScene
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.transforms import Array, from_quaternion, transform
from dex_isaac_mcp.tasks.env import TaskEnv


class TaskCamera:
    """Gives the scene and the poses of any env of a task. The robot has its own looks, and not the simple colliders."""

    def __init__(self, env: TaskEnv) -> None:
        self._env = env
        scene = env.scene
        drawn = render_scene_of(scene.setup, list(scene.props.values()))
        links = len(scene.setup.model.links)
        markers = [
            Part(body, *marker.triangles(), marker.color)
            for body, marker in enumerate(scene.markers, links + len(scene.props))
        ]
        self._scene = RenderScene((*drawn.parts, *markers), drawn.ground, range(links) if scene.legs else None)
        self._with_ground: dict[tuple[int, int], RenderScene] = {}

    def view(self, index: int) -> tuple[RenderScene, Array]:
        env, sim = self._env, self._env.sim
        setup = env.scene.setup
        positions = dict(zip(sim.joint_names, sim.joint_pos[index].tolist(), strict=True))
        links = link_poses(replace(setup.model, root_pose=_pose(sim.root_pose[index])), positions)
        poses = np.array([*links.values(), *(_pose(pose[index]) for pose in sim.prop_pose.values())])
        if env.config.draw:
            poses = env.config.draw(env, index, poses)
        if not env.scene.terrain:
            return self._scene, poses
        ground = int(sim.terrain_kinds[index]), int(sim.terrain_levels[index])
        if ground not in self._with_ground:
            parts = (*self._scene.parts, Part(-1, *env.scene.terrain.mesh(*ground), FLOOR))
            self._with_ground[ground] = replace(self._scene, parts=parts, ground=False)
        return self._with_ground[ground], np.concatenate([poses, [np.eye(4)]])


def _pose(numbers: Array) -> Array:
    return transform(numbers[:3], from_quaternion(numbers[3:]))
