"""Fits to logs whose parameters are known: from SciPy, plain MuJoCo, PhysX and real hardware."""

import json
import subprocess

import numpy as np
import pytest
from benchmarks import geared_servo
from scipy import signal
from support import BIN, GRAVITY, pixels, real_robot, slider_urdf

pytestmark = pytest.mark.slow
TIMES = np.arange(600) / 200


def linear_log(path, seed=0, weight=0.0, columns="t,commanded,measured", sign=1):
    """2 kg on 500 N/m and 30 N·s/m, with a delay of 30 ms."""
    random = np.random.default_rng(seed)
    commands = np.repeat([0, *random.uniform(-0.05, 0.05, 9)], 60)
    positions = signal.lsim(([500], [2, 30, 500]), np.roll(commands, 6) * (TIMES > 0.1), TIMES, interp=False)[1]
    measured = sign * (positions - weight / 500) + random.normal(0, 2e-4, 600)
    np.savetxt(path, np.column_stack([TIMES, commands, measured]), delimiter=",", header=columns, comments="")
    return path


def test_a_plain_drive_stays_plain_and_what_it_cannot_separate_is_said(sim, tmp_path):
    """With no weight on the joint, doubling its gains and its mass would change nothing."""
    sim.load_urdf(slider_urdf(mass=2))
    before = sim.everything()
    result = sim.identify(path=linear_log(tmp_path / "log.csv"))
    (row,) = result["joints"]
    assert (row["stiffness"], row["damping"], result["delay"]) == pytest.approx((500, 30, 0.03), rel=0.03)
    assert (row["error_after"], row["armature"]) == (pytest.approx(2e-4, rel=0.3), 0)
    assert row["error_before"] > 20 * row["error_after"]
    assert (row["effects"], result["fit_quality"]) == ([], "good")
    assert (row["inseparable"], row["uncertainty"]["stiffness"] > 250) == ([["stiffness", "damping", "armature"]], True)
    assert sim.everything() == before
    params = sim.load_urdf(slider_urdf(mass=2), **result["robot_json"])["params"]
    assert (params["damping"], params["delay"]) == (row["damping"], row["delay"])


def test_a_known_gain_sets_the_scale_over_several_logs_given_on_the_command_line(sim, tmp_path):
    sim.load_urdf(slider_urdf(mass=1.5))
    for seed in range(3):
        linear_log(tmp_path / f"{seed}.csv", seed)
    words = ["sim", "identify", "0.csv", "1.csv", "--known", "stiffness=500", "--check", "2.csv"]
    done = subprocess.run([BIN / "dex-isaac", *words], env=sim.env, cwd=tmp_path, capture_output=True, check=True)
    (row,) = json.loads(done.stdout)["joints"]
    assert (row["stiffness"], "stiffness" in row["uncertainty"]) == (500, False)
    assert (row["damping"], row["armature"]) == pytest.approx((30, 0.5), rel=0.05)
    assert [*row["errors_by_log"], row["error_check"]] == pytest.approx([2e-4] * 3, rel=0.3)


def test_doubt_about_the_masses_is_doubt_about_the_gains(sim, tmp_path):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1"))
    path, fit = linear_log(tmp_path / "log.csv", weight=2 * GRAVITY), ["stiffness", "damping", "delay"]
    exact, doubted = (sim.identify(path=path, fit=fit, mass_error=error)["joints"][0] for error in (0, 0.2))
    assert exact["uncertainty"]["stiffness"] < 5
    assert doubted["uncertainty"]["stiffness"] == pytest.approx(0.2 * 500, rel=0.4)


@pytest.mark.parametrize(
    ("keys", "words"), [({"columns": "t,measured,commanded"}, "swapped"), ({"sign": -1}, "opposite sign")]
)
def test_a_log_that_no_drive_could_make_is_a_poor_fit_with_its_reason(sim, tmp_path, keys, words):
    sim.load_urdf(slider_urdf(mass=2))
    result = sim.identify(path=linear_log(tmp_path / "log.csv", **keys), plot=False)
    assert (result["fit_quality"], result["delay"] >= 0, words in result["verdict"]) == ("poor", True, True)


def test_a_wrong_known_value_is_a_poor_fit_that_does_not_blame_the_log(sim, tmp_path):
    sim.load_urdf(slider_urdf(mass=2))
    result = sim.identify(path=linear_log(tmp_path / "log.csv"), known={"stiffness": 20}, plot=False)
    assert result["fit_quality"] == "poor"
    assert ("`known`" in result["verdict"], "swapped" in result["verdict"]) == (True, False)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"known": {"stifness": 1}}, "'stiffness'"),
        ({"known": {"delay": -0.01}}, "cannot be -0.01"),
        ({"known": {"stiffness": {"y": 1}}}, "'y'"),
        ({"like": ["x", ".*"]}, "two entries"),
        ({"write_commands": "a"}, "exactly one"),
        ({"check": ["missing.csv"]}, "missing.csv"),
    ],
)
def test_wrong_arguments_are_refused(sim, tmp_path, args, words):
    sim.load_urdf(slider_urdf())
    refusal = sim.refusal("identify", path=linear_log(tmp_path / "log.csv"), **args)
    assert words in f"{refusal.message} {refusal.hint}"


def test_the_written_commands_reveal_a_geared_servo_in_plain_mujoco(sim, tmp_path):
    sim.load_urdf(geared_servo.URDF)
    written = sim.identify(write_commands="servo", seconds=15, amplitude=0.8, speed=10)
    commands = np.loadtxt(written["path"], delimiter=",", skiprows=1)[:, 1]
    assert (commands[0], commands[-1]) == pytest.approx((0, 0), abs=1e-9)
    assert (np.abs(commands).max() <= 0.8, np.abs(np.diff(commands)).max() * 200 <= 10.001) == (True, True)
    random = np.random.default_rng(1)
    true = geared_servo.draw_servo(random)
    geared_servo.write_log(tmp_path / "log.csv", true, commands, 0.002, random)
    result = sim.identify(path=tmp_path / "log.csv", mass_error=0)
    (row,) = result["joints"]
    assert row["effects"] == ["saturation", "backlash"]
    assert {name: row[name] for name in true} == pytest.approx(true, rel=0.1)
    assert pixels(result).std() > 10


def test_the_written_commands_keep_clear_of_an_obstacle_and_of_the_limits(sim):
    sim.example("arm")
    free = {row["joint"]: row for row in sim.identify(write_commands="free", seconds=10, plot=False)["commands"]}
    state = sim.get_joint_state()
    for name, lower, upper in zip(state["driven_names"], state["driven_lower"], state["driven_upper"], strict=True):
        assert lower <= free[name]["lowest"] < free[name]["highest"] <= upper
    sim.spawn_object(
        name="wall",
        shape="cuboid",
        size=[0.02, 2, 2],
        pos=[sim.observe(links=["tool"])["links"]["tool"]["pos"][0] + 0.14, 0, 1],
        static=True,
    )
    before = sim.everything()
    walled = sim.identify(write_commands="walled", seconds=10, plot=False)
    assert ("less far" in walled["verdict"], sim.everything()) == (True, before)
    for row in np.genfromtxt(walled["path"], delimiter=",", names=True)[::20]:
        sim.set_state(positions={name: row[f"{name}_cmd"] for name in free})
        assert sim.get_contacts()["contacts"] == []


def test_the_error_that_pasting_the_fit_gives_is_told(sim):
    def traced(name):
        path = sim.trace(motion="chirp", seconds=5, amplitude=0.05, name=name, plot=False)["path"]
        return path, np.genfromtxt(path, delimiter=",", skip_header=1)[:, :2]

    sim.load_urdf(slider_urdf(mass=2), actuator={"stiffness": 2000, "damping": 30})
    path, logged = traced("log.csv")
    result = sim.identify(path=path, plot=False)
    sim.load_urdf(slider_urdf(mass=2), **result["robot_json"])
    gaps = (traced("again.csv")[1] - logged)[logged[:, 0] > result["held_out_from"], 1]
    assert result["joints"][0]["error_simulated"] == pytest.approx(np.sqrt(np.mean(gaps**2)), rel=0.05)


def test_a_noisy_log_from_physx(sim, physx, tmp_path):
    true = {
        "stiffness": {"shoulder": 60, "elbow": 20, "slide": 300},
        "damping": {"shoulder": 5, "elbow": 1, "slide": 10},
    }
    physx.load("arm_m_zup.usda", actuator=true)
    saved = np.load(physx.trace(motion="random", seconds=12, name="arm.npz", plot=False)["path"])
    names, positions = saved["joint_names"], saved["joint_pos"]
    noisy = positions + np.random.default_rng(0).normal(0, [2e-3, 2e-3, 2e-4], positions.shape)
    header = ",".join(["time", *(f"{name}_{role}" for role in ("cmd", "pos") for name in names)])
    columns = np.column_stack([np.arange(len(noisy)) * saved["dt"], saved["joint_target"], noisy])
    np.savetxt(tmp_path / "log.csv", columns, delimiter=",", header=header, comments="")
    sim.load("arm_m_zup.usda")
    found = sim.identify(path=tmp_path / "log.csv")["robot_json"]["actuator"]
    for gain, values in true.items():
        assert found[gain] == pytest.approx(values, rel=0.1)


def test_a_fit_beside_isaac(isaac, tmp_path):
    isaac.load_urdf(slider_urdf(mass=2))
    (row,) = isaac.identify(path=linear_log(tmp_path / "log.csv"), plot=False)["joints"]
    assert (row["stiffness"], row["damping"], row["delay"]) == pytest.approx((500, 30, 0.03), rel=0.03)
    assert row["error_simulated"] < row["error_before"] / 3


def test_a_real_servo_is_stiffer_in_proportion_to_its_firmware_gain(sim):
    sim.load(real_robot("xl330_pendulum.urdf", "robot-logs"))
    folder = real_robot("", "robot-logs")
    soft, stiff = (sim.identify(path=sorted(folder.glob(f"xl330_kp{gain}_*")))["joints"][0] for gain in (100, 400))
    assert stiff["stiffness"] / soft["stiffness"] == pytest.approx(4, rel=0.25)
    assert (soft["error_after"] < 0.02, "load_friction" in soft["effects"], soft["delay"] >= 0) == (True, True, True)


def test_like_joints_of_a_real_go2_share_their_values(sim):
    sim.reload(robot="go2", ground=False)
    path = real_robot("go2.csv", "robot-logs")
    rows = sim.identify(path=path, joints=".*thigh_joint", like=[".*thigh_joint"], plot=False)["joints"]
    assert (len(rows), len({row["stiffness"] for row in rows})) == (4, 1)
    assert abs(rows[0]["stiffness"] - 20) < 2 * rows[0]["uncertainty"]["stiffness"]
    assert max(row["error_after"] for row in rows) < 0.01


def test_a_joint_that_does_not_move_is_a_poor_fit(sim, tmp_path):
    sim.load_urdf(slider_urdf(mass=2))
    result = sim.identify(path=linear_log(tmp_path / "log.csv", sign=0), plot=False)
    assert (result["fit_quality"], "hardly moves" in result["verdict"]) == ("poor", True)


def test_a_wrong_limit_in_the_simulator_is_not_taken_for_one_in_the_log(sim, tmp_path):
    sim.load_urdf(slider_urdf(mass=2), actuator={"effort": 12, "no_load_speed": 0.5, "backlash": 0.002})
    result = sim.identify(path=linear_log(tmp_path / "log.csv"), known={"armature": 0}, plot=False)
    assert (result["joints"][0]["effects"], "Raise those" in result["verdict"]) == ([], True)


def test_no_commands_are_written_while_self_collisions_are_off(sim):
    sim.load("arm_m_zup.usda", self_collisions=False)
    assert "self_collisions=true" in sim.refusal("identify", write_commands="unsafe").hint
