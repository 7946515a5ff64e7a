"""A URDF as MuJoCo itself reads it. It is the baseline and the judge, and shares no code with our own models."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from dex_isaac_mcp.config.paths import find_file
from dex_isaac_mcp.models.transforms import Array


def read_urdf(path: Path, **compiler: str) -> Any:
    """Give the `MjSpec` of a URDF, with its package paths resolved."""
    urdf = ElementTree.parse(path).getroot()
    for mesh in urdf.iter("mesh"):
        mesh.set("filename", str(find_file(mesh.get("filename", ""), [path.parent])))
    ElementTree.SubElement(ElementTree.SubElement(urdf, "mujoco"), "compiler", {"strippath": "false", **compiler})
    return mujoco.MjSpec.from_string(ElementTree.tostring(urdf, encoding="unicode"))


class PlainArm:
    """An arm among fixed obstacles, which are given as the arguments of sim_spawn_object.

    Attributes:
        joints: The names of its revolute joints. Any sliding fingers are wide open.
    """

    def __init__(self, path: Path, obstacles: Iterable[Mapping[str, Any]] = (), floor: bool = False) -> None:
        spec = read_urdf(path, fusestatic="false")
        if floor:
            spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
        for each in obstacles:
            is_box = each["shape"] == "cuboid"
            size = np.array(each["size"]) / 2 if is_box else [each["radius"], each["height"] / 2, 0]
            kind = mujoco.mjtGeom.mjGEOM_BOX if is_box else mujoco.mjtGeom.mjGEOM_CYLINDER
            spec.worldbody.add_geom(type=kind, size=size, pos=each["pos"], quat=each["rot"])
        first = spec.joints[0].parent  # MuJoCo lets a fixed base collide with the link that is jointed to it.
        spec.add_exclude(bodyname1=first.parent.name, bodyname2=first.name)
        self._model = model = spec.compile()
        self._data = mujoco.MjData(model)
        is_revolute = model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE
        self.joints = [model.joint(int(index)).name for index in np.flatnonzero(is_revolute)]
        self.lower, self.upper = model.jnt_range[is_revolute].T
        self._data.qpos[~is_revolute] = model.jnt_range[~is_revolute, 1]
        self._positions = self._data.qpos[: len(self.joints)]

    def is_free(self, positions: Array | Sequence[float]) -> bool:
        self._positions[:] = positions
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        return not self._data.ncon

    def is_path_free(self, path: Array, step: float) -> bool:
        """Whether no point collides, with no joint moving more than `step` rad from one point to the next."""
        counts = (int(np.abs(second - first).max() / step) + 2 for first, second in pairwise(path))
        segments = (np.linspace(*ends, count) for ends, count in zip(pairwise(path), counts, strict=True))
        return all(self.is_free(point) for segment in segments for point in segment)

    def pose(self, link: str, positions: Array) -> tuple[Array, Array]:
        """A link's position and quaternion."""
        self.is_free(positions)
        body = self._data.body(link)
        return body.xpos.copy(), body.xquat.copy()
