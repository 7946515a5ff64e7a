"""task_export, with no Isaac Lab: what it writes and refuses, and the names in a package for 2.3.2."""

import ast
import inspect
import re
import sys
from typing import get_args

import numpy as np
import pytest
import yaml
from lab_2_names import NAMES, check_names, origins_in, resolve
from support import DATA, ROOT
from task_support import robot_json, walker_urdf

from dex_isaac_mcp.config.policy import Term, TermName
from dex_isaac_mcp.errors import UnsupportedError, WorkbenchError
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks import mdp
from dex_isaac_mcp.tasks.building import batch_env
from dex_isaac_mcp.tasks.catalogue import default_config, load_scene
from dex_isaac_mcp.tasks.mdp import events, observations, rewards, terminations
from dex_isaac_mcp.train.isaac_package import library
from dex_isaac_mcp.train.isaac_package.assets import Assets
from dex_isaac_mcp.train.isaac_package.counterparts import Counterparts
from dex_isaac_mcp.train.isaac_package.managers import Managers
from dex_isaac_mcp.train.isaac_package.package import PackageOptions, make_package
from dex_isaac_mcp.train.isaac_package.source import Linked

pytestmark = pytest.mark.usefixtures("at_home")

HEAD = """\
import numpy as np
from dex_isaac_mcp.tasks.mdp import events, observations, rewards
from dex_isaac_mcp.tasks.reach import reach_task
from dex_isaac_mcp.tasks.terms import *
ROBOT = "arm"
Task = reach_task()
"""
# What the package's terms call things, with their classes in Isaac Lab.
TYPES = {
    **dict.fromkeys(("env", "self._env"), "isaaclab.envs.ManagerBasedRLEnv"),
    **dict.fromkeys(("env.scene", "self._env.scene"), "isaaclab.scene.InteractiveScene"),
    **dict.fromkeys(("robot", "self._asset", "env.scene['robot']"), "isaaclab.assets.Articulation"),
    **dict.fromkeys(("robot.data", "env.scene['robot'].data"), "isaaclab.assets.ArticulationData"),
    **dict.fromkeys(("terrain", "env.scene.terrain"), "isaaclab.terrains.TerrainImporter"),
    "asset": "isaaclab.assets.RigidObject",
    "asset.data": "isaaclab.assets.RigidObjectData",
    "sensor": "isaaclab.sensors.ContactSensor",
    "sensor.data": "isaaclab.sensors.ContactSensorData",
    "manager": "isaaclab.managers.CommandManager",
    "self.scene.robot.spawn": "isaaclab.sim.UsdFileCfg",
    **{
        f"{owner}.{kind}_manager": f"isaaclab.managers.{kind.title()}Manager"
        for owner in ("env", "self", "self._env")
        for kind in ("action", "command", "event", "reward", "termination")
    },
}
OF_THE_TASK_ENV = ("env.memory", "env.episode_mean", "env.is_loaded")


def env_of(task, robot, *overrides):
    config = default_config(task).with_overrides(overrides)
    return batch_env(config, load_scene(config, robot, Settings.from_env()), 4)


def package_of(task, robot, *overrides, release="3.0", is_steered=False):
    config = default_config(task).with_overrides(overrides)
    return make_package(env_of(task, robot, *overrides), config, PackageOptions("mine", release, is_steered))


def own_task(folder, text):
    (file := folder / "task.py").write_text(HEAD + text)
    return f"{file}:Task"


def managers_of(task, release="3.0"):
    env = env_of(task, "arm")
    return Managers(env, default_config(task), Assets(env.scene, release), release, is_steered=False)


def sources(package):
    return {name: content.decode() for name, content in package.files.items() if name.endswith(".py")}


def check_for_2_3(text):
    """Check a module's names and calls, what its classes inherit, and its terms' params. Gives their count."""
    tree = ast.parse(text)
    origins = TYPES | origins_in(tree)
    checked = check_names(tree, origins, OF_THE_TASK_ENV)
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
    for cls in classes.values():
        family = [cls]
        while family[-1].bases and ast.unparse(family[-1].bases[0]) in classes:
            family.append(classes[ast.unparse(family[-1].bases[0])])
        base = origins.get(ast.unparse(family[-1].bases[0])) if family[-1].bases else None
        own = {node.name for each in family for node in each.body if isinstance(node, ast.FunctionDef)}
        stored = (node for each in family for node in ast.walk(each) if isinstance(getattr(node, "ctx", 0), ast.Store))
        own |= {getattr(node, "attr", None) or getattr(node, "id", None) for node in stored}
        for node in ast.walk(cls) if base else ():
            owner = ast.unparse(node.value) if isinstance(node, ast.Attribute) else ""
            if owner == "super()" or (owner == "self" and node.attr not in own):
                assert node.attr.startswith("__") or f"{base}.{node.attr}" in NAMES, f"{base} has no {node.attr}"
                checked += 1
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        func = ast.unparse(given["func"]) if "func" in given else ""
        if func.startswith(("mdp.", "modifiers.")) and isinstance(given.get("params", ast.Dict([], [])), ast.Dict):
            signature = NAMES.get(f"{origins['mdp']}.{func[4:]}.__call__") or resolve(func, origins)
            keys = {key.value for key in given["params"].keys} if "params" in given else set()
            assert set(signature["required"]) - {"env", "env_ids", "data"} <= keys <= set(signature["arguments"]), func
            checked += 1
    return checked


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    return str(robot_json(tmp_path_factory.mktemp("walker"), walker_urdf()))


@pytest.fixture(scope="module")
def for_2_3(walker):
    return sources(package_of("Velocity", walker, release="2.3", is_steered=True))


def test_the_package_for_2_3_has_only_that_releases_names_and_signatures(for_2_3, walker, tmp_path):
    more = """
Task.rewards["a"] = RewardTerm(rewards.base_height_l2, -1, {"target_height": 1})
Task.rewards |= {"b": RewardTerm(rewards.joint_vel_l2, -1), "c": RewardTerm(rewards.joint_torques_l2, -1)}
Task.observations["d"] = ObservationTerm(observations.joint_effort)
Task.observations["e"] = ObservationTerm("time", {"offset": 1, "clip": (0, 1), "tanh": True})
Task.observations["f"] = ObservationTerm("base_ang_vel", {"frame": "world"})
"""
    others = [
        package_of("Velocity", walker, "env.terrain=rough", "env.randomize=false", release="2.3"),
        package_of(own_task(tmp_path, more), "arm", release="2.3"),
        package_of("CubeReorient", "hand", release="2.3"),
    ]
    texts = [*for_2_3.values(), *(text for package in others for text in sources(package).values())]
    assert sum(map(check_for_2_3, texts)) > 300
    assert not any(re.search(r"newton|\.torch\b|_index\(", text, re.IGNORECASE) for text in texts)
    assert any("has ever been run" in difference for difference in others[0].differences)


def test_every_template_is_in_the_words_of_2_3_too():
    paths = sorted((library.TEMPLATES / "terms").glob("*.py"))
    texts = [library.for_release(path.read_text(), "2.3") for path in paths]
    assert sum(check_for_2_3(text.partition("def turn_gravity")[0]) for text in texts) > 30


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("env_cfg.py", '"limit_angle"', '"angle"'),
        ("env_cfg.py", '"operation": "scale", ', ""),
        ("env_cfg.py", "interval_range_s=", "interval="),
        ("env_cfg.py", "activate_contact_sensors", "activate_sensors"),
        ("env.py", "._episode_sums", "._episode_sum_buf"),
        ("env.py", "super()._reset_idx", "super()._reset_index"),
        ("terms/actions.py", "self._offset.clone", "self._offsets.clone"),
        ("terms/actions.py", "target=targets", "value=targets"),
        ("terms/state.py", "data.net_forces_w", "data.net_normal_forces_w"),
        ("terms/state.py", "data.root_link_pos_w ", "data.root_origin_w "),
    ],
)
def test_that_check_catches_a_slip(for_2_3, file, right, wrong):
    assert check_for_2_3(for_2_3[f"mine/{file}"])
    with pytest.raises(AssertionError):
        check_for_2_3(for_2_3[f"mine/{file}"].replace(right, wrong))


def test_every_built_in_function_and_runner_term_has_a_counterpart(walker):
    env = env_of("Velocity", walker, "env.terrain=rough")
    counterparts = Counterparts(env, Assets(env.scene, "3.0"), "3.0")
    found = [counterparts.of_runner_term(Term(term=name, size=1)) for name in get_args(TermName) if name != "external"]
    for module in (events, observations, rewards, terminations):
        for name, func in inspect.getmembers(module, inspect.isfunction):
            if func.__module__.startswith(mdp.__name__) and not name.startswith("_") and name != "sensor":
                params = {key: Linked(key, 1) for key in inspect.signature(func).parameters if key != "body"}
                found.append(counterparts.of_function(func, params))
    for counterpart in found:
        assert counterpart.func.startswith("mdp.") or library.has_term(*counterpart.func.split(".")[1:])


def test_isaac_labs_own_action_is_used_where_nothing_more_is_needed(walker):
    package = package_of("Velocity", walker, "env.randomize=false", "agent.learning_rate=1e-5")
    assert package.outcomes["action.legs"] == "Isaac Lab's mdp.JointPositionActionCfg"
    assert package.outcomes["event.push"] == "left out, because env.randomize is false"
    assert yaml.safe_load(package.files["mine/agents/skrl_ppo_cfg.yaml"])["agent"]["learning_rate"] == 1e-5
    config = default_config("Velocity")
    groups = ("actions", "observations", "privileged_observations", "commands", "rewards", "terminations", "events")
    assert len(package.outcomes) == sum(len(getattr(config, group)) for group in (*groups, "metrics"))


def test_own_terms_are_copied_with_all_that_they_use(tmp_path):
    (tmp_path / "beside_the_task.py").write_text("SCALE = 3.0\ndef scaled(x):\n    return SCALE * x\n")
    text = """
import math
import beside_the_task
from numpy.typing import NDArray
from scipy.special import expit
from scipy.spatial.transform import Rotation
SCALE = np.array([0.1, 1 / 3, np.inf, 7])
def speeds(env):
    return beside_the_task.scaled(np.abs(env.robot.joint_vel / SCALE).sum(axis=1)) * math.pi
def power_of(exponent):
    def term(env):
        doubled: NDArray = list(map(lambda exponent: exponent * max(1, 2), speeds(env)))
        return expit(np.array(doubled) / 100) ** exponent
    return term
Task.rewards["max"] = RewardTerm(lambda env: env.time, 1)
for k in (1, 2):
    Task.rewards[f"power_{k}"] = RewardTerm(power_of(k), 1)
    Task.rewards[f"times_{k}"] = RewardTerm(lambda env, k=k: k * rewards.action_rate_l2(env), 1)
Task.rewards["turned"] = RewardTerm(lambda env: Rotation.from_matrix(env.body_pose[:, :3, :3]).magnitude(), 1)
"""
    managers = managers_of(task := own_task(tmp_path, text))
    source = managers.own_terms.source()
    assert not re.search("dex_isaac|import beside", source)
    exec(source, copied := {})
    (env := env_of(task, "arm")).step(np.ones_like(env.action))
    for name in ("power_1", "power_2", "times_1", "times_2", "turned"):
        function = managers.groups["rewards"][name].kwargs["params"]["func"].text.removeprefix("terms.own.")
        expected = env.config.rewards[name].func(env)
        assert expected.all()
        assert copied[function](env).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("term", "why"),
    [
        ("RewardTerm(lambda env: env.sim.efforts()[:, 0], 1)", "reads `env.sim.efforts`"),
        ("RewardTerm(lambda env: env.time * env.scene.action_factor, 1)", "reads `env.scene`"),
        ("RewardTerm(lambda env: env.time * env.config.num_envs, 1)", "reads `env.config.num_envs`"),
        ("RewardTerm(lambda env: env.time * len(str(Task)), 1)", "uses `Task`, which is or holds a TaskConfig"),
        ("RewardTerm(__import__('functools').partial(rewards.is_alive), 1)", "is a partial"),
        ("RewardTerm(lambda env, w: env.time * w[0], 1, {'w': np.ones(2)})", "has an array among its params"),
        ("RewardTerm(lambda env, w: env.time, 1, {'w': [{0: 1}]})", "whose keys are not text"),
        ("RewardTerm(lambda env: env.sim.body_pose('base')[0][:, 0], 1)", "reads `env.sim.body_pose`"),
        ("RewardTerm(lambda env: setattr(env, 'last', 1) or env.time, 1)", "Keep your own values in env.extras"),
        ("RewardTerm(lambda env: [0 for env.joint_pos_target[0] in ()], 0)", "writes to `env.joint_pos_target`"),
        ("RewardTerm((lambda env: env.time, lambda env: -env.time)[0], 1)", "shares its line with another lambda"),
        ("RewardTerm(observations.sensor, 0, {'name': 'imu', 'quantity': 'acc'})", "reads `env.sim.sensor`"),
    ],
)
def test_a_term_that_cannot_be_carried_over_is_refused_by_name_and_line(tmp_path, term, why):
    task = own_task(tmp_path, f"Task.rewards['mine'] = {term}\nTask.rewards['copy'] = RewardTerm(rewards.is_alive, 1)")
    with pytest.raises(UnsupportedError) as caught:
        managers_of(task)
    first, second = caught.value.message.split("; ")
    assert f"the reward term 'mine' ({tmp_path}/task.py, line 7) " in first
    assert why in first
    assert second.startswith(f"the reward term 'copy' ({tmp_path}/task.py, line 8) has a name")


def test_physx_cannot_roll_each_hand():
    with pytest.raises(UnsupportedError, match=r"the event term 'roll' .* its own gravity"):
        package_of("CubeHold", "hand", release="2.3")


def test_the_tool_writes_a_project_that_stands_alone_and_keeps_what_is_in_its_way(new_trainer, tmp_path):
    trainer, folder = new_trainer(), tmp_path / "2nd Arm's reach"
    robot = robot_json(tmp_path, (DATA / "arm.urdf").read_text(), name='x"""y', actuator={"backlash": 0.01})
    exported = trainer.call("task_export", task="reach", robot=robot, path=folder, extra_args=["env.tolerance=0.02"])
    assert exported["task"] == "task_2nd_arm_s_reach:Task-2nd-Arm-S-Reach-v0"
    assert any("left out: backlash" in difference for difference in exported["differences"])
    written = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for path, content in written.items():
        assert not any(word.encode() in content for word in ("dex_isaac_mcp", str(tmp_path), str(ROOT))), path
    assert b"tolerance = 0.02\n" in written[folder / "task_2nd_arm_s_reach" / "env_cfg.py"]

    (notes := folder / "README.md").write_text("mine")
    broken = own_task(tmp_path, "Task.rewards['mine'] = RewardTerm(lambda env: env.time * env.sim.dt, 1)")
    for args, why in [
        ({"task": "Reach"}, "is not empty"),
        ({"task": "Reach", "path": notes / "inside"}, "README.md is a file"),
        ({"task": "Velocty", "overwrite": True}, "Did you mean 'Velocity'"),
        ({"task": broken, "overwrite": True}, "reads `env.sim.dt`"),
    ]:
        with pytest.raises(WorkbenchError, match=re.escape(why)):
            trainer.call("task_export", **{"path": folder, **args})
    assert notes.read_text() == "mine"
    (left := folder / "task_2nd_arm_s_reach" / "terms" / "old.py").touch()
    again = trainer.call("task_export", task="Reach", robot="arm", path=folder, overwrite=True)
    assert (left.exists(), "terms/old.py" in again["warnings"][-1]) == (True, True)


def test_train_start_says_what_is_missing_for_isaac(new_trainer):
    trainer = new_trainer(PYTHON=sys.executable)
    assert "has no Isaac Lab" in trainer.refusal("start", "Reach", engine="isaac").message
    assert "no robot task" in trainer.refusal("start", "Pendulum-v1", profile="exported").message
