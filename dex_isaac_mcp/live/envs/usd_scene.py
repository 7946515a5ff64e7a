"""Describes one Isaac Lab env for drawing: its shapes come from the USD stage, and their poses from the physics.

This needs no renderer in the training process, and works the same on every physics back end.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pxr import Usd, UsdGeom, UsdPhysics

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.arrays import to_numpy
from dex_isaac_mcp.live.envs.scene_parts import geom_part, nearby_parts, poses_from_origin
from dex_isaac_mcp.media.drawable import Part, RenderScene
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import Array, from_quaternion, inverse, split_scale, transform
from dex_isaac_mcp.models.usd.geometry import SHAPES, is_drawn, read_shape


class UsdScene:
    """One env, to be drawn. The shapes are read from the first env, since the others may exist only in the physics."""

    def __init__(self, env: Any, index: int) -> None:
        scene = env.scene
        self._index = index
        self._stage = getattr(scene, "stage", None) or env.sim.stage
        self._transforms = UsdGeom.XformCache()
        self._assets = [*scene.articulations.values(), *scene.rigid_objects.values()]
        self._origin = to_numpy(scene.env_origins, index)
        bodies = {path: body for body, path in enumerate(self._body_paths(scene.env_prim_paths[0]))}
        first_env = self._stage.GetPrimAtPath(scene.env_prim_paths[0])
        terrain: Any = getattr(scene, "terrain", None) or getattr(env, "_terrain", None)
        is_flat = not terrain or terrain.cfg.terrain_type == "plane"
        # Terrain moves an env's origin, and leaves what is fixed in the env where it was made.
        this_env = None if is_flat else self._stage.GetPrimAtPath(scene.env_prim_paths[index])
        made_at = self._world_pose(this_env) if this_env else transform(self._origin)
        parts = list(self._parts(first_env, bodies, made_at @ inverse(self._world_pose(first_env))))
        if not any(part.body >= 0 for part in parts):
            raise UnsupportedError("this run has no pictures", "The bodies of its first env have no shapes to draw.")
        if is_flat:
            self._origin[2] = 0
        else:
            for prim in self._shapes(self._stage.GetPrimAtPath(terrain.cfg.prim_path)):
                parts += nearby_parts(self._read_geom(prim, np.eye(4)).triangles(), self._poses()[0][:3, 3])
        self._scene = RenderScene(tuple(parts), is_flat)

    def view(self) -> tuple[RenderScene, Array]:
        """The scene, and the present poses of its bodies."""
        return self._scene, poses_from_origin(self._poses(), self._origin)

    def _poses(self) -> list[Array]:
        """The pose of every body. Isaac Lab 3, whose tensors are behind a proxy, orders quaternions as x, y, z, w."""
        poses = []
        for asset in self._assets:
            rows = asset.data.body_link_pose_w
            order = [6, 3, 4, 5] if hasattr(rows, "torch") else [3, 4, 5, 6]
            poses += [transform(row[:3], from_quaternion(row[order])) for row in to_numpy(rows, self._index)]
        return poses

    def _body_paths(self, first_env: str) -> Iterator[Any]:
        """The bodies' paths in the first env, in the order of `_poses`. An asset's path has a pattern for the env."""
        for asset in self._assets:
            inside = asset.cfg.prim_path.replace("[^/]", ".").split("/")[first_env.count("/") + 1 :]
            root = self._stage.GetPrimAtPath("/".join([first_env, *inside])) or self._stage.GetPrimAtPath(first_env)
            prims = Usd.PrimRange(root, Usd.TraverseInstanceProxies())
            paths = {prim.GetName(): prim.GetPath() for prim in prims if prim.HasAPI(UsdPhysics.RigidBodyAPI)}
            yield from (paths.get(name, object()) for name in asset.body_names)

    def _parts(self, first_env: Any, bodies: dict[Any, int], to_this_env: Array) -> Iterator[Part]:
        """The shapes of the first env. A body that has no visual shapes is drawn by its colliders."""
        shapes: dict[Any, list[Any]] = {}
        for prim in self._shapes(first_env):
            owner = next((path for path in reversed(prim.GetPath().GetPrefixes()) if path in bodies), None)
            shapes.setdefault(owner, []).append(prim)
        for owner, prims in shapes.items():
            frame = to_this_env
            if owner:
                body_pose, _ = split_scale(self._world_pose(self._stage.GetPrimAtPath(owner)))
                frame = inverse(body_pose)
            for prim in list(filter(is_drawn, prims)) or (prims if owner else []):
                yield geom_part(bodies.get(owner, -1), self._read_geom(prim, frame))

    def _read_geom(self, prim: Any, frame: Array) -> Geom:
        return read_shape("the stage", prim, frame @ self._world_pose(prim))

    def _world_pose(self, prim: Any) -> Array:
        return np.array(self._transforms.GetLocalToWorldTransform(prim)).T

    @staticmethod
    def _shapes(root: Any) -> list[Any]:
        return [prim for prim in Usd.PrimRange(root, Usd.TraverseInstanceProxies()) if prim.GetTypeName() in SHAPES]
