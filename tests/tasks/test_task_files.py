"""A user's own task: task_init, the file, its checks, and the Gymnasium vector env."""

import ast
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import GRAVITY, real_robot, require
from task_support import batch, hold_still, robot_json, set_up, walker_mass, walker_urdf

from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.config.task_names import own_robot
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.tasks.catalogue import default_config
from dex_isaac_mcp.tasks.checks import check_terms, robot_warnings
from dex_isaac_mcp.tasks.vector_env import make_vector_env
from dex_isaac_mcp.train.host.worker_requests import WriteTaskFile
from dex_isaac_mcp.train.task_file import write_task_file
from dex_isaac_mcp.train.tools.tasks import InitTask

pytestmark = pytest.mark.usefixtures("own_home")

HEAD = """import numpy as np
from dex_isaac_mcp.tasks.mdp import events, observations, rewards
from dex_isaac_mcp.tasks.terms import *
from dex_isaac_mcp.tasks.{0} import {0}_task
Task = {0}_task()
"""


@pytest.fixture
def task_file(tmp_path):
    def written(body, kind="reach"):
        """`body` begins on line 6."""
        (path := tmp_path / "mine.py").write_text(HEAD.format(kind) + body)
        return f"{path}:Task"

    return written


def init(**args):
    return write_task_file(WriteTaskFile(InitTask.from_json({key: str(value) for key, value in args.items()})))


def test_task_init_writes_the_built_in_task_and_each_example_works(tmp_path):
    robot = robot_json(tmp_path, walker_urdf(), name='my """ robot')
    written = init(robot=robot, path=tmp_path / "tasks" / "walk.py")
    text = Path(written.path).read_text()
    assert (written.kind, Path(own_robot(written.task)).resolve()) == ("Velocity", robot)
    assert "a trot" in ast.get_docstring(ast.parse(text))
    assert len(text.splitlines()) < 60
    own, built_in = default_config(written.task).describe_settings(), default_config("Velocity").describe_settings()
    assert own.pop("reward.power.weight") == (0, "The mechanical power of the drives, in W.")
    assert own == built_in

    Path(written.path).write_text(re.sub(r"(?m)^# (Task\.)", r"\1", text))
    env = check_terms(*set_up(written.task, robot))
    assert (bool(env.scene.terrain), env.config.agent.symmetry) == (True, False)
    with pytest.raises(WorkbenchError, match="already exists"):
        init(robot=robot, path=written.path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("robot", "kind", "chosen"),
    [
        ("ur5_robot", None, "Reach"),
        ("franka", None, "Lift"),
        ("hand", None, "CubeReorient"),
        ("hand", "cube_hold", "CubeHold"),
    ],
)
def test_task_init_fits_the_kind_to_the_robot(new_trainer, robot, kind, chosen):
    require(has_robot_data(), "the 'robots' extra")
    trainer = new_trainer()
    written = trainer.call("task_init", robot=robot, kind=kind)
    path = Path(written["path"])
    assert (written["kind"], path.parent, own_robot(written["task"])) == (chosen, trainer.home / "tasks", robot)
    path.write_text(re.sub(r"(?m)^# (Task\.)", r"\1", path.read_text()))
    assert "power" in check_terms(*set_up(written["task"], robot)).config.rewards


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"kind": "Velocty"}, "Did you mean 'Velocity'"),
        ({"kind": "velocity"}, "no legs"),
        ({"path": "task.txt"}, "ends in .py"),
    ],
)
def test_task_init_writes_nothing_for_bad_input(tmp_path, args, words):
    with pytest.raises(WorkbenchError, match=words):
        init(**{"robot": "arm", "path": tmp_path / "task.py", **args})
    assert not list(tmp_path.glob("*.py"))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "def f(env):\n x = 1\n return env.robot.nose\nTask.rewards['f'] = RewardTerm(f, 0)",
            r"'f' .* AttributeError.*\(line 8\)",
        ),
        ("\nTask.rewards['f'] = RewardTerm(lambda env: 1.0, 1)", "'f' .*mine.py, line 7, gave 1.0"),
        ("Task.rewards['f'] = RewardTerm(lambda env: env.robot.joint_pos, 1)", r"line 6, gave .* shape \(23, \d\)"),
        ("Task.rewards['f'] = RewardTerm(lambda env: np.sqrt(1 - env.time), 1)", "reward term 'f'.* gave NaN"),
        ("\n\nTask.rewards['f'] = RewardTerm(rewards.is_alive, 1, {'std': 1})", "mine.py, line 8, raised TypeError"),
        ("Task.terminations['f'] = TerminationTerm(lambda env: env.time)", "termination term 'f'.* of float64"),
        ("Task.observations['f'] = ObservationTerm(lambda env: 1 / env.time)", "observation term 'f'.* infinity"),
        ("Task.observations['f'] = ObservationTerm('joint_poss')", "observation.f.term .*Did you mean 'joint_pos'"),
        ("Task.metrics['f'] = MetricTerm(lambda env: None)", "metric term 'f'.* gave None"),
        ("Task.events['f'] = EventTerm(lambda env, ids: 1 / 0, 'interval', interval_range_s=(9, 9))", "ZeroDivision"),
        (
            "Task.events['f'] = EventTerm(events.randomize_friction, 'reset', {'friction_range': (0, 1)})",
            "randomizes=True",
        ),
        ("Task.events['f'] = EventTerm(print, 'sometimes')", "cannot have the mode 'sometimes'"),
        ("Task.rewards['f'] = print", "is no RewardTerm"),
        ("Task.rewards['near'].weight = 'much'", "reward.near.weight must be a number"),
        ("\nTask.env.tolerence = 1", r"tolerence.*\(line 7\)"),
        ("Task.env.tolerance = -1", "env.tolerance"),
        ("Task.sensors = ['imu']", "no sensor 'imu'"),
        ("Task.actions['arm'].joint_names = ['tail']", "tail"),
        ("del Task.terminations['time_out']", "no time limit"),
        ("ROBOT = str('arm')", "ROBOT in .* is not a plain text"),
        ("def f(:", r"SyntaxError.*line 6"),
        ("Walk = Task\ndel Task", "has no task 'Task'.*Its tasks are: Walk"),
    ],
)
def test_a_fault_is_named_with_its_line(task_file, body, words):
    with pytest.raises(WorkbenchError, match=words):
        check_terms(*set_up(task_file(body), "arm"))


@pytest.mark.slow
def test_lift_says_which_grippers_it_cannot_train(new_trainer):
    require(has_robot_data(), "the 'robots' extra")
    trainer, linkage = new_trainer(), real_robot("mjcf_robotiq_2f85/2f85.xml")
    with pytest.raises(WorkbenchError, match="do not face each other"):
        trainer.call("task_init", robot="z1", kind="Lift")
    mounted = trainer.call("robot_attach", robot="ur5_robot", link="tool0", other=linkage, prefix="h_")
    assert "closed linkage" in str(trainer.call("task_init", robot=mounted["path"], kind="Lift")["warnings"])


def test_a_file_from_another_editor_reads_like_a_clean_one(tmp_path, task_file, monkeypatch):
    (tmp_path / "my_weights.py").write_text("NEAR = 7")
    path = Path(task_file("import my_weights\nTask.rewards['near'].weight = my_weights.NEAR\nROBOT = 'arm'")[:-5])
    odd = path.with_name("Odd Name.PY")
    odd.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.chdir(tmp_path)
    assert (default_config("Odd Name.PY").rewards["near"].weight, own_robot("Odd Name.PY")) == (7, "arm")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("event.friction.friction_range=1,0.5", "runs backwards"),
        ("event.friction.friction_range=1", "takes 2 numbers"),
        ("event.push.interval_range_s=[-1,1]", "from 0"),
        ("reward.gait.sdt=1", "Did you mean 'reward.gait.std'"),
        ("env.terrain=hilly", "flat, rough"),
    ],
)
def test_bad_overrides_of_terms(override, words):
    with pytest.raises(WorkbenchError, match=words):
        default_config("Velocity").with_overrides([override])


def test_terms_read_the_robots_sensors_and_what_training_leaves_out_is_said(tmp_path, task_file):
    sensors = [
        {"name": "imu", "kind": "imu", "link": "a"},
        *({"name": f"f{n}", "kind": "contact", "link": f"e{n}"} for n in range(4)),
    ]
    robot = robot_json(tmp_path, walker_urdf(), sensors=sensors, actuator={"backlash": 0.01})
    term = "Task.observations['acc'] = ObservationTerm(observations.sensor, {'name': 'imu', 'quantity': 'acc'})\n"
    with pytest.raises(WorkbenchError, match="Add its name to the task's `sensors`"):
        check_terms(*set_up(task_file(term, "velocity"), robot))
    env = batch(
        task_file(term + "Task.sensors = ['f0', 'imu', 'f1', 'f2', 'f3']", "velocity"), robot, "env.randomize=false"
    )
    env.episode_length_buf[:] = 0
    hold_still(env, 2)
    assert np.linalg.norm(env.observations[:, -3:], axis=1) == pytest.approx(GRAVITY, rel=0.02)
    weight = sum(env.sim.sensor(f"f{n}")["force"][:, 2] for n in range(4))
    assert weight == pytest.approx(walker_mass() * GRAVITY, rel=0.02)
    warnings = " ".join(robot_warnings(env))
    assert "leaves out the motors' backlash" in warnings
    assert "observes acc through functions" in warnings


def test_a_task_is_a_gymnasium_vector_env():
    """Gymnasium's own wrapper must count the same episodes as the task does."""
    envs = make_vector_env("Reach", "arm", 3, ["env.episode_seconds=0.2"], threads=1)
    counted = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
    first, _ = counted.reset(seed=5)
    assert first in envs.observation_space
    for episode in range(2):
        for _ in range(3):
            seen, _, terminated, truncated, info = counted.step(envs.action_space.sample())
        assert (truncated.all(), terminated.any(), episode) == (True, False, episode)
        assert info["final_info"]["return"] == pytest.approx(info["episode"]["r"])
        assert info["final_info"]["length"].tolist() == info["episode"]["l"].tolist() == [3] * 3
        assert seen[:, :3] == pytest.approx(first[:, :3])  # The joints are back at the start.
        assert np.abs(np.stack(info["final_obs"])[:, :3] - first[:, :3]).max() > 1e-3
    assert np.array_equal(envs.reset(seed=5)[0], first)
    assert not np.array_equal(envs.reset()[0], first)
    with pytest.raises(WorkbenchError, match="a row for each env"):
        envs.step(np.zeros(3))
    with pytest.raises(WorkbenchError, match="no robot task"):
        make_vector_env("CartPole-v1")
