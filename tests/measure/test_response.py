"""Steps and sines on a mass, a spring and a damper, against the textbook and against SciPy."""

import math

import numpy as np
import pytest
from scipy import signal
from support import DT, GRAVITY, pixels, slider_urdf

MASS = 2.0


def load(sim, omega, ratio, **keys):
    gains = {"stiffness": MASS * omega**2, "damping": 2 * ratio * MASS * omega}
    sim.load_urdf(slider_urdf(MASS, **keys), actuator=gains)
    return [omega**2], [1, 2 * ratio * omega, omega**2]


def figures(times, path):
    rising = slice(np.argmax(path >= 0.95) + 1)
    low, high = np.interp([0.1, 0.9], path[rising], times[rising])
    return {
        "rise_time": high - low,
        "overshoot": max(path.max() - 1, 0),
        "settling_time": times[np.abs(path - 1) > 0.02][-1],
    }


@pytest.mark.parametrize("ratio", [0.15, 0.5, 1.0, 2.0])
def test_a_step_is_that_of_backward_euler(sim, ratio):
    stepped = signal.cont2discrete(load(sim, 15, ratio), DT, "backward_diff")
    path = np.append(0, signal.dstep(stepped, n=1200)[1][0])
    expected, (row,) = figures(np.arange(len(path)) * DT, path), sim.step_response(plot=False)["joints"]
    assert (row["rise_time"], row["overshoot"]) == pytest.approx(
        (expected["rise_time"], expected["overshoot"]), rel=0.005, abs=5e-4
    )
    assert row["settling_time"] == pytest.approx(expected["settling_time"] + DT / 2, abs=DT / 2 + 1e-3)
    assert (row["steady_error"], row["saturated"]) == pytest.approx((0, 0), abs=1e-5)


@pytest.mark.slow
def test_with_a_small_time_step_it_is_the_textbooks(new_sim):
    sim, omega, ratio = new_sim(), 15, 0.4
    sim.up(robot="arm", extra_args=["--dt", "1/8000"])
    expected = figures(*signal.step(load(sim, omega, ratio), T=np.linspace(0, 3, 30001)))
    (row,) = sim.step_response(plot=False)["joints"]
    assert row["overshoot"] == pytest.approx(math.exp(-math.pi * ratio / math.sqrt(1 - ratio**2)), rel=0.01)
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=0.01)


def test_sag_saturation_and_the_speed_limit(sim):
    load(sim, 20, 1, axis="0 0 1")
    before = sim.everything()
    (row,) = sim.step_response(step=0.1, plot=False)["joints"]
    assert row["steady_error"] == pytest.approx(GRAVITY / 20**2, rel=0.01)
    assert sim.everything() == before
    load(sim, 200, 1, effort=4, velocity=0.2)
    (row,) = sim.step_response(step=-0.1, plot=False)["joints"]
    assert (row["step"], row["peak_effort"]) == (-0.1, 4)
    assert row["saturated"] > 0.2 * MASS / 4
    assert row["speed_limited"] == pytest.approx(0.1 / 0.2 - 0.05, abs=0.04)


def test_a_joint_that_does_not_move_has_no_times(sim):
    sim.load_urdf(slider_urdf(effort=1), joint_friction=5)
    result = sim.step_response(plot=False)
    assert [result["joints"][0][key] for key in ("rise_time", "settling_time")] == [None, None]
    assert result["joints"][0]["steady_error"] == pytest.approx(0.01, rel=0.01)
    assert "moved less than a tenth of the step" in result["verdict"]


def test_a_saturated_drive_with_no_damping_chatters(physx):
    """It swings at a constant deceleration, through twice the step."""
    physx.load_urdf(slider_urdf(MASS, effort=400), actuator={"stiffness": 1e5, "damping": 1e-9})
    (row,) = physx.step_response(seconds=0.5, plot=False)["joints"]
    assert row["settling_time"] is None
    assert row["chatter_hz"] > 1 / (4 * math.sqrt(2 * 0.01 * MASS / 400)) * 0.7


@pytest.mark.parametrize("ratio", [0.2, 0.7, 2.0])
def test_bandwidth(sim, ratio):
    numerator, denominator, _ = signal.cont2discrete(load(sim, 15, ratio), DT, "backward_diff")
    hertz, gains = signal.freqz(numerator[0], denominator, np.linspace(0.2, 30, 30000), fs=1 / DT)
    (row,) = sim.step_response(signal="sine", plot=False)["joints"]
    expected = hertz[np.argmax(np.abs(gains) < math.sqrt(0.5))], np.abs(gains).max()
    assert (row["bandwidth_hz"], row["peak_gain"]) == pytest.approx(expected, rel=0.02)


def test_a_grid_names_the_best_cell_and_is_drawn(sim):
    """Of these ratios, 0.8 settles soonest: its overshoot is just inside the band."""
    load(sim, 10, 1)
    dampings = [2 * ratio * MASS * 20 for ratio in (0.2, 0.8, 3)]
    result = sim.sweep(
        param="stiffness", values=[MASS * 25, MASS * 400], param2="damping", values2=dampings, test="step", steps=600
    )
    assert result["best"] == {"stiffness": MASS * 400, "damping": dampings[1]}
    assert len(result["results"]) == 6
    assert pixels(result).std() > 20
    assert "go together" in str(sim.refusal("sweep", param="stiffness", values=[1], param2="damping"))
    many = list(range(17))
    assert sim.refusal("sweep", param="stiffness", values=many, param2="damping", values2=many).code == "limit"


def test_a_sweep_of_one_joint_leaves_the_others_gains(sim):
    sim.load("arm_m_zup.usda")
    result = sim.sweep(param="stiffness", values=[5, 500], joints="elb.*", test="range")
    soft, stiff = (row["params"]["stiffness"] for row in result["results"])
    assert (soft["elbow"], stiff["elbow"], soft["shoulder"]) == pytest.approx((5, 500, 100))
    assert result["best"] == {"stiffness": 500}


def test_a_sweep_on_two_cores_gives_the_rows_of_one(sim):
    sim.example("hand")
    values = [0.5, 1, 2, 4, 8]
    alone = [sim.sweep(param="stiffness", values=[value], steps=1500)["results"][0] for value in values]
    assert sim.sweep(param="stiffness", values=values, steps=1500)["results"] == alone


def test_what_has_not_come_to_rest_gets_no_figure(sim):
    load(sim, 2, 0.01)
    assert sim.step_response(signal="sine", plot=False)["joints"][0]["bandwidth_hz"] is None
    load(sim, 10, 100)
    (row,) = sim.step_response(plot=False)["joints"]
    assert (row["rise_time"], row["settling_time"]) == (None, None)
