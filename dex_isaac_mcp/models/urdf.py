"""URDF into the neutral model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import Element

import numpy as np

from dex_isaac_mcp.errors import BadFileError, UnsupportedError, WorkbenchError, listed, shown, suggestion
from dex_isaac_mcp.models import compound
from dex_isaac_mcp.models.assemble import assemble, floating_base
from dex_isaac_mcp.models.meshes import Piece, read_mesh
from dex_isaac_mcp.models.model import Joint, Link, RobotModel
from dex_isaac_mcp.models.shapes import GREY, Geom, Inertial, Mesh
from dex_isaac_mcp.models.transforms import Array, about, transform, with_x_along
from dex_isaac_mcp.robot.findings import Finding, error, not_simulated, warning
from dex_isaac_mcp.robot.joints import Drive, Mimic
from dex_isaac_mcp.robot.paths import find_file

_KINDS: dict[str, Literal["revolute", "prismatic", "fixed"]] = {
    "revolute": "revolute",
    "continuous": "revolute",
    "prismatic": "prismatic",
    "fixed": "fixed",
}
_SEVERAL_AXES = ("floating", "planar", "spherical")


def read_urdf(path: Path, robot: Element, files: list[Path], mesh_cache: Path | None) -> RobotModel:
    return _Reader(path, robot, files, mesh_cache).read()


class _Reader:
    def __init__(self, path: Path, robot: Element, files: list[Path], mesh_cache: Path | None) -> None:
        self.path, self.robot, self.files, self.mesh_cache = path, robot, files, mesh_cache
        self.subject = "a material"
        self.materials = {each.get("name"): each for each in self.robot.iter("material") if len(each.findall("color"))}
        self.meshes: dict[str, list[Piece]] = {}
        self.unread: dict[str, WorkbenchError] = {}
        self.lost: dict[str, list[tuple[str, str]]] = {"visual": [], "collision": []}

    def read(self) -> RobotModel:
        links = [self._link(element) for element in self.robot.findall("link")]
        if not links:
            hint = "Check that it is the robot's file, and not one that only defines macros or parts for it."
            raise BadFileError(f"{self.path} has no <link>", hint)
        names, elements = {link.name for link in links}, self.robot.findall("joint")
        chains = [self._joint(element, names) for element in elements]
        children = {axes[0].child for axes in chains}
        links.sort(key=lambda link: link.name in children)
        findings = [*self._missing_meshes(), *self._extensions()]
        at_root = [axes for axes in chains if axes[0].parent == links[0].name]
        if floats := len(at_root) == 1 and len(at_root[0]) == 6:
            chains.remove(at_root[0])
            links = sorted(links[1:], key=lambda link: link.name != at_root[0][0].child)
            findings.append(floating_base(links[0].name))
        joints = []
        for axes in chains:
            series, between = compound.in_series(axes)
            joints += series
            links += between
        split = [axes for axes in chains if len(axes) > 1]
        findings += compound.disclosure(
            [axes[0].name.rpartition("_")[0] for axes in split], [j.name for axes in split for j in axes]
        )
        return assemble(
            RobotModel(
                name=self.robot.get("name") or self.path.stem,
                source=self.path,
                links=tuple(links),
                joints=tuple(joints),
                root_pose=at_root[0][0].in_parent if floats else np.eye(4),
                roots=(links[0].name,),
                findings=tuple(findings),
                files=tuple(self.files),
                floats=floats,
            )
        )

    def _extensions(self) -> Iterator[Finding]:
        """What other simulators add to URDF, where it changes the motion."""
        closing = [each for path in ("gazebo/joint", "{*}loop_joint") for each in self.robot.iterfind(path)]
        if names := list(dict.fromkeys(each.get("name", "unnamed") for each in closing)):
            fix = "Any loop that they close stays open. Use a mimic, or a USD or MJCF file."
            yield not_simulated(f"joints outside the URDF tree, {listed(names, 4)}", names, fix)
        springs = self.robot.iterfind("gazebo[@reference][springStiffness]")
        if names := [s.get("reference", "") for s in springs if s.findtext("springStiffness", "").strip(" \n\t0.")]:
            yield not_simulated(f"Gazebo's springStiffness on {listed(names, 4)}", names)

    def _missing_meshes(self) -> Iterator[Finding]:
        for tag, effect in (("visual", "drawn"), ("collision", "simulated, so those shapes touch nothing")):
            if files := list(dict.fromkeys(file for _, file in self.lost[tag])):
                first = self.unread[files[0]]
                message = f"{len(files)} {tag} mesh file(s) cannot be {effect}. The first: {first.message}."
                report = warning if tag == "visual" else error
                yield report("missing_mesh", (link for link, _ in self.lost[tag]), message, first.hint)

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
            except WorkbenchError as fault:
                self.unread[reference] = fault
        if reference in self.unread:
            self.lost[tag].append((self.subject.removeprefix("the link "), reference))
            return []
        scale = np.array(self._numbers(shape, "scale", "1", 3 if len(shape.get("scale", "").split()) > 1 else 1))
        winding = -1 if np.prod(scale) < 0 else 1
        pieces = self.meshes[reference] if tag == "visual" else [Piece(_merged(self.meshes[reference]), None)]
        return [
            Geom("mesh", mesh=Mesh(mesh.vertices * scale, mesh.faces[:, ::winding]), color=own or color or GREY)
            for mesh, own in pieces
        ]

    def _joint(self, element: Element, links: set[str]) -> list[Joint]:
        """One for each of its axes."""
        name, kind = self._name(element), element.get("type", "").lower()
        if kind not in (known := [*_KINDS, *_SEVERAL_AXES]):
            hint = f"{suggestion(kind, known)}Use {listed(known)}."
            raise UnsupportedError(f"{self.path}: the joint {name} is of type {shown(kind)}, which is not read", hint)
        parent, child = (self._end(element, tag, links) for tag in ("parent", "child"))
        joint = Joint(
            name=name, kind=_KINDS.get(kind, "fixed"), parent=parent, child=child, in_parent=self._origin(element)
        )
        if kind == "fixed":
            return [joint]
        if kind in ("floating", "spherical"):
            slides = [
                replace(joint, name=f"{name}_trans{x}", kind="prismatic", axis=v) for x, v in compound.AXES.items()
            ]
            turns = [replace(joint, name=f"{name}_rot{x}", kind="revolute", axis=v) for x, v in compound.AXES.items()]
            return slides * (kind == "floating") + turns
        axis = np.array(self._numbers(element.find("axis"), "xyz", "1 0 0", 3))
        if not np.linalg.norm(axis):
            raise self._fault("has an axis of length 0", "Give it a direction.")
        if kind == "planar":
            normal, *within = with_x_along(axis / np.linalg.norm(axis)).T
            slides = [
                replace(joint, name=f"{name}_trans{n}", kind="prismatic", axis=v) for n, v in enumerate(within, 1)
            ]
            return [*slides, replace(joint, name=f"{name}_rot", kind="revolute", axis=normal)]
        limit, dynamics, mimic = (element.find(tag) for tag in ("limit", "dynamics", "mimic"))
        if kind != "continuous":
            if limit is None:
                raise self._fault("has no <limit>", "Give it one, or make it continuous.")
            joint = replace(joint, lower=self._number(limit, "lower"), upper=self._number(limit, "upper"))
        if mimic is not None:
            terms = self._number(mimic, "multiplier", "1"), self._number(mimic, "offset")
            joint = replace(joint, mimic=Mimic(mimic.get("joint", ""), *terms))
        # Exporters write -1 for a limit that they do not know.
        effort, velocity = (
            None if limit is None or key not in limit.attrib else max(0, self._number(limit, key))
            for key in ("effort", "velocity")
        )
        joint = replace(
            joint,
            axis=axis / np.linalg.norm(axis),
            drive=Drive(effort=effort, velocity=velocity),
            damping=self._number(dynamics, "damping"),
            friction=self._number(dynamics, "friction"),
        )
        return [joint]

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
