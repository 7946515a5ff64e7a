"""A URDF's links: their mass and their shapes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from dex_isaac_mcp.config.findings import Finding, error, info, warning
from dex_isaac_mcp.errors import BadFileError, CancelledError, LimitError, WorkbenchError, join_names
from dex_isaac_mcp.models.mesh_paths import MeshFinder
from dex_isaac_mcp.models.meshes import Piece, check_triangles, read_collision_mesh, read_mesh
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.shapes import GREY, Geom, Inertial, Mesh
from dex_isaac_mcp.models.urdf.values import Values
from dex_isaac_mcp.models.xml_files import local_name

Color = tuple[float, float, float]

_EFFECTS = {"visual": "drawn", "collision": "simulated, so those shapes touch nothing"}


class LinkReader:
    """Reads links one by one. A shape that cannot be read is left out, as urdfdom leaves it out, and is a finding."""

    def __init__(self, path: Path, robot: Element, mesh_cache: Path | None) -> None:
        self._path, self._mesh_cache, self._finder = path, mesh_cache, MeshFinder(path)
        self._materials = {each.get("name"): each for each in robot.iter("material") if each.find("color") is not None}
        compiler = robot.find("mujoco/compiler")
        options = {} if compiler is None else compiler.attrib
        self._mesh_folder = path.parent / (options.get("meshdir") or options.get("assetdir") or "")
        self._meshes: dict[tuple[str, str], list[Piece] | WorkbenchError] = {}
        self._triangles = 0
        self._lost_meshes: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._bad_shapes: dict[str, dict[str, BadFileError]] = defaultdict(dict)
        self._empty: list[str] = []
        self.files: list[Path] = []

    def read(self, element: Element) -> Link:
        values, inertial = Values(self._path, element), Inertial()
        if (source := element.find("inertial")) is not None:
            tensor = source.find("inertia")
            moments = [[values.number(tensor, "i" + "".join(sorted(a + b))) for b in "xyz"] for a in "xyz"]
            inertial = Inertial(values.number(source.find("mass"), "value"), inertia=np.array(moments))
            inertial = inertial.moved(values.origin(source))
        shapes: dict[str, list[Geom]] = {tag: [] for tag in _EFFECTS}
        for tag, geoms in shapes.items():
            for each in element.findall(tag):
                try:
                    geoms += self._geoms(values, each)
                except BadFileError as fault:
                    self._bad_shapes[tag].setdefault(values.name, fault)
        return Link(values.name, inertial, tuple(shapes["visual"]), tuple(shapes["collision"]))

    def findings(self) -> Iterator[Finding]:
        yield from self._finder.findings()
        for tag, effect in _EFFECTS.items():
            report = warning if tag == "visual" else error
            if lost := self._lost_meshes[tag]:
                first, count = self._meshes[tag, lost[0][1]], len({reference for _, reference in lost})
                assert isinstance(first, WorkbenchError)
                message = f"{count} {tag} mesh file(s) cannot be {effect}. The first: {first.message}."
                yield report("missing_mesh", (link for link, _ in lost), message, first.hint)
            if bad := self._bad_shapes[tag]:
                fault = next(iter(bad.values()))
                message = f"A <{tag}> of {join_names(bad, 4)} cannot be {effect}. The first: {fault.message}."
                yield report("bad_shape", bad, message, fault.hint)
        if self._empty:
            message = f"A <visual> or a <collision> with no shape in it is skipped, on {join_names(self._empty, 4)}."
            yield info("empty_shape", self._empty, message, "Give it a shape, or remove it.")

    def _geoms(self, values: Values, element: Element) -> list[Geom]:
        shape = element.find("geometry/*")
        if shape is None or (shape.tag == "mesh" and not shape.get("filename", "").strip()):
            self._empty.append(values.name)
            return []
        kind, pose = local_name(shape.tag), values.origin(element)
        color = self._color(values, element.find("material"))
        if kind == "mesh":
            return [replace(geom, pose=pose) for geom in self._mesh(values, shape, element.tag, color)]
        if kind == "box":
            geom = Geom("box", tuple(edge / 2 for edge in values.numbers(shape, "size", None, 3)))
        elif kind == "sphere":
            geom = Geom("sphere", (values.number(shape, "radius", None),))
        elif kind in ("cylinder", "capsule"):
            size = values.number(shape, "radius", None), values.number(shape, "length", None) / 2
            geom = Geom("cylinder" if kind == "cylinder" else "capsule", size)
        else:
            raise values.fault(f"has the unknown shape <{kind}>", "Use box, sphere, cylinder, capsule or mesh.")
        return [replace(geom, pose=pose, color=color or GREY)]

    def _color(self, values: Values, material: Element | None) -> Color | None:
        if material is not None and material.find("color") is None:
            material = self._materials.get(material.get("name"))
        if material is not None:
            with suppress(BadFileError):  # A colour is not worth the shape.
                red, green, blue, _ = np.clip(values.numbers(material.find("color"), "rgba", None, 4), 0, 1).tolist()
                return red, green, blue
        return None

    def _mesh(self, values: Values, shape: Element, tag: str, color: Color | None) -> list[Geom]:
        reference = shape.get("filename", "")
        if (tag, reference) not in self._meshes:
            self._meshes[tag, reference] = self._pieces(reference, tag)
        if isinstance(pieces := self._meshes[tag, reference], WorkbenchError):
            self._lost_meshes[tag].append((values.name, reference))
            return []
        self._triangles += sum(len(piece.mesh.faces) for piece in pieces)
        check_triangles(self._triangles, self._path)
        scale = np.array(values.numbers(shape, "scale", "1", 3 if len(shape.get("scale", "").split()) > 1 else 1))
        winding = -1 if np.prod(scale) < 0 else 1
        return [
            Geom("mesh", mesh=Mesh(mesh.vertices * scale, mesh.faces[:, ::winding]), color=own or color or GREY)
            for mesh, own in pieces
        ]

    def _pieces(self, reference: str, tag: str) -> list[Piece] | WorkbenchError:
        try:
            self.files.append(file := self._find(reference))
            return (read_mesh if tag == "visual" else read_collision_mesh)(file, self._mesh_cache)
        except (LimitError, CancelledError):
            raise
        except WorkbenchError as fault:
            return fault

    def _find(self, reference: str) -> Path:
        """MuJoCo looks in its `meshdir`, and may keep only the last part of the reference."""
        try:
            return self._finder.find(reference, list(dict.fromkeys([self._path.parent, self._mesh_folder])))
        except WorkbenchError:
            stripped = self._mesh_folder / reference.replace("\\", "/").rpartition("/")[2]
            if self._mesh_folder != self._path.parent and stripped.is_file():
                return stripped
            raise
