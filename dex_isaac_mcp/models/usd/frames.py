"""Reads what is fixed to a USD robot's bodies besides shapes: named frames, cameras and Isaac Sim's sensors."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import takewhile

from pxr import UsdGeom

from dex_isaac_mcp.config.findings import RobotFinding, warning
from dex_isaac_mcp.config.sensors import SensorKind
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.models.model import Frame
from dex_isaac_mcp.models.sensors import IDEAL_LENS, IN_OPENGL_CAMERA, DeclaredSensors, unused_name
from dex_isaac_mcp.models.transforms import inverse, split_scale
from dex_isaac_mcp.models.usd.bodies import is_body, owner
from dex_isaac_mcp.models.usd.stage import Prim, UsdStage, lineage, schemas, value

SENSOR_TYPES: dict[str, SensorKind] = {"Camera": "camera", "IsaacImuSensor": "imu", "IsaacContactSensor": "contact"}

_OTHER_SENSOR_TYPES = ("OmniLidar", "OmniRadar", "Lidar", "UltrasonicArray", "IsaacLightBeamSensor")
# Importers put a link's meshes under these, with any empty objects and cameras that the mesh files had.
_SHAPE_FOLDERS = ("visual", "visuals", "collision", "collisions")
# A disabled body, or a shape that stands for an MJCF site.
_FRAME_SCHEMAS = {"PhysicsRigidBodyAPI", "MjcSiteAPI", "NewtonSiteAPI"}


def read_frames(
    stage: UsdStage, prims: list[Prim], links: Mapping[str, str], findings: list[RobotFinding]
) -> dict[str, Frame]:
    """Return the named frames on the robot's bodies.

    Args:
        prims: In depth-first order.
        links: The name of each link, by the prim path of its body.
    """
    carried = [prim for prim in _frame_prims(prims) if _link_of(prim, links)]
    frames = {}
    unplaced = []
    for prim, name in zip(carried, _distinct_names(carried, links, set(links.values())), strict=True):
        try:
            frames[name] = _place(stage, prim, links)
        except BadFileError:
            unplaced.append(str(prim.GetPath()))
    if unplaced:
        message = f"These frames have a transform that is not finite, and are left out: {join_names(unplaced, 4)}."
        findings.append(warning("bad_frame", unplaced, message, "Replace the NaN or the infinity with a number."))
    return frames


def read_sensors(stage: UsdStage, prims: list[Prim], links: Mapping[str, str]) -> DeclaredSensors:
    """Read the cameras and sensors. `links` has the name of each link, by the prim path of its body."""
    declared = DeclaredSensors()
    carried = []
    for prim in prims:
        if not _is_sensor(prim) or _is_in_shape_folder(prim):
            continue
        if reason := _why_skipped(prim, links):
            declared.skip(prim.GetName(), reason)
        else:
            carried.append(prim)
    for prim, name in zip(carried, _distinct_names(carried, links, set()), strict=True):
        try:
            _add_sensor(declared, name, prim, _place(stage, prim, links))
        except BadFileError:
            declared.reject(name, "its transform is not finite")
        except (TypeError, ValueError):  # USD returns whatever type the file declares for an attribute.
            declared.reject(name, "an attribute has the wrong type")
    return declared


def _add_sensor(declared: DeclaredSensors, name: str, prim: Prim, place: Frame) -> None:
    kind = SENSOR_TYPES[prim.GetTypeName()]
    if kind == "camera":
        fov = 2 * math.atan2(value(prim, "verticalAperture") / 2, value(prim, "focalLength"))
        is_shifted = value(prim, "horizontalApertureOffset") or value(prim, "verticalApertureOffset")
        is_distorted = any(schema.startswith("OmniLensDistortion") for schema in schemas(prim))
        differences = (IDEAL_LENS,) if is_shifted or is_distorted else ()
        declared.add(name, kind, place.link, place.pose @ IN_OPENGL_CAMERA, differences, fov=fov)
    elif kind == "contact" and value(prim, "radius", -1.0) > 0:
        declared.add(name, kind, place.link, place.pose, ("the whole link feels contacts, whatever the radius",))
    else:
        declared.add(name, kind, place.link, place.pose)


def _why_skipped(prim: Prim, links: Mapping[str, str]) -> str:
    """Say in a few words why a sensor cannot be simulated, or return "" if it can."""
    if prim.GetTypeName() not in SENSOR_TYPES:
        return str(prim.GetTypeName())
    if not _link_of(prim, links):
        return "not on a link"
    if not value(prim, "enabled", True):
        return "disabled"
    usual = {"projection": "perspective", "cameraSensorType": "camera", "cameraProjectionType": "pinhole"}
    for attribute, wanted in usual.items():
        if (found := value(prim, attribute, wanted)) != wanted:
            return f"{attribute} {found}"
    return ""


def _frame_prims(prims: list[Prim]) -> list[Prim]:
    """Return the prims that mark a place. An Xform that holds geometry does so only if it holds a place as well."""
    with_geometry, with_places = set(), set()
    found = []
    for prim in reversed(prims):
        path = prim.GetPath()
        if is_body(prim):
            continue
        is_unresolved = (prim.HasAuthoredReferences() or prim.HasAuthoredPayloads()) and not prim.GetAllChildren()
        is_geometry = prim.IsA(UsdGeom.Gprim) or prim.GetTypeName() == "Material" or path in with_geometry
        is_marker = prim.GetTypeName() == "Xform" and (path in with_places or not (is_geometry or is_unresolved))
        is_frame = (is_marker or _FRAME_SCHEMAS.intersection(schemas(prim))) and not _is_in_shape_folder(prim)
        if is_frame:
            found.append(prim)
        if is_frame or _is_sensor(prim):
            with_places.add(path.GetParentPath())
        if is_geometry:
            with_geometry.add(path.GetParentPath())
    return found[::-1]


def _is_sensor(prim: Prim) -> bool:
    return prim.GetTypeName() in (*SENSOR_TYPES, *_OTHER_SENSOR_TYPES)


def _is_in_shape_folder(prim: Prim) -> bool:
    inside_body = takewhile(lambda above: not is_body(above), lineage(prim))
    return any(above.GetName().lower() in _SHAPE_FOLDERS for above in inside_body)


def _link_of(prim: Prim, links: Mapping[str, str]) -> str:
    """Return the name of the link that carries a prim, or "" if none does."""
    body = owner(prim)
    return links.get(str(body.GetPath()), "") if body else ""


def _place(stage: UsdStage, prim: Prim, links: Mapping[str, str]) -> Frame:
    world = stage.world(prim) if prim.IsA(UsdGeom.Xformable) else stage.world_of_unknown_type(prim)
    body = split_scale(stage.world(owner(prim)))[0]
    return Frame(_link_of(prim, links), inverse(body) @ split_scale(world)[0])


def _distinct_names(prims: list[Prim], links: Mapping[str, str], taken: set[str]) -> list[str]:
    """Name each prim as the file does, or as `LINK_NAME` if that name is taken or several prims have it."""
    uses = Counter([*taken, *(prim.GetName() for prim in prims)])
    used = set(uses)
    names = []
    for prim in prims:
        name = prim.GetName()
        names.append(name if uses[name] == 1 else unused_name(used, f"{_link_of(prim, links)}_{name}"))
        used.add(names[-1])
    return names
