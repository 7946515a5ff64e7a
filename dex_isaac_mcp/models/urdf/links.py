"""Reads a URDF's links: their masses and their shapes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from dex_isaac_mcp.config.findings import RobotFinding, error, info, warning
from dex_isaac_mcp.errors import BadFileError, CancelledError, LimitError, WorkbenchError, join_names
from dex_isaac_mcp.models.meshes import MeshFinder, MeshPart, check_triangles, read_collision_mesh, read_mesh
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import GREY, Geom, Inertial, Mesh
from dex_isaac_mcp.models.urdf.elements import ElementReader
from dex_isaac_mcp.models.xml_files import local_name

Color = tuple[float, float, float]

# For each kind of shape, what follows if one is left out.
_CONSEQUENCES = {"visual": "are not drawn", "collision": "touch nothing"}


class LinkReader:
    """Reads links one by one. A shape that cannot be read is left out, as urdfdom does, and becomes a finding.

    Attributes:
        files: The mesh files that have been read.
    """

    def __init__(self, path: Path, robot: Element, mesh_cache: Path | None) -> None:
        self._path = path
        self._mesh_cache = mesh_cache
        self._finder = MeshFinder(path)
        self._materials = {
            material.get("name"): material for material in robot.iter("material") if material.find("color") is not None
        }
        compiler = robot.find("mujoco/compiler")
        options = {} if compiler is None else compiler.attrib
        self._mesh_folder = path.parent / (options.get("meshdir") or options.get("assetdir") or "")
        self._meshes: dict[tuple[str, str], list[MeshPart] | WorkbenchError] = {}
        self._triangles = 0
        self._unreadable_meshes: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._bad_shapes: dict[str, dict[str, BadFileError]] = defaultdict(dict)
        self._with_empty_shapes: list[str] = []
        self.files: list[Path] = []

    def read(self, element: Element) -> Link:
        """Read one <link>."""
        reader = ElementReader(self._path, element)
        inertial = _read_inertial(reader, element.find("inertial"))
        shapes: dict[str, list[Geom]] = {"visual": [], "collision": []}
        for tag, geoms in shapes.items():
            for shape in element.findall(tag):
                try:
                    geoms += self._geoms(reader, shape)
                except BadFileError as fault:
                    self._bad_shapes[tag].setdefault(reader.name, fault)
        return Link(reader.name, inertial, tuple(shapes["visual"]), tuple(shapes["collision"]))

    def findings(self) -> Iterator[RobotFinding]:
        """Yield the findings on the shapes of all the links that have been read."""
        yield from self._finder.findings()
        for tag, consequence in _CONSEQUENCES.items():
            report = warning if tag == "visual" else error
            if unreadable := self._unreadable_meshes[tag]:
                references = list(dict.fromkeys(reference for _, reference in unreadable))
                first = self._meshes[tag, references[0]]
                assert isinstance(first, WorkbenchError)
                message = (
                    f"{len(references)} {tag} mesh file(s) cannot be loaded, so those shapes {consequence}. The first "
                    f"problem: {first.message}."
                )
                yield report("missing_mesh", (link for link, _ in unreadable), message, first.hint)
            if bad := self._bad_shapes[tag]:
                first = next(iter(bad.values()))
                message = (
                    f"A <{tag}> of {join_names(bad, 4)} cannot be read, so those shapes {consequence}. The first "
                    f"problem: {first.message}."
                )
                yield report("bad_shape", bad, message, first.hint)
        if links := self._with_empty_shapes:
            message = (
                "These links have a <visual> or a <collision> with no shape in it, which is skipped: "
                f"{join_names(links, 4)}."
            )
            yield info("empty_shape", links, message, "Give that element a shape, or remove it.")

    def _geoms(self, reader: ElementReader, element: Element) -> list[Geom]:
        shape = element.find("geometry/*")
        if shape is None or (shape.tag == "mesh" and not shape.get("filename", "").strip()):
            self._with_empty_shapes.append(reader.name)
            return []
        kind = local_name(shape.tag)
        pose = reader.origin(element)
        color = self._color(reader, element.find("material"))
        if kind == "mesh":
            return [replace(geom, pose=pose) for geom in self._mesh(reader, shape, element.tag, color)]
        if kind == "box":
            geom = Geom("box", tuple(edge / 2 for edge in reader.numbers(shape, "size", None, 3)))
        elif kind == "sphere":
            geom = Geom("sphere", (reader.number(shape, "radius", None),))
        elif kind in ("cylinder", "capsule"):
            size = reader.number(shape, "radius", None), reader.number(shape, "length", None) / 2
            geom = Geom("cylinder" if kind == "cylinder" else "capsule", size)
        else:
            raise reader.bad_file(f"has the unknown shape <{kind}>", "Use box, sphere, cylinder, capsule or mesh.")
        return [replace(geom, pose=pose, color=color or GREY)]

    def _color(self, reader: ElementReader, material: Element | None) -> Color | None:
        if material is not None and material.find("color") is None:
            material = self._materials.get(material.get("name"))
        if material is not None:
            with suppress(BadFileError):  # A bad colour is no reason to lose the shape.
                red, green, blue, _ = np.clip(reader.numbers(material.find("color"), "rgba", None, 4), 0, 1).tolist()
                return red, green, blue
        return None

    def _mesh(self, reader: ElementReader, shape: Element, tag: str, color: Color | None) -> list[Geom]:
        reference = shape.get("filename", "")
        if (tag, reference) not in self._meshes:
            self._meshes[tag, reference] = self._read_mesh_file(reference, tag)
        parts = self._meshes[tag, reference]
        if isinstance(parts, WorkbenchError):
            self._unreadable_meshes[tag].append((reader.name, reference))
            return []
        self._triangles += sum(len(part.mesh.faces) for part in parts)
        check_triangles(self._triangles, self._path)
        count = 3 if len(shape.get("scale", "").split()) > 1 else 1  # One number scales all three axes.
        scale = np.array(reader.numbers(shape, "scale", "1", count))
        winding = -1 if np.prod(scale) < 0 else 1
        return [
            Geom("mesh", mesh=Mesh(mesh.vertices * scale, mesh.faces[:, ::winding]), color=mesh_color or color or GREY)
            for mesh, mesh_color in parts
        ]

    def _read_mesh_file(self, reference: str, tag: str) -> list[MeshPart] | WorkbenchError:
        try:
            file = self._find(reference)
            self.files.append(file)
            read = read_mesh if tag == "visual" else read_collision_mesh
            return read(file, self._mesh_cache)
        except (LimitError, CancelledError):
            raise
        except WorkbenchError as fault:
            return fault

    def _find(self, reference: str) -> Path:
        """Find a mesh, also as MuJoCo does: in its `meshdir`, and perhaps by only the last part of the reference."""
        try:
            return self._finder.find(reference, list(dict.fromkeys([self._path.parent, self._mesh_folder])))
        except WorkbenchError:
            stripped = self._mesh_folder / reference.replace("\\", "/").rpartition("/")[2]
            if self._mesh_folder != self._path.parent and stripped.is_file():
                return stripped
            raise


def _read_inertial(reader: ElementReader, element: Element | None) -> Inertial:
    if element is None:
        return Inertial()
    tensor = element.find("inertia")
    xx, xy, xz, yy, yz, zz = (reader.number(tensor, name) for name in ("ixx", "ixy", "ixz", "iyy", "iyz", "izz"))
    inertia = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    return Inertial(reader.number(element.find("mass"), "value"), inertia=inertia).moved(reader.origin(element))
