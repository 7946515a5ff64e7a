"""How far a fit can be trusted, in words."""

import math

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.measure.fitting.fit import Fit, Key
from dex_isaac_mcp.measure.fitting.log import Log
from dex_isaac_mcp.measure.fitting.replay import DELAY
from dex_isaac_mcp.measure.tools.identify import FittedJoint
from dex_isaac_mcp.scene.moves import USUAL_STEP
from dex_isaac_mcp.scene.rig import Rig

DOUBTFUL = 0.1  # A standard error, as a part of the parameter's size.
_TIED = 0.9  # a correlation
_OFFSET = 0.1  # of the usual step
_EARLY = 0.015  # Seconds. A log may well have each command a row late.
_NO_DELAY = 0.001
_WORSE = 2  # times the fit's own error
_POOR = 0.15  # Of a joint's motion.


def inseparable(name: str, fit: Fit) -> list[list[str]]:
    groups: list[list[Key]] = []

    def are_tied(a: Key, b: Key) -> bool:
        return bool(abs(fit.covariance[fit.free.index(a), fit.free.index(b)]) > _TIED * fit.doubt(a) * fit.doubt(b))

    for key in (key for key in fit.free if key[0] in (name, "") and fit.doubt(key) > DOUBTFUL):
        tied = [group for group in groups if any(are_tied(key, other) for other in group)]
        groups = [
            *(group for group in groups if group not in tied),
            [*(other for group in tied for other in group), key],
        ]
    return [[parameter for _, parameter in group] for group in groups]


def verdict_on(rig: Rig, log: Log, rows: list[FittedJoint], fit: Fit) -> str:
    told = [f"{r.joint} {r.error_before:g} to {r.error_after:g} {rig.joint(r.joint).unit}" for r in rows]
    told = [f"On the held-out part, the error goes from: {join_names(told, 4)}."]
    if worse := [f"{r.joint} {r.error_simulated:g}" for r in rows if r.error_simulated > _WORSE * r.error_after]:
        told.append(
            f"That is with no time step. At this simulator's {rig.setup.dt:.3g} s, and with no delay, it is: "
            f"{join_names(worse, 4)}. A smaller --dt takes away the step's part."
        )
    motions = {name: float(series.values.std()) for name, series in log.measured.items()}
    if poor := [r.joint for r in rows if r.error_after > max(_POOR * motions[r.joint], 1.5 * _noise(log, r.joint))]:
        told.append(
            f"The fit is poor for {join_names(poor)}, so do not trust it: check units, signs, masses and effort limits."
        )
    by_group: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        for group in row.inseparable if row.joint not in poor else ():
            by_group.setdefault(tuple(group), []).append(row.joint)
    for group_, names in list(by_group.items())[:4]:
        told.append(
            f"The log cannot {'separate' if len(group_) > 1 else 'tell'} {join_names(group_)} for {join_names(names, 4)}."
        )
    if any("armature" in group and "armature" not in row.uncertainty for row in rows for group in row.inseparable):
        told.append("There the armature stays the model's, and the rest holds only if that is right.")
    shifts = {name: abs(each) * _OFFSET * USUAL_STEP[rig.joint(name).unit] for name, each in fit.leverage.items()}
    if shaky := [f"{name} by {_share(shift)}" for name, shift in shifts.items() if shift > DOUBTFUL / 2]:
        told.append(
            f"Check the sensors' zero: an offset of 0.01 rad or 1 mm would move the stiffness of {join_names(shaky, 4)}."
        )
    if fit.values[DELAY] < -_EARLY:
        told.append("The positions lead the commands: are the columns swapped?")
    elif fit.values[DELAY] < -_NO_DELAY:
        told.append(
            "The delay is below 0. Either the commands are logged late, or the log is of a simulation, whose own "
            "time step then shows here as damping and armature."
        )
    return " ".join(told)


def _share(part: float) -> str:
    return f"{part:.0%}" if part < 1 else "more than itself"


def _noise(log: Log, name: str) -> float:
    """From second differences, which smooth motion hardly shows in."""
    return float(np.median(np.abs(np.diff(log.measured[name].values, 2)))) / (0.6745 * math.sqrt(6))
