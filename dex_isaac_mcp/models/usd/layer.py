"""A layer over a USD robot that sets its drives and its joints' own properties, in that file's own units."""

from dataclasses import replace
from pathlib import Path

from pxr import Sdf, Usd, UsdPhysics

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.usd.joints import units_of
from dex_isaac_mcp.models.usd.stage import Prim, lineage, opened
from dex_isaac_mcp.models.usd.writer import write_physx_axis


def write_layer(model: RobotModel, gains: Gains, path: Path, source_as: str) -> list[str]:
    """`source_as` is how the layer names the model's file. Returns the joints that USD can give no drive."""
    with opened(model.source, model.variants) as source:
        layer, below = Sdf.Layer.CreateAnonymous(), source.usd.GetRootLayer()
        layer.subLayerPaths.append(below.identifier)
        for key in below.pseudoRoot.ListInfoKeys():  # Units, the up axis and the default prim are not inherited.
            if not key.startswith("subLayer"):
                layer.pseudoRoot.SetInfo(key, below.pseudoRoot.GetInfo(key))
        stage, skipped = Usd.Stage.Open(layer), []
        for name, selection in model.variants.items():
            stage.GetDefaultPrim().GetVariantSet(name).SetVariantSelection(selection)
        for joint in model.movable:
            assert joint.prim
            where, axis = joint.prim
            for ancestor in reversed([each.GetPath() for each in lineage(stage.GetPrimAtPath(where))]):
                if stage.GetPrimAtPath(ancestor).IsInstance():  # Nothing inside an instance can be overridden.
                    stage.GetPrimAtPath(ancestor).SetInstanceable(False)
            prim, name = stage.GetPrimAtPath(where), joint.name
            if prim.IsA(UsdPhysics.SphericalJoint):
                skipped.append(name)
                continue
            position, effort = units_of(source, joint.kind == "revolute")
            drive = UsdPhysics.DriveAPI.Apply(prim, axis)
            drive.CreateTypeAttr("force")
            drive.CreateStiffnessAttr(gains.stiffness[name] * position / effort)
            drive.CreateDampingAttr(gains.damping[name] * position / effort)
            drive.CreateMaxForceAttr(gains.effort[name] / effort)
            limited = replace(joint, drive=replace(joint.drive, velocity=gains.velocity[name]))
            write_physx_axis(prim, axis, limited, position, effort)
            if axis in ("angular", "linear"):
                _override_other_engines(prim, joint, position, effort)
        layer.subLayerPaths[0] = source_as
        layer.Export(str(path))
    return skipped


def _override_other_engines(prim: Prim, joint: Joint, position: float, effort: float) -> None:
    """Newton's and MuJoCo's attributes, where the file has them, must not contradict PhysX's."""
    inertia = effort if joint.kind == "revolute" else effort / position
    stored = {
        "newton:armature": joint.armature / inertia,
        "newton:damping": joint.damping * position / effort,
        "newton:friction": joint.friction / effort,
        "mjc:armature": joint.armature / inertia,
        "mjc:damping": joint.damping,
        "mjc:frictionloss": joint.friction / effort,
    }
    for name, value in stored.items():
        if prim.HasAttribute(name):
            prim.GetAttribute(name).Set(float(value))
