"""Says in words how far a fit can be trusted."""

import math

import numpy as np

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.measure.fitting.fit import Fit
from dex_isaac_mcp.measure.fitting.log import RobotLog
from dex_isaac_mcp.measure.fitting.replay import DELAY, ParameterKey
from dex_isaac_mcp.measure.tools.identify import FittedJoint
from dex_isaac_mcp.measure.wording import sentence_listing
from dex_isaac_mcp.scene.moves import USUAL_STEP
from dex_isaac_mcp.scene.rig import Rig

UNDETERMINED_ERROR = 0.1  # A parameter whose standard error is over this fraction of its scale is not determined.

_STRONG_CORRELATION = 0.9
_SENSOR_OFFSET = 0.1  # As a fraction of the usual step, which makes 0.01 rad or 1 mm.
_PLAUSIBLE_LEAD_SECONDS = 0.015  # A log may well have each command one row late.
_NEGLIGIBLE_DELAY_SECONDS = 0.001
_MUCH_WORSE = 2  # In multiples of the fit's own error.
_POOR_FIT = 0.15  # An error, as a fraction of the joint's motion.
_MOST_LISTED = 4


def inseparable_groups(name: str, fit: Fit) -> list[list[str]]:
    """The joint's undetermined parameters, the delay included, grouped where their errors are strongly correlated."""
    groups: list[list[ParameterKey]] = []
    for key in fit.free:
        if (key.joint == name or key == DELAY) and fit.relative_error(key) > UNDETERMINED_ERROR:
            merged, separate = [], []
            for group in groups:
                if any(abs(fit.correlation(key, member)) > _STRONG_CORRELATION for member in group):
                    merged += group
                else:
                    separate.append(group)
            groups = [*separate, [*merged, key]]
    return [[key.parameter for key in group] for group in groups]


def fit_verdict(rig: Rig, log: RobotLog, rows: list[FittedJoint], fit: Fit) -> str:
    """Say how much the fit helps, and then each reason to doubt it."""
    poorly_fitted = [row.joint for row in rows if _is_poor_fit(log, row)]
    sentences = _describe_errors(rig, rows)
    if poorly_fitted:
        sentences.append(
            f"The fit is poor for {join_names(poorly_fitted)}, so do not trust it. Check the log's units and signs, "
            "and the model's masses and effort limits."
        )
    sentences += _describe_undetermined(rows, poorly_fitted)
    sentences += _describe_offset_sensitivity(rig, fit)
    sentences += _describe_negative_delay(fit.values[DELAY])
    return " ".join(sentences)


def _describe_errors(rig: Rig, rows: list[FittedJoint]) -> list[str]:
    changes = [
        f"{row.joint} from {row.error_before:g} to {row.error_after:g} {rig.joint(row.joint).unit}" for row in rows
    ]
    sentences = sentence_listing(
        "On the held-out end of the log, the fit changes the RMS position error", changes, most=_MOST_LISTED
    )
    sentences += sentence_listing(
        f"The fit is in continuous time. With this simulator's time step of {rig.setup.dt:.3g} s, and without the "
        "delay, the error is larger",
        (
            f"{row.joint} {row.error_simulated:g} {rig.joint(row.joint).unit}"
            for row in rows
            if row.error_simulated > _MUCH_WORSE * row.error_after
        ),
        "A smaller --dt removes the part that the time step causes.",
        most=_MOST_LISTED,
    )
    return sentences


def _is_poor_fit(log: RobotLog, row: FittedJoint) -> bool:
    """Whether the error is large beside both the joint's motion and its sensor's noise."""
    positions = log.measured[row.joint].values
    # Second differences show the noise, because smooth motion hardly appears in them.
    noise = float(np.median(np.abs(np.diff(positions, 2)))) / (0.6745 * math.sqrt(6))
    return row.error_after > max(_POOR_FIT * float(positions.std()), 1.5 * noise)


def _describe_undetermined(rows: list[FittedJoint], poorly_fitted: list[str]) -> list[str]:
    joints_by_group: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        if row.joint not in poorly_fitted:
            for group in row.inseparable:
                joints_by_group.setdefault(tuple(group), []).append(row.joint)
    sentences = []
    for parameters, names in list(joints_by_group.items())[:_MOST_LISTED]:
        joints = join_names(names, _MOST_LISTED)
        if len(parameters) == 1:
            sentences.append(f"This log does not determine the {parameters[0]} of {joints}.")
        else:
            listed = f"{', '.join(parameters[:-1])} and {parameters[-1]}"
            sentences.append(f"This log cannot separate the {listed} of {joints}: they can compensate for each other.")
    kept_armature = [
        row.joint
        for row in rows
        if "armature" not in row.uncertainty and any("armature" in group for group in row.inseparable)
    ]
    if kept_armature:
        sentences.append(
            f"The armature of {join_names(kept_armature, _MOST_LISTED)} was therefore left at the model's value, and "
            "the other fitted values are right only if that value is."
        )
    return sentences


def _describe_offset_sensitivity(rig: Rig, fit: Fit) -> list[str]:
    shifts = []
    for name, sensitivity in fit.offset_sensitivity.items():
        shift = abs(sensitivity) * _SENSOR_OFFSET * USUAL_STEP[rig.joint(name).unit]
        if shift > UNDETERMINED_ERROR / 2:
            shifts.append(f"{name} by {shift:.0%}" if shift < 1 else f"{name} by 100% or more")
    return sentence_listing(
        "Check that the position sensors are zeroed, because an offset of 0.01 rad or 1 mm would change the fitted "
        "stiffness",
        shifts,
        most=_MOST_LISTED,
    )


def _describe_negative_delay(delay: float) -> list[str]:
    if delay < -_PLAUSIBLE_LEAD_SECONDS:
        return ["The measured positions move before the commands do. Check whether those columns are swapped."]
    if delay < -_NEGLIGIBLE_DELAY_SECONDS:
        return [
            "The fitted delay is negative. Either the commands were logged late, or the log comes from a simulator, "
            "whose time step then appears in the fit as extra damping and armature."
        ]
    return []
