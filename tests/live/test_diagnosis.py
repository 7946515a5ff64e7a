"""Traces whose faults were put there by formula."""

import numpy as np
import pytest
from scipy import signal

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.live.diagnosis.report import diagnose

NAMES = ["hip", "knee", "ankle"]


def sine(hertz, amplitude, dt=0.02, seconds=4, phase=0.3):
    return amplitude * np.sin(2 * np.pi * hertz * np.arange(round(seconds / dt)) * dt + phase)


def smooth(dt=0.02, seconds=4):
    return np.column_stack([sine(f, a, dt, seconds) for f, a in ((1, 0.5), (0.4, 0.8), (2, 0.3))])


@pytest.fixture
def look(tmp_path):
    def run(joint_pos, dt=0.02, **more):
        np.savez(path := tmp_path / "trace.npz", **{"dt": dt, "joint_names": NAMES, "joint_pos": joint_pos, **more})
        return diagnose(path)

    return run


def found(report):
    return {each.code: each.subjects for each in report.findings}


@pytest.mark.parametrize("dt", [0.02, 1 / 120, 0.002])
@pytest.mark.parametrize(
    ("code", "hertz", "amplitude"),
    [("chatter", 15, 0.003), ("chatter", 15, 0.2), ("oscillation", 6, 0.3), ("oscillation", 6, 1.5)],
)
def test_a_tone_is_found_on_its_joint_with_its_frequency_and_size(look, dt, code, hertz, amplitude):
    for joint, name in enumerate(NAMES):
        motion = smooth(dt) + np.random.default_rng(0).normal(0, 1e-4, smooth(dt).shape)
        motion[:, joint] += sine(hertz, amplitude, dt)
        (finding,) = look(motion, dt).findings
        assert (finding.code, finding.subjects, finding.hertz) == (code, [name], pytest.approx(hertz, abs=0.1))
        assert float(finding.message.split("±")[1].split()[0]) == pytest.approx(amplitude, rel=0.06)


@pytest.mark.parametrize(("hertz", "feet_step", "harmonic"), [(12.5, True, 5), (13.7, True, None), (12.5, False, None)])
def test_a_tone_at_a_multiple_of_the_stride_is_marked(look, hertz, feet_step, harmonic):
    motion, stride = smooth(), sine(2.5, 1) > 0
    motion[:, 1] += sine(hertz, 0.05)
    contact = np.column_stack([stride, ~stride]) if feet_step else np.ones((len(stride), 2))
    (finding,) = look(motion, foot_contact=contact, foot_names=["left", "right"]).findings
    assert (finding.code, finding.stride_harmonic) == ("chatter", harmonic)
    assert ("5 times the stride's 2.50 Hz" in finding.message) == bool(harmonic)


def test_both_at_once_and_a_turn_at_every_step(look):
    motion = smooth()
    motion[:, 0] += sine(15, 0.05) + sine(6, 0.3)
    motion[:, 1] += sine(6, 0.2)
    assert found(look(motion)) == {"chatter": ["hip"], "oscillation": ["hip", "knee"]}
    motion = smooth(1 / 15)
    motion[:, 1] += 0.02 * (-1) ** np.arange(60)
    (finding,) = look(motion, 1 / 15).findings
    assert (finding.code, finding.hertz, "±0.02 " in finding.message) == ("chatter", 7.5, True)


def test_it_is_silent_on_smooth_motion_and_on_noise(look):
    random, time = np.random.default_rng(0), np.arange(200) * 0.02
    gait = sine(2.2, 0.4) + sine(4.4, 0.1) + sine(6.6, 0.04)
    others = [gait, signal.sawtooth(2 * np.pi * 1.5 * time, 0.5), 1.0 * (time > 2), 20 * time, np.tanh(8 * (time - 1))]
    for each in others:
        assert found(look(np.column_stack([each, each, each]))) == {}
    for dt, seconds in ((0.02, 4), (0.02, 1), (0.005, 10), (1 / 15, 4)):
        for _ in range(10):
            noise = random.normal(0, 1e-6, smooth(dt, seconds).shape)
            assert found(look(noise + 0.3, dt)) == {"idle": NAMES}
            assert found(look(smooth(dt, seconds) * (1, 0, 1) + noise, dt)) == {}
            wander = signal.lfilter([0.02], [1, -0.9], random.normal(size=noise.shape), axis=0)
            assert not {"chatter", "oscillation"} & set(found(look(wander, dt)))


@pytest.mark.parametrize("start", [0, 90, 185])
def test_a_burst_is_found_wherever_it_is_and_at_its_own_size(look, start):
    motion = smooth()
    motion[start : start + 15, 1] += sine(15, 0.2)[:15]
    (finding,) = look(motion).findings
    assert (finding.code, finding.subjects, finding.hertz) == ("chatter", ["knee"], pytest.approx(15, abs=1))
    assert float(finding.message.split("±")[1].split()[0]) == pytest.approx(0.2, rel=0.1)


def test_noise_through_a_drive_is_no_oscillation_even_in_short_episodes(look):
    """As an untrained policy's exploration moves a joint."""
    random, drive = np.random.default_rng(0), signal.butter(2, 4, fs=50)
    for length in (25, 50, 200) * 10:
        motion = signal.lfilter(*drive, random.normal(0, 0.5, (200, 3)), axis=0)
        assert found(look(motion, reset=np.arange(200) % length == 0)) == {}


def test_a_wheel_a_stuck_joint_and_a_policy_that_freezes_midway(look):
    motion = smooth()
    motion[:, 0] = 25 * 0.02 * np.arange(200) % (2 * np.pi)
    assert found(look(motion)) == {}
    assert found(look(smooth() * (1, 0, 1), joint_target=smooth())) == {"tracking": ["knee"]}
    motion = smooth()
    motion[50:] = motion[50]
    assert "From 1 s on" in look(motion, action=motion).findings[0].message


def test_broad_jitter_is_jerk_unless_the_policy_explores(look):
    motion = smooth()
    motion[:, 2] += np.random.default_rng(1).normal(0, 0.1, 200)
    assert found(look(motion)) == {"jerk": ["ankle"]}
    assert found(look(motion, action=smooth(), action_noise=np.ones((200, 3)))) == {}


def test_jerk_is_the_third_derivative(look):
    jerks = {row.joint: row.jerk for row in look(smooth(0.002), 0.002).joints}
    assert jerks["hip"] == pytest.approx(0.5 * (2 * np.pi) ** 3 / 2**0.5, rel=0.01)


def test_resets_are_no_motion(look):
    motion, reset = np.tile(np.linspace(0, 1, 20)[:, None] ** 2, (10, 3)), np.arange(200) % 20 == 0
    report = look(motion, 0.01, reset=reset)
    assert (found(report), report.joints[0].jerk) == ({}, pytest.approx(0, abs=1e-6))
    short = look(motion, reset=np.arange(200) % 10 == 0)
    assert "could not be checked" in short.verdict


def test_a_frozen_policy(look):
    still = np.full((200, 3), 0.3) + np.random.default_rng(0).normal(0, 1e-6, (200, 3))
    assert found(look(still, action=np.full((200, 3), 0.2))) == {"frozen": NAMES}
    assert found(look(np.full((200, 3), 0.3))) == found(look(still, action=smooth())) == {"frozen": NAMES}
    assert found(look(smooth(), action=smooth() * (1, 0, 1))) == {}


def test_a_robot_that_falls_every_second(look):
    seconds = np.arange(200) % 50 * 0.02
    reset = np.arange(200) % 50 == 0
    reset[0] = False
    for base in ({"tilt": 0.7 * seconds**2}, {"height": 0.6 - 0.25 * seconds**2}):
        (finding,) = look(smooth(), reset=reset, **base).findings
        assert (finding.code, "3 time(s) in 4 s" in finding.message) == ("falls", True)
    for base in ({"tilt": 1.5 * seconds**4}, {"height": 0.6 - 0.5 * seconds**4}):  # It gets up by itself.
        assert "4 time(s)" in look(smooth(), **base).findings[0].message
    assert found(look(smooth(), terminated=reset)) == {"terminated": ["episode"]}
    assert found(look(smooth(), reset=np.isin(np.arange(200), (40, 95, 140)))) == {"terminated": ["episode"]}
    assert look(smooth(), reset=reset).verdict.startswith("3 episode(s) ended in 4 s, and without `terminated`")


def test_a_time_limit_and_a_bouncing_gait_are_no_falls(look):
    reset, never = np.arange(200) % 50 == 49, np.zeros(200, bool)
    gait = {"tilt": np.abs(sine(1, 0.4)), "height": 0.5 + sine(2, 0.1), "base_xy": np.arange(200)[:, None] * (0.02, 0)}
    report = look(smooth(), reset=reset, terminated=never, **gait)
    assert (found(report), "falls" in report.absent) == ({}, False)
    assert found(look(smooth(), height=0.3 + sine(1, 0.6, phase=0).clip(0) ** 2 * 2)) == {}  # It jumps.


def test_a_robot_that_does_nothing(look):
    random = np.random.default_rng(0)
    sagging = 0.05 * np.exp(-np.arange(200)[:, None] / 5) + random.normal(0, 3e-4, (200, 3))
    assert found(look(sagging)) == found(look(sagging, action=smooth() / 50)) == {"idle": NAMES}
    assert found(look(sagging * (10, 1, 1))) == {}  # It goes to its goal, and holds there.
    exploring = {"action_noise": np.full((200, 3), 0.5), "action_names": NAMES}
    assert found(look(smooth(), action=smooth() / 20, **exploring)) == {"idle": NAMES}
    assert found(look(smooth(), action=smooth(), **exploring)) == {}
    on_the_spot = smooth()[:, :2] / 20
    assert found(look(smooth(), base_xy=on_the_spot)) == {"idle": ["base"]}
    told_to_stand = {"command_names": ["x"], "command": np.zeros(200), "command_error": np.zeros(200)}
    assert found(look(smooth(), base_xy=on_the_spot, **told_to_stand)) == {}


def test_a_robot_that_fidgets_and_gets_no_nearer_its_goal(look):
    """The trace begins late in an episode, where a good policy is already at its goal."""
    age, reset = (np.arange(200) + 100) % 150, np.arange(200) == 50
    episodes = {"reset": reset, "terminated": np.zeros(200), "command_names": ["distance"]}
    assert found(look(smooth(), command_error=0.2 + sine(1, 0.02), **episodes)) == {"tracking": ["distance"]}
    assert found(look(smooth(), command_error=0.02 + 0.2 * np.exp(-age / 20), **episodes)) == {}


def test_a_clean_verdict_says_what_was_not_checked(look):
    report = look(smooth(), torque=smooth(), effort_limit=20)
    assert report.absent == ["tracking", "posture", "foot contact", "reward shares", "falls"]
    for words in ("Nothing was found in 4 s", *report.absent, "25 Hz", "does its task is not checked"):
        assert words in report.verdict
    assert "saturation" not in report.verdict


def test_saturation_of_effort_and_of_actions(look):
    torque = smooth() * 10
    torque[:, 1] = sine(1, 40).clip(-20, 20)
    report = look(smooth(), torque=torque, effort_limit=[20, 20, np.inf])
    assert found(report) == {"saturated": ["knee"]}
    assert {row.joint: row.saturated for row in report.joints}["knee"] == pytest.approx(2 / 3, abs=0.03)
    assert found(look(smooth(), torque=smooth() * 25, effort_limit=20)) == {}
    assert found(look(smooth(), action=(smooth() * (6, 1, 1)).clip(-1, 1))) == {"saturated": ["hip"]}


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("step", [0, 150])
def test_divergence_names_its_joint_and_hides_no_other_fault(look, bad, step):
    motion = smooth()
    motion[:, 0] += sine(15, 0.05)
    motion[step:, 1] = bad
    assert found(look(motion)) == {"diverged": ["knee"], "chatter": ["hip"]}


def test_tracking_posture_feet_and_reward_shares(look):
    ones, stepping = np.ones((200, 1)), sine(2, 1) > 0
    report = look(
        smooth(),
        command_names=["x", "yaw"],
        command=ones * (1, 0.5),
        command_error=ones * (0.1, 0.4),
        tilt=np.full(200, 0.7),
        foot_names=["left", "right"],
        foot_contact=np.column_stack([stepping, ones]),
        reward_names=["alive", "effort"],
        reward_terms=ones * (1, -3),
    )
    assert found(report) == {"tracking": ["yaw"], "posture": ["base"], "contact": ["right"]}
    assert (report.feet[0].on_ground, report.feet[0].touchdowns_per_second) == (pytest.approx(0.5, abs=0.03), 2)
    assert [*report.reward_shares.items()] == [("effort", -0.75), ("alive", 0.25)]
    assert report.absent == ["saturation"]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"dt": 0}, "dt in"),
        ({"joint_pos": smooth().T}, "shape"),
        ({"joint_pos": smooth()[:, None]}, "shape"),
        ({"joint_pos": smooth()[:2]}, "2 steps"),
        ({"joint_pos": smooth().astype(str)}, "real numbers"),
        ({"joint_names": np.array(NAMES, object)}, "Python objects"),
        ({"torque": smooth(), "effort_limit": [1, 2]}, "effort_limit"),
        ({"base_xy": smooth()}, "base_xy"),
        ({"version": 2}, "later release"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(look, arrays, words):
    with pytest.raises(WorkbenchError, match=words):
        look(**{"joint_pos": smooth(), **arrays})


@pytest.mark.slow
def test_the_tool_reads_what_sim_trace_wrote(sim, trainer):
    sim.load("arm_m_zup.usda", actuator={"effort": 0.01})
    path = sim.trace(motion="wave", seconds=2, name="weak.npz", plot=False)["path"]
    assert "saturated" in {each["code"] for each in trainer.call("live_diagnose", trace=path)["findings"]}
    with pytest.raises(WorkbenchError, match=r"not an \.npz"):
        trainer.call("live_diagnose", trace=__file__)
