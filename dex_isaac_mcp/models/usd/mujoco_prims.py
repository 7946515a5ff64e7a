"""Reads the MjcActuator and MjcTendon prims of a USD that was converted from MJCF. Their numbers are in SI units."""

import math
from collections.abc import Mapping

from dex_isaac_mcp.config.findings import not_simulated
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.actuators import MujocoActuator, Range, with_drives
from dex_isaac_mcp.models.model import Joint, Tendon
from dex_isaac_mcp.models.usd.stage import Prim, UsdStage, value


def with_mujoco_prims(
    stage: UsdStage, prims: list[Prim], joints: list[Joint]
) -> tuple[list[Joint], tuple[Tendon, ...]]:
    """Return the joints with the drives that the actuator prims give them, and the tendons."""
    names = {joint.prim[0]: joint.name for joint in joints if joint.prim and joint.prim[1] in ("angular", "linear")}
    arms_by_path = {path: {name: 1.0} for path, name in names.items()}
    tendons, actuators, skipped = [], [], []
    for prim in (prim for prim in prims if prim.GetTypeName() == "MjcTendon"):
        if tendon := _read_tendon(stage, prim, names):
            arms_by_path[str(prim.GetPath())] = tendon.coefficients
            if tendon.acts:
                tendons.append(tendon)
        else:
            skipped.append(prim.GetName())
    for prim in (prim for prim in prims if prim.GetTypeName() == "MjcActuator"):
        if actuator := _read_actuator(stage, prim, arms_by_path):
            actuators.append(actuator)
        else:
            skipped.append(prim.GetName())
    if skipped:
        feature = f"spatial tendons, and actuators other than motors and servos on a joint ({join_names(skipped, 4)})"
        stage.findings.append(not_simulated(feature, skipped))
    return with_drives(joints, actuators, stage.findings), tuple(tendons)


def _read_actuator(stage: UsdStage, prim: Prim, arms_by_path: Mapping[str, dict[str, float]]) -> MujocoActuator | None:
    """Return None unless it is a motor or a servo, on a joint or a tendon that has been read."""
    target = next(filter(None, stage.targets(prim, "mjc:target")), None)
    arms = arms_by_path.get(str(target.GetPath())) if target else None
    bias_type = value(prim, "mjc:biasType", "none")
    if not arms or value(prim, "mjc:gainType", "fixed") != "fixed" or bias_type not in ("none", "affine"):
        return None
    gear = next(iter(value(prim, "mjc:gear", ())), 1.0)
    bias = value(prim, "mjc:biasPrm", ()) if bias_type == "affine" else ()
    return MujocoActuator(
        prim.GetName(),
        arms={name: arm * gear for name, arm in arms.items()},
        gain=next(iter(value(prim, "mjc:gainPrm", ())), 1.0),
        bias=[*bias, 0.0, 0.0, 0.0],
        controls=_read_range(prim, "mjc:ctrlRange", "mjc:ctrlLimited"),
        forces=_read_range(prim, "mjc:forceRange", "mjc:forceLimited"),
    )


def _read_range(prim: Prim, prefix: str, switch: str) -> Range:
    low = value(prim, f"{prefix}:min", 0.0)
    high = value(prim, f"{prefix}:max", 0.0)
    return (low, high) if low < high and value(prim, switch) != "false" else None


def _read_tendon(stage: UsdStage, prim: Prim, names: Mapping[str, str]) -> Tendon | None:
    """Return None unless it is a fixed tendon on joints that have been read. `names` are theirs, by prim path."""
    joints = [names.get(str(target.GetPath()), "") if target else "" for target in stage.targets(prim, "mjc:path")]
    order = list(value(prim, "mjc:path:indices", ())) or range(len(joints))
    has_known_joints = joints and all(joints) and set(order) <= set(range(len(joints)))
    if value(prim, "mjc:type") != "fixed" or not has_known_joints:
        return None
    coefficients = [*value(prim, "mjc:path:coef", ()), *[1.0] * len(order)]
    # -1 stands for the length in the reference pose, which is 0 for a fixed tendon.
    rest = [0.0 if length == -1 else length for length in value(prim, "mjc:springlength", ())] or [0.0]
    lower, upper = _read_range(prim, "mjc:range", "mjc:limited") or (-math.inf, math.inf)
    return Tendon(
        prim.GetName(),
        {joints[index]: coefficient for index, coefficient in zip(order, coefficients, strict=False)},
        lower,
        upper,
        stiffness=value(prim, "mjc:stiffness", 0.0),
        damping=value(prim, "mjc:damping", 0.0),
        rest=(rest[0], max(rest)),
    )
