"""Reads USD shapes, with their colour and friction."""

from dataclasses import replace

import numpy as np
from pxr import Usd, UsdGeom, UsdShade

from dex_isaac_mcp.errors import BadFileError
from dex_isaac_mcp.models.meshes import check_triangles
from dex_isaac_mcp.models.shapes import DEFAULT_FRICTION, GREY, Geom, Mesh, cone
from dex_isaac_mcp.models.transforms import Array, apply, axis_angle_matrix, split_scale, transform
from dex_isaac_mcp.models.usd.stage import Prim, value

SHAPES = ("Mesh", "Cube", "Sphere", "Cylinder", "Capsule", "Cone")

_Z_TO_AXIS = {
    "X": axis_angle_matrix((0, 1, 0), np.pi / 2),
    "Y": axis_angle_matrix((1, 0, 0), -np.pi / 2),
    "Z": np.eye(3),
}
_COLOR_INPUTS = ("diffuseColor", "diffuse_color_constant", "base_color", "diffuse_reflection_color")


def is_drawn(prim: Prim) -> bool:
    """Return whether a prim is visible in an ordinary render."""
    image = UsdGeom.Imageable(prim)
    return image.ComputeVisibility() != "invisible" and image.ComputePurpose() in ("default", "render")


def read_shape(file: object, prim: Prim, placement: Array) -> Geom:
    """Read a prim whose type is in `SHAPES`.

    Args:
        file: The USD file, for error messages.
        placement: The matrix from the prim's coordinates to its link's, including any scale.
    """
    kind = prim.GetTypeName()
    if kind == "Mesh":
        geom = Geom("mesh", mesh=_read_mesh(file, prim))
    elif kind == "Cube":
        geom = Geom("box", (value(prim, "size") / 2,) * 3)
    elif kind == "Sphere":
        geom = Geom("sphere", (value(prim, "radius"),))
    else:
        radius, height = value(prim, "radius"), value(prim, "height")
        placement = placement @ transform(rotation=_Z_TO_AXIS.get(value(prim, "axis"), np.eye(3)))
        if kind == "Cone":
            geom = Geom("mesh", mesh=cone(radius, height))
        else:
            geom = Geom("cylinder" if kind == "Cylinder" else "capsule", (radius, height / 2))
    return replace(
        _apply_placement(geom, placement), color=_color(prim), friction=material_value(prim, "dynamicFriction")
    )


def material_value(prim: Prim, name: str) -> float:
    """Return a property of the physics material that is bound to a prim, or that property's default."""
    material = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial("physics")[0]
    default = DEFAULT_FRICTION if name == "dynamicFriction" else 0.0
    return float(value(material.GetPrim(), f"physics:{name}", default)) if material else default


def _apply_placement(geom: Geom, placement: Array) -> Geom:
    """Move and scale a shape. A primitive stays one if the scale allows it, and otherwise becomes a mesh."""
    pose, scale = split_scale(placement)
    x, y, z = np.abs(scale).tolist()
    if np.allclose(pose[:3, :3] * scale, placement[:3, :3], rtol=0, atol=1e-4 * max(x, y, z)):
        if geom.kind == "box":
            return Geom("box", (geom.size[0] * x, geom.size[1] * y, geom.size[2] * z), pose)
        if geom.kind != "mesh" and np.allclose([y, x if geom.kind == "cylinder" else z], x, rtol=1e-4, atol=0):
            return Geom(geom.kind, (geom.size[0] * x, *(half * z for half in geom.size[1:])), pose)
    vertices, faces = geom.triangles()
    return Geom("mesh", mesh=Mesh(apply(placement, vertices), faces[:, ::-1] if scale[0] < 0 else faces))


def _read_mesh(file: object, prim: Prim) -> Mesh:
    points = np.array(value(prim, "points", []), float).reshape(-1, 3)
    counts, indices = (np.array(value(prim, name, []), int) for name in ("faceVertexCounts", "faceVertexIndices"))
    in_range = ((indices >= 0) & (indices < len(points))).all() and (counts >= 0).all()
    if counts.sum() != len(indices) or not in_range or not np.isfinite(points).all():
        raise BadFileError(f"{file}: the mesh {prim.GetPath()} has corrupt points or faces", "Export the mesh again.")
    fans = np.maximum(counts - 2, 0)  # Each polygon becomes a fan of this many triangles.
    check_triangles(int(fans.sum()), f"{file}: the mesh {prim.GetPath()}")
    first = np.repeat(np.cumsum(counts) - counts, fans)
    turn = np.arange(fans.sum()) - np.repeat(np.cumsum(fans) - fans, fans)
    faces = indices[np.column_stack([first, first + turn + 1, first + turn + 2])]
    return Mesh(points, faces[:, ::-1] if value(prim, "orientation") == "leftHanded" else faces)


def _color(prim: Prim) -> tuple[float, float, float]:
    """Return the first diffuse colour in the bound material, or else the display colour. USD's colours are linear."""
    candidates = []
    for holder in (prim, *(child for child in prim.GetChildren() if child.GetTypeName() == "GeomSubset")):
        if material := UsdShade.MaterialBindingAPI(holder).ComputeBoundMaterial()[0]:
            shaders = Usd.PrimRange(material.GetPrim(), Usd.TraverseInstanceProxies())
            candidates += [value(shader, f"inputs:{name}") for shader in shaders for name in _COLOR_INPUTS]
    if display := UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance("displayColor"):
        candidates += list(display.Get() or [])[:1]
    for linear in candidates:
        if np.shape(linear) == (3,):
            red, green, blue = (np.nan_to_num(np.array(linear, float)).clip(0, 1) ** (1 / 2.2)).tolist()
            return red, green, blue
    return GREY
