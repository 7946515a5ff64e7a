"""Chooses a joint's model. An effect, such as backlash, is taken in only if it lowers the error on unseen stretches."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.measure.fitting.fit import Fit, Fitter
from dex_isaac_mcp.measure.fitting.parameters import EFFECTS, Values

# An effect must remove these shares of the model's error and of the sensor's noise.
_LEAST_MODEL_GAIN, _LEAST_NOISE_GAIN = 0.1, 0.02
# These need that many times as much. They go into the robot JSON, where a wrong one would spoil other motions.
_EVIDENCE_NEEDED = {"saturation": 3.5, "torque_speed_curve": 4.0, "backlash": 2.0}
_FINALISTS = 2
_LOOSE_ARMATURE = 0.8  # A standard error in coordinates, which is about the whole inertia.
_BACKLASH_GUESS = 0.05  # As a fraction of the motion.
_SATURATION_GUESSES = (0.95, 0.85, 0.7, 0.55, 0.4)  # As fractions of the largest effort that the drive is asked for.
_CURVE_GUESSES = ((0.8, 10), (1, 1.5), (1, 3), (1.5, 1.1), (1.5, 2), (2.5, 1.1))  # And of the highest speed.
_STIFFER = 3  # How much higher the gains of a saturating drive may be than those of a plain model of it.
_DELAY_GUESSES = (0.02, 0.04)  # seconds


class Choice(NamedTuple):
    """The model that was chosen.

    Attributes:
        effects: What it has beyond a plain drive.
        rivals: The other models that were tried, and that the log does not rule out.
    """

    fit: Fit
    effects: tuple[str, ...]
    rivals: list[Fit]


class _Model(NamedTuple):
    """A fitted model, with its mean square error on what the fit has not seen."""

    effects: frozenset[str]
    fit: Fit
    unseen_error: float


class ModelSearch:
    """Adds the effects that help, the most helpful first, and then drops any that the later ones have made needless.

    Args:
        always: The parameters that every model fits.
        optional: Those that a model may fit besides.
    """

    def __init__(self, fitter: Fitter, always: Sequence[str], optional: Collection[str]) -> None:
        self._fitter = fitter
        self._always = always
        self._optional = optional
        self._tried: list[_Model] = []

    def run(self, candidates: Sequence[str]) -> Choice:
        """Choose among these effects."""
        start = self._fitter.first_guess
        for effect, parameters in EFFECTS.items():
            if set(parameters).intersection(self._always):
                start = self._with_guess_for(effect, start)
        best = self._fit(frozenset(), start)
        while better := self._with_another_effect(
            best, [effect for effect in candidates if effect not in best.effects]
        ):
            best = better
        for effect in EFFECTS:
            if effect in best.effects and len(best.effects) > 1:
                without = self._fit(best.effects - {effect}, self._reset(EFFECTS[effect], best.fit.values))
                if self._advantage(best, without) <= 1:
                    best = without
        # What the best model leaves unexplained could as well hide a difference of that size between it and another.
        noise = min(self._fitter.noise**2, best.unseen_error)
        allowed = best.unseen_error + (best.unseen_error - noise) + _LEAST_NOISE_GAIN * noise
        rivals = [model.fit for model in self._tried if model.unseen_error <= allowed]
        self._fitter.use_long_windows()
        fit = self._with_model_armature_if_loose(self._fitter.fit(best.fit.values, self._free(best.effects)))
        return Choice(fit, tuple(effect for effect in EFFECTS if effect in best.effects), rivals)

    def _with_another_effect(self, model: _Model, effects: Sequence[str]) -> _Model | None:
        """The model with the one of these effects that helps most, if any does. Rough fits choose the finalists."""
        rough = {}
        for effect in effects:
            start = self._with_guess_for(effect, model.fit.values)
            # The other values must first make room for a guessed backlash, which takes an iteration.
            rough[effect] = self._fitter.fit(
                start, self._free(model.effects | {effect}), 2 if effect == "backlash" else 1
            )
        ranked = sorted(effects, key=lambda effect: rough[effect].fitted_error)
        finalists = [self._fit(model.effects | {effect}, rough[effect].values) for effect in ranked[:_FINALISTS]]
        winner = max(finalists, key=lambda finalist: self._advantage(finalist, model), default=model)
        return winner if self._advantage(winner, model) > 1 else None

    def _with_model_armature_if_loose(self, fit: Fit) -> Fit:
        """Where the log gives the gains only in proportion to the inertia, keep the model's armature.

        The uncertainty stays that of a fit in which it is free.
        """
        free = list(dict.fromkeys(key.parameter for key in fit.keys))
        variances = {key.parameter: variance for key, variance in zip(fit.keys, np.diag(fit.covariance), strict=True)}
        if variances.get("armature", 0) < _LOOSE_ARMATURE**2:
            return fit
        start = self._reset(["armature"], fit.values)
        held = self._fitter.fit(start, [parameter for parameter in free if parameter != "armature"])
        is_as_good = held.fitted_error < (1 + _LEAST_NOISE_GAIN) * fit.fitted_error
        return self._fitter.fit(held.values, free, iterations=0) if is_as_good else fit

    def _advantage(self, model: _Model, other: _Model) -> float:
        """How much better one model predicts what it has not seen than another does. From 1 on, that is clearly so."""
        noise = min(self._fitter.noise**2, other.unseen_error)
        needed = _LEAST_MODEL_GAIN * (other.unseen_error - noise) + _LEAST_NOISE_GAIN * noise
        added = sum(_EVIDENCE_NEEDED.get(effect, 1) for effect in model.effects - other.effects)
        gain = (other.unseen_error - model.unseen_error) / (max(added, 1) * needed + 1e-30)
        # A real effect shows in the fitted part too. Without that, a gain on the held-out part is luck.
        is_real = model.fit.fitted_error < (1 - _LEAST_NOISE_GAIN) * other.fit.fitted_error
        return gain if is_real else min(gain, 0.0)

    def _free(self, effects: frozenset[str]) -> list[str]:
        own = [parameter for effect in EFFECTS if effect in effects for parameter in EFFECTS[effect]]
        return [*self._always, *(parameter for parameter in own if parameter in self._optional)]

    def _fit(self, effects: frozenset[str], start: Mapping[str, Values]) -> _Model:
        fit = self._fitter.fit(start, self._free(effects))
        self._tried.append(_Model(effects, fit, self._fitter.unseen_error(fit)))
        return self._tried[-1]

    def _with_guess_for(self, effect: str, values: dict[str, Values]) -> dict[str, Values]:
        """A start for a model with this effect. A limit must begin where it acts, or no fit would move it."""
        fitter = self._fitter
        guesses: list[Values] = []
        if effect in ("saturation", "torque_speed_curve"):
            peak = float(np.quantile(np.abs(fitter.simulate([values]).efforts), 0.995)) + 1e-9
            if effect == "saturation":
                guesses = [{"effort": share * peak} for share in _SATURATION_GUESSES]
                guesses += [guess | drive for guess in guesses for drive in _stiffer_drives(values)]
            else:
                guesses = [{"stall_torque": a * peak, "no_load_speed": b * fitter.top_speed} for a, b in _CURVE_GUESSES]
        elif effect == "backlash":
            guesses = [{"backlash": _BACKLASH_GUESS * fitter.motion}]
        allowed = [
            {key: value for key, value in guess.items() if key in (*self._always, *self._optional)} for guess in guesses
        ]
        sets = [{name: own | guess for name, own in values.items()} for guess in allowed]
        return fitter.best_of(sets) if len(sets) > 1 else next(iter(sets), values)

    def _reset(self, parameters: Sequence[str], values: dict[str, Values]) -> dict[str, Values]:
        """These values, with some parameters as they were before any fit."""
        start = self._fitter.first_guess
        return {name: own | {key: start[name][key] for key in parameters} for name, own in values.items()}


def _stiffer_drives(values: Mapping[str, Values]) -> list[Values]:
    """Other starts for a model with an effort limit. One without it mimics the limit with soft gains and no delay."""
    shared = next(iter(values.values()))
    gains = {gain: _STIFFER * shared[gain] for gain in ("stiffness", "damping")}
    return [gains | {"delay": delay} for delay in (shared["delay"], *_DELAY_GUESSES)]
