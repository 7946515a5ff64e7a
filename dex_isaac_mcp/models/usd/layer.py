"""A layer over a USD robot that sets its drives, in that file's own units."""

import math
from pathlib import Path

from pxr import Sdf, Usd, UsdPhysics

from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.usd.joints import units_of
from dex_isaac_mcp.models.usd.stage import lineage, opened
from dex_isaac_mcp.models.usd.writer import author
from dex_isaac_mcp.robot.gains import Gains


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
            if math.isfinite(speed := gains.velocity[name]):
                author(prim, "PhysxJointAPI", {"physxJoint:maxJointVelocity": speed / position})
        layer.subLayerPaths[0] = source_as
        layer.Export(str(path))
    return skipped
