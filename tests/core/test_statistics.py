"""Intervals against SciPy's, and the trend test against noise."""

import numpy as np
import pytest
from scipy import signal, stats

from dex_isaac_mcp.core.stats import mean_interval, rate_interval, trend

TIME = np.linspace(0, 1, 200)


@pytest.mark.parametrize("count", [2, 3, 10, 100, 20_000])
def test_the_interval_of_a_mean_is_students(count):
    values = np.random.default_rng(count).normal(5, 2, count)
    expected = stats.t.interval(0.95, count - 1, values.mean(), stats.sem(values))
    assert mean_interval(values.tolist()) == pytest.approx((values.mean(), *expected), rel=1e-6)


@pytest.mark.parametrize(("successes", "count"), [(0, 1), (0, 20), (20, 20), (37, 50)])
def test_the_interval_of_a_rate_is_wilsons(successes, count):
    expected = stats.binomtest(successes, count).proportion_ci(method="wilson")
    assert rate_interval(successes, count) == pytest.approx((successes / count, *expected))


def share(make, *verdicts, trials=500):
    chance = np.random.default_rng(0)
    return np.mean([trend(make(chance).tolist()) in verdicts for _ in range(trials)])


def smoothed(chance, memory):
    return signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], chance.normal(size=400))[200:]


NOISES = {
    "white": lambda chance: chance.normal(size=200),
    "uniform": lambda chance: chance.uniform(-(3**0.5), 3**0.5, 200),
    "spiky": lambda chance: chance.standard_cauchy(200),
    "running mean": lambda chance: np.convolve(chance.normal(size=219), np.ones(20), "valid"),
    "smoothed": lambda chance: smoothed(chance, 0.8),
    "rare events": lambda chance: 1.0 * (chance.random(200) < 0.03),
}


@pytest.mark.parametrize("kind", NOISES)
def test_noise_is_rarely_a_trend(kind):
    assert share(NOISES[kind], "rising", "falling") <= 0.05


@pytest.mark.parametrize("count", [8, 12, 18, 50, 200, 1000])
def test_a_random_walk_is_rarely_a_trend(count):
    assert share(lambda chance: chance.normal(size=count).cumsum(), "rising", "falling") <= 0.05


@pytest.mark.parametrize("count", [10, 30, 100])
@pytest.mark.parametrize("memory", [0.5, 0.95])
def test_nor_is_a_short_stretch_of_smoothed_noise(memory, count):
    assert share(lambda chance: smoothed(chance, memory)[:count], "rising", "falling", trials=300) <= 0.05


def test_a_walk_that_has_gone_far_is_not_called_flat_and_one_that_is_pushed_is_a_trend():
    assert share(lambda chance: (chance.normal(size=100) + 0.4).cumsum(), "flat", trials=100) <= 0.1
    assert share(lambda chance: (chance.normal(size=100) + 1).cumsum(), "rising", trials=100) >= 0.9


@pytest.mark.parametrize("kind", ["white", "uniform"])
def test_a_rise_of_one_standard_deviation_is_found(kind):
    assert share(lambda chance: NOISES[kind](chance) + TIME, "rising") >= 0.9
    assert share(lambda chance: NOISES[kind](chance) - TIME, "falling") >= 0.9


def test_curves_of_learning():
    assert share(lambda chance: np.minimum(1, 5 * TIME + 0.03 * smoothed(chance, 0.8)), "rising", trials=50) == 1
    assert share(lambda chance: 1 - np.exp(-15 * TIME) + 0.02 * smoothed(chance, 0.8), "rising", trials=50) == 1
    assert share(lambda chance: 500 * (TIME < 0.93) + 5 * smoothed(chance, 0.8), "falling", trials=50) >= 0.95
    assert [trend(each) for each in ([0.1] * 1001, [1, 2, 3], range(10**5))] == ["flat", "too_short", "rising"]
