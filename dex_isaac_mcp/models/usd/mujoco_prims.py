"""The MjcActuator and MjcTendon prims of a USD that was converted from MJCF. Their numbers are MuJoCo's: SI."""

import math
from collections.abc import Mapping

from dex_isaac_mcp.config.findings import not_simulated
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.actuators import Actuator, Range, with_drives
from dex_isaac_mcp.models.model import Joint, Tendon
from dex_isaac_mcp.models.usd.stage import Prim, Stage, value


def with_mujoco_prims(stage: Stage, prims: list[Prim], joints: list[Joint]) -> tuple[list[Joint], tuple[Tendon, ...]]:
    names = {joint.prim[0]: joint.name for joint in joints if joint.prim and joint.prim[1] in ("angular", "linear")}
    arms = {path: {name: 1.0} for path, name in names.items()}
    tendons, actuators, skipped = [], [], []
    for prim in (prim for prim in prims if prim.GetTypeName() == "MjcTendon"):
        if tendon := _tendon(stage, prim, names):
            arms[str(prim.GetPath())] = tendon.coefficients
            tendons += [tendon] * tendon.acts
        else:
            skipped.append(prim.GetName())
    for prim in (prim for prim in prims if prim.GetTypeName() == "MjcActuator"):
        target = next((arms.get(str(each.GetPath())) for each in stage.targets(prim, "mjc:target") if each), None)
        bias_type = value(prim, "mjc:biasType", "none")
        if not target or value(prim, "mjc:gainType", "fixed") != "fixed" or bias_type not in ("none", "affine"):
            skipped.append(prim.GetName())
            continue
        gear, gain = ([*value(prim, name, ()), 1.0][0] for name in ("mjc:gear", "mjc:gainPrm"))
        bias = [*(value(prim, "mjc:biasPrm", ()) if bias_type == "affine" else ()), 0.0, 0.0, 0.0]
        geared = {name: arm * gear for name, arm in target.items()}
        actuators.append(Actuator(prim.GetName(), geared, gain, bias, _range(prim, "ctrl"), _range(prim, "force")))
    if skipped:
        what = f"spatial tendons, and actuators that are no motor or servo on a joint, {join_names(skipped, 4)}"
        stage.findings.append(not_simulated(what, skipped))
    return with_drives(joints, actuators, stage.findings), tuple(tendons)


def _range(prim: Prim, of: str) -> Range:
    low, high = (value(prim, f"mjc:{of}Range:{end}" if of else f"mjc:range:{end}", 0.0) for end in ("min", "max"))
    return (low, high) if low < high and value(prim, f"mjc:{of}Limited" if of else "mjc:limited") != "false" else None


def _tendon(stage: Stage, prim: Prim, names: Mapping[str, str]) -> Tendon | None:
    targets = [names.get(str(each.GetPath()), "") if each else "" for each in stage.targets(prim, "mjc:path")]
    order = list(value(prim, "mjc:path:indices", ())) or range(len(targets))
    if (
        value(prim, "mjc:type") != "fixed"
        or not (targets and all(targets))
        or not set(order) <= set(range(len(targets)))
    ):
        return None
    coefficients = [*value(prim, "mjc:path:coef", ()), *[1.0] * len(order)]
    rest = [max(each, 0.0) if each == -1 else each for each in value(prim, "mjc:springlength", ())] or [0.0]
    return Tendon(
        prim.GetName(),
        {targets[index]: coefficient for index, coefficient in zip(order, coefficients, strict=False)},
        *(_range(prim, "") or (-math.inf, math.inf)),
        value(prim, "mjc:stiffness", 0.0),
        value(prim, "mjc:damping", 0.0),
        (rest[0], max(rest)),
    )
