"""The first env of a running Newton simulation, as a scene for the rasteriser or the browser."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dex_isaac_mcp.media.scene import Array, Part, Scene
from dex_isaac_mcp.models.shapes import Geom, Mesh, cone
from dex_isaac_mcp.models.transforms import from_quaternion, transform


class NewtonScene:
    def __init__(self, sim: Any) -> None:
        self._manager = sim.physics_manager
        if not hasattr(self._manager, "get_state_0"):
            raise SystemExit("error: on Isaac Lab 3 a clip needs Newton physics. Use `isaaclab play --video`.")
        import newton

        model = self._manager.get_model()
        self._bodies = np.flatnonzero(model.body_world.numpy() <= 0).tolist()
        kinds = [newton.GeoType(kind).name for kind in model.shape_type.numpy()]
        self._scene = Scene(tuple(self._parts(model, kinds, int(newton.ShapeFlags.VISIBLE))), "PLANE" in kinds)
        if not any(part.body >= 0 for part in self._scene.parts):
            raise SystemExit("error: the task's bodies have no shapes to draw")

    def view(self) -> tuple[Scene, Array]:
        """The last pose is the world's."""
        rows = self._manager.get_state_0().body_q.numpy()[self._bodies]
        return self._scene, np.array([*map(_pose, rows), np.eye(4)])

    def _parts(self, model: Any, kinds: list[str], visible_flag: int) -> Iterator[Part]:
        """A body with no visible shape is drawn by its colliders."""
        owners, scales, poses = model.shape_body.numpy(), model.shape_scale.numpy(), model.shape_transform.numpy()
        is_visible, colors = model.shape_flags.numpy() & visible_flag > 0, model.shape_color.numpy()
        dressed = set(owners[is_visible].tolist())
        for index in np.flatnonzero(model.shape_world.numpy() <= 0):
            owner, (x, y, z), pose = int(owners[index]), scales[index].tolist(), _pose(poses[index])
            match kinds[index] if is_visible[index] or owner not in dressed else None:
                case "BOX":
                    geom = Geom("box", (x, y, z), pose)
                case "SPHERE":
                    geom = Geom("sphere", (x,), pose)
                case "CAPSULE" | "CYLINDER" as kind:
                    geom = Geom("capsule" if kind == "CAPSULE" else "cylinder", (x, y), pose)
                case "CONE":
                    geom = Geom("mesh", (), pose, cone(x, 2 * y))
                case "MESH" | "CONVEX_MESH":
                    source = model.shape_source[index]
                    geom = Geom("mesh", (), pose, Mesh(source.vertices * (x, y, z), source.indices.reshape(-1, 3)))
                case _:
                    continue
            mesh, (red, green, blue) = geom.triangles(), colors[index].tolist()
            body = self._bodies.index(owner) if owner >= 0 else -1
            yield Part(body, mesh.vertices.astype("f4"), mesh.faces, (red, green, blue))


def _pose(row: Array) -> Array:
    """From a position and an x, y, z, w quaternion."""
    return transform(row[:3], from_quaternion(row[[6, 3, 4, 5]]))
