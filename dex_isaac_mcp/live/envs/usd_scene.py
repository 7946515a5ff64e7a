"""One env of Isaac Lab, to be drawn: its shapes from the USD stage, and their poses from the physics.

So it needs no renderer in the training process, and is the same on every physics back end.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pxr import Usd, UsdGeom, UsdPhysics

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.arrays import to_numpy
from dex_isaac_mcp.live.envs.scenery import about_origin, near, part_of
from dex_isaac_mcp.media.drawable import Array, Part, RenderScene
from dex_isaac_mcp.models.shapes import Geom
from dex_isaac_mcp.models.transforms import from_quaternion, inverse, split_scale, transform
from dex_isaac_mcp.models.usd.geometry import SHAPES, is_drawn, read_shape


class UsdScene:
    """The shapes are the first env's, since the others may exist in the physics alone."""

    def __init__(self, env: Any, index: int) -> None:
        scene, self._index = env.scene, index
        self._stage, self._transforms = getattr(scene, "stage", None) or env.sim.stage, UsdGeom.XformCache()
        self._assets = [*scene.articulations.values(), *scene.rigid_objects.values()]
        self._origin = to_numpy(scene.env_origins, index)
        bodies = {path: place for place, path in enumerate(self._body_paths(scene.env_prim_paths[0]))}
        home = self._stage.GetPrimAtPath(scene.env_prim_paths[0])
        terrain: Any = getattr(scene, "terrain", None) or getattr(env, "_terrain", None)
        is_flat = not terrain or terrain.cfg.terrain_type == "plane"
        # Terrain moves an env's origin, and leaves what is fixed in the env where it was made.
        own = None if is_flat else self._stage.GetPrimAtPath(scene.env_prim_paths[index])
        made_at = self._world(own) if own else transform(self._origin)
        parts = list(self._parts(home, bodies, made_at @ inverse(self._world(home))))
        if not any(part.body >= 0 for part in parts):
            raise UnsupportedError("this run has no pictures", "The bodies of its first env have no shapes.")
        for prim in () if is_flat else self._shapes(self._stage.GetPrimAtPath(terrain.cfg.prim_path)):
            parts += near(self._read(prim, np.eye(4)).triangles(), self._poses()[0][:3, 3])
        self._scene = RenderScene(tuple(parts), is_flat)
        self._origin[2] *= not is_flat

    def view(self) -> tuple[RenderScene, Array]:
        return self._scene, about_origin(self._poses(), self._origin)

    def _poses(self) -> list[Array]:
        """Isaac Lab 3, whose tensors are behind a proxy, has its quaternions as x, y, z, w."""
        poses = []
        for asset in self._assets:
            rows = asset.data.body_link_pose_w
            order = [6, 3, 4, 5] if hasattr(rows, "torch") else [3, 4, 5, 6]
            poses += [transform(row[:3], from_quaternion(row[order])) for row in to_numpy(rows, self._index)]
        return poses

    def _body_paths(self, home: str) -> Iterator[Any]:
        """In the order of `_poses`. An asset's own path has a pattern in the place of the env's name."""
        for asset in self._assets:
            inside = asset.cfg.prim_path.replace("[^/]", ".").split("/")[home.count("/") + 1 :]
            root = self._stage.GetPrimAtPath("/".join([home, *inside])) or self._stage.GetPrimAtPath(home)
            prims = Usd.PrimRange(root, Usd.TraverseInstanceProxies())
            paths = {prim.GetName(): prim.GetPath() for prim in prims if prim.HasAPI(UsdPhysics.RigidBodyAPI)}
            yield from (paths.get(name, object()) for name in asset.body_names)

    def _parts(self, home: Any, bodies: dict[Any, int], to_here: Array) -> Iterator[Part]:
        """A body that has nothing to show is drawn by its colliders."""
        shapes: dict[Any, list[Any]] = {}
        for prim in self._shapes(home):
            owner = next((path for path in reversed(prim.GetPath().GetPrefixes()) if path in bodies), None)
            shapes.setdefault(owner, []).append(prim)
        for owner, prims in shapes.items():
            frame = inverse(split_scale(self._world(self._stage.GetPrimAtPath(owner)))[0]) if owner else to_here
            for prim in list(filter(is_drawn, prims)) or (prims if owner else []):
                yield part_of(bodies.get(owner, -1), self._read(prim, frame))

    def _read(self, prim: Any, frame: Array) -> Geom:
        return read_shape("the stage", prim, frame @ self._world(prim))

    def _world(self, prim: Any) -> Array:
        return np.array(self._transforms.GetLocalToWorldTransform(prim)).T

    @staticmethod
    def _shapes(root: Any) -> list[Any]:
        return [prim for prim in Usd.PrimRange(root, Usd.TraverseInstanceProxies()) if prim.GetTypeName() in SHAPES]
