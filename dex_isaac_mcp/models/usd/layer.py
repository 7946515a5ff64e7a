"""Writes a layer over a USD robot that sets its drives and its joints' own dynamics, in that file's own units."""

from dataclasses import replace
from pathlib import Path

from pxr import Sdf, Usd, UsdPhysics

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.usd.joints import units_of
from dex_isaac_mcp.models.usd.stage import Prim, lineage, open_stage
from dex_isaac_mcp.models.usd.writer import write_physx_axis


def write_layer(model: RobotModel, gains: Gains, path: Path, source_reference: str) -> list[str]:
    """Write the layer to `path`. Return the names of the joints to which USD can give no drive.

    Args:
        source_reference: The path by which the layer refers to the model's file.
    """
    with open_stage(model.source, model.variants) as source:
        layer = Sdf.Layer.CreateAnonymous()
        source_layer = source.usd.GetRootLayer()
        layer.subLayerPaths.append(source_layer.identifier)
        for key in source_layer.pseudoRoot.ListInfoKeys():  # Units, the up axis and the default prim are not inherited.
            if not key.startswith("subLayer"):
                layer.pseudoRoot.SetInfo(key, source_layer.pseudoRoot.GetInfo(key))
        stage = Usd.Stage.Open(layer)
        skipped = []
        for name, selection in model.variants.items():
            stage.GetDefaultPrim().GetVariantSet(name).SetVariantSelection(selection)
        for joint in model.movable:
            assert joint.prim
            joint_path, axis = joint.prim
            for ancestor in reversed([parent.GetPath() for parent in lineage(stage.GetPrimAtPath(joint_path))]):
                if stage.GetPrimAtPath(ancestor).IsInstance():  # Nothing inside an instance can be overridden.
                    stage.GetPrimAtPath(ancestor).SetInstanceable(False)
            prim = stage.GetPrimAtPath(joint_path)
            name = joint.name
            if prim.IsA(UsdPhysics.SphericalJoint):
                skipped.append(name)
                continue
            position_unit, effort_unit = units_of(source, joint.kind == "revolute")
            drive = UsdPhysics.DriveAPI.Apply(prim, axis)
            drive.CreateTypeAttr("force")
            drive.CreateStiffnessAttr(gains.stiffness[name] * position_unit / effort_unit)
            drive.CreateDampingAttr(gains.damping[name] * position_unit / effort_unit)
            drive.CreateMaxForceAttr(gains.holding_limit(name) / effort_unit)
            limited = replace(joint, drive=replace(joint.drive, velocity=gains.top_speed(name)))
            write_physx_axis(prim, axis, limited, position_unit, effort_unit)
            if axis in ("angular", "linear"):
                _override_other_engines(prim, joint, position_unit, effort_unit)
        layer.subLayerPaths[0] = source_reference
        layer.Export(str(path))
    return skipped


def _override_other_engines(prim: Prim, joint: Joint, position_unit: float, effort_unit: float) -> None:
    """Set Newton's and MuJoCo's attributes, where the file has them, so that they do not contradict PhysX's."""
    inertia_unit = effort_unit if joint.kind == "revolute" else effort_unit / position_unit
    stored = {
        "newton:armature": joint.armature / inertia_unit,
        "newton:damping": joint.damping * position_unit / effort_unit,
        "newton:friction": joint.friction / effort_unit,
        "mjc:armature": joint.armature / inertia_unit,
        "mjc:damping": joint.damping,
        "mjc:frictionloss": joint.friction / effort_unit,
    }
    for name, value in stored.items():
        if prim.HasAttribute(name):
            prim.GetAttribute(name).Set(float(value))
