"""URDF into the neutral model."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from dex_isaac_mcp.errors import BadFileError, UnsupportedError, WorkbenchError, listed, shown, suggestion
from dex_isaac_mcp.models.assemble import assemble
from dex_isaac_mcp.models.meshes import Piece, read_mesh
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.shapes import GREY, Geom, Inertial, Mesh
from dex_isaac_mcp.models.transforms import Array, about, transform
from dex_isaac_mcp.robot.joints import Drive, Mimic
from dex_isaac_mcp.robot.paths import find_file

_KINDS: dict[str, Literal["revolute", "prismatic", "fixed"]] = {
    "revolute": "revolute",
    "continuous": "revolute",
    "prismatic": "prismatic",
    "fixed": "fixed",
}


def read_urdf(path: Path, mesh_cache: Path | None) -> RobotModel:
    return _Reader(path, mesh_cache).read()


def _parse_xml(path: Path) -> Element:
    raw = path.read_bytes()
    if b"<!ENTITY" in raw.replace(b"\0", b""):
        raise BadFileError(f"{path} declares XML entities, which are not read", "Write their values out in full.")
    try:
        robot = ElementTree.fromstring(raw)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadFileError(f"{path} is not valid XML: {error}", "Correct that place, or export it again.") from None
    if robot.tag == "mujoco":
        raise UnsupportedError(f"{path} is MJCF, which is not read", "Give the robot as USD or URDF.")
    if robot.tag != "robot":
        raise BadFileError(f"{path} is not a URDF: its top element is {shown(robot.tag)}", "It must be <robot>.")
    if any("xacro}" in child.tag for part in (robot, *robot.findall("link")) for child in part):
        raise UnsupportedError(f"{path} has xacro macros", "Expand them first: `xacro FILE > robot.urdf`.")
    return robot


class _Reader:
    def __init__(self, path: Path, mesh_cache: Path | None) -> None:
        self.path, self.mesh_cache = path, mesh_cache
        self.robot = _parse_xml(path)
        self.subject = "a material"
        self.materials = {each.get("name"): each for each in self.robot.iter("material") if len(each.findall("color"))}
        self.meshes: dict[str, list[Piece]] = {}
        self.files = [path]
        self.unread: dict[str, WorkbenchError] = {}
        self.lost: dict[str, list[str]] = {"visual": [], "collision": []}

    def read(self) -> RobotModel:
        links = [self._link(element) for element in self.robot.findall("link")]
        if not links:
            raise BadFileError(f"{self.path} has no <link>", "Check that it is the robot's file.")
        names = {link.name for link in links}
        joints = [self._joint(element, names) for element in self.robot.findall("joint")]
        children = {joint.child for joint in joints}
        links.sort(key=lambda link: link.name in children)
        warnings = []
        for tag, effect in (("visual", "drawn"), ("collision", "simulated, so those shapes touch nothing")):
            if files := list(dict.fromkeys(self.lost[tag])):
                warnings.append(
                    f"{len(files)} {tag} mesh file(s) cannot be {effect}. The first: {self.unread[files[0]]}"
                )
        draft = RobotModel(self.robot.get("name") or self.path.stem, self.path, tuple(links), tuple(joints))
        return assemble(replace(draft, roots=(links[0].name,), warnings=tuple(warnings), files=tuple(self.files)))

    def _fault(self, problem: str, fix: str) -> BadFileError:
        return BadFileError(f"{self.path}: {self.subject} {problem}", fix)

    def _name(self, element: Element) -> str:
        name = element.get("name")
        self.subject = f"the {element.tag} {name}" if name else f"a {element.tag}"
        if not name:
            raise self._fault("has no name", "Give it one.")
        return name

    def _numbers(self, element: Element | None, attribute: str, default: str | None, count: int) -> list[float]:
        text = default if element is None else element.get(attribute, default)
        try:
            values = [float(word) for word in (text or "").split()]
        except ValueError:
            values = []
        if len(values) != count or not all(map(math.isfinite, values)):
            found = f"no {attribute}" if text is None else f"{attribute}={shown(text)}"
            raise self._fault(f"has {found}", f"Give {count} finite number(s), with decimal points, between spaces.")
        return values

    def _number(self, element: Element | None, attribute: str, default: str | None = "0") -> float:
        return self._numbers(element, attribute, default, 1)[0]

    def _origin(self, owner: Element) -> Array:
        origin = owner.find("origin")
        roll, pitch, yaw = self._numbers(origin, "rpy", "0 0 0", 3)
        rotation = about((0, 0, 1), yaw) @ about((0, 1, 0), pitch) @ about((1, 0, 0), roll)
        return transform(self._numbers(origin, "xyz", "0 0 0", 3), rotation)

    def _link(self, element: Element) -> Link:
        name, inertial = self._name(element), Inertial()
        if (source := element.find("inertial")) is not None:
            tensor = source.find("inertia")
            moments = [[self._number(tensor, "i" + "".join(sorted(a + b))) for b in "xyz"] for a in "xyz"]
            inertial = Inertial(self._number(source.find("mass"), "value"), inertia=np.array(moments))
            inertial = inertial.moved(self._origin(source))
        visuals, colliders = (tuple(g for each in element.findall(tag) for g in self._geoms(each)) for tag in self.lost)
        return Link(name, inertial, visuals, colliders)

    def _geoms(self, element: Element) -> list[Geom]:
        shape = element.find("geometry/*")
        if shape is None:
            raise self._fault(f"has a <{element.tag}> with no geometry", "Give it a shape, or remove it.")
        pose, color = self._origin(element), self._color(element.find("material"))
        if shape.tag == "mesh":
            return [replace(geom, pose=pose) for geom in self._mesh(shape, element.tag, color)]
        if shape.tag == "box":
            geom = Geom("box", tuple(edge / 2 for edge in self._numbers(shape, "size", None, 3)))
        elif shape.tag == "sphere":
            geom = Geom("sphere", (self._number(shape, "radius", None),))
        elif shape.tag in ("cylinder", "capsule"):
            size = self._number(shape, "radius", None), self._number(shape, "length", None) / 2
            geom = Geom("cylinder" if shape.tag == "cylinder" else "capsule", size)
        else:
            raise self._fault(f"has the unknown shape <{shape.tag}>", "Use box, sphere, cylinder, capsule or mesh.")
        return [replace(geom, pose=pose, color=color or GREY)]

    def _color(self, material: Element | None) -> tuple[float, float, float] | None:
        if material is not None and material.find("color") is None:
            material = self.materials.get(material.get("name"))
        if material is None:
            return None
        red, green, blue, _ = np.clip(self._numbers(material.find("color"), "rgba", None, 4), 0, 1).tolist()
        return red, green, blue

    def _mesh(self, shape: Element, tag: str, color: tuple[float, float, float] | None) -> list[Geom]:
        reference = shape.get("filename", "")
        if reference not in self.meshes and reference not in self.unread:
            try:
                self.files.append(find_file(reference, [self.path.parent]))
                self.meshes[reference] = read_mesh(self.files[-1], self.mesh_cache)
            except WorkbenchError as error:
                self.unread[reference] = error
        if reference in self.unread:
            self.lost[tag].append(reference)
            return []
        scale = np.array(self._numbers(shape, "scale", "1", 3 if len(shape.get("scale", "").split()) > 1 else 1))
        winding = -1 if np.prod(scale) < 0 else 1
        pieces = self.meshes[reference] if tag == "visual" else [Piece(_merged(self.meshes[reference]), None)]
        return [
            Geom("mesh", mesh=Mesh(mesh.vertices * scale, mesh.faces[:, ::winding]), color=own or color or GREY)
            for mesh, own in pieces
        ]

    def _joint(self, element: Element, links: set[str]) -> Joint:
        name, kind = self._name(element), element.get("type", "").lower()
        if kind not in _KINDS:
            hint = f"{suggestion(kind, _KINDS)}Use {listed(_KINDS)}; for a floating base, set fix_root_link to false."
            raise UnsupportedError(f"{self.path}: the joint {name} is of type {shown(kind)}, which is not read", hint)
        parent, child = (self._end(element, tag, links) for tag in ("parent", "child"))
        joint = Joint(name=name, kind=_KINDS[kind], parent=parent, child=child, in_parent=self._origin(element))
        if kind == "fixed":
            return joint
        axis = np.array(self._numbers(element.find("axis"), "xyz", "1 0 0", 3))
        if not np.linalg.norm(axis):
            raise self._fault("has an axis of length 0", "Give it a direction.")
        limit, dynamics, mimic = (element.find(tag) for tag in ("limit", "dynamics", "mimic"))
        if kind != "continuous":
            if limit is None:
                raise self._fault("has no <limit>", "Give it one, or make it continuous.")
            joint = replace(joint, lower=self._number(limit, "lower"), upper=self._number(limit, "upper"))
        if mimic is not None:
            terms = self._number(mimic, "multiplier", "1"), self._number(mimic, "offset")
            joint = replace(joint, mimic=Mimic(mimic.get("joint", ""), *terms))
        return replace(
            joint,
            axis=axis / np.linalg.norm(axis),
            # Exporters write -1 for a limit that they do not know.
            drive=Drive(effort=max(0, self._number(limit, "effort")), velocity=max(0, self._number(limit, "velocity"))),
            damping=self._number(dynamics, "damping"),
            friction=self._number(dynamics, "friction"),
        )

    def _end(self, joint: Element, tag: str, links: set[str]) -> str:
        end = joint.find(tag)
        name = "" if end is None else end.get("link", "")
        if name not in links:
            raise self._fault(f"has the unknown {tag} link {shown(name)}", f"{suggestion(name, links)}Name a <link>.")
        return name


def _merged(pieces: list[Piece]) -> Mesh:
    firsts = np.cumsum([0] + [len(piece.mesh.vertices) for piece in pieces])
    faces = [piece.mesh.faces + first for piece, first in zip(pieces, firsts, strict=False)]
    return Mesh(np.concatenate([piece.mesh.vertices for piece in pieces]), np.concatenate(faces))
