"""robot_list, robot_init and robot_export."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from pxr import Usd
from robot_support import changed, faults, settled, tool, written
from support import (
    DATA,
    EXPECTED,
    GRAVITY,
    call,
    close_to,
    gains_of,
    isaac_lab,
    mcp_session,
    pixels,
    real_robot,
    require,
    slider_urdf,
)

from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.errors import WorkbenchError

pytestmark = pytest.mark.usefixtures("at_home")

ARM = EXPECTED["arm.urdf"]["expected"]
TUNED = {"stiffness": {"shoulder": 60, "elbow": 35, "slide": 300}, "damping": {"shoulder": 7, "elbow": 3, "slide": 25}}
REAL = """usd_anymal_d/anymal_d.usda usd_ur10/ur10_instanceable.usda usd_allegro/allegro_left.usda usd_go2_no_meshes/go2.usda
usd_robotiq_2f85/Dual_wrist_camera.usda urdf_allegro_ros/allegro_hand_description_right.urdf urdf_barrett/bhand_model.urdf
mjcf_robotiq_2f85/2f85.xml usd_leap_hand/usd/leap_hand_right.usd"""


@pytest.mark.parametrize("file", EXPECTED)
def test_init_gives_a_json_that_works_and_keeps_the_files_gains(sim, tmp_path, file):
    result, expected = tool("init", DATA / file, path=tmp_path / "r.json"), EXPECTED[file]["expected"]
    assert result["passive"] == [*expected.get("passive", expected.get("mimic", []))]
    warnings = " ".join(sim.reload(robot=result["path"], ground=True)["warnings"])
    assert not any(words in warnings for words in ("sized", "floor", "overlap", "exclude 0"))
    if EXPECTED[file]["gains_in_file"] and "sag_at_zero_target" in expected:
        assert settled(sim, 2400) == close_to(expected["sag_at_zero_target"])
    for pose in sim.list_poses()["poses"]:
        sim.set_pose(name=pose)
    assert sim.wave()["steps"] == 240


def test_init_mends_what_a_json_can(tmp_path):
    edits = (
        ('kp="50"', 'kp="1e9"'),
        ('name="slide"', 'name="slide" frictionloss="500"'),
        ('pos="0.3 0.1 0"', 'pos="0 -0.1 0"'),
    )
    path = changed(tmp_path, "arm_degrees.xml", *edits)
    assert set(faults(path)) == {"gains_too_stiff", "friction_high", "overlap"}
    result = tool("init", path, path=tmp_path / "r.json")
    assert (faults(result["path"]), result["warnings"], len(result["notes"])) == ({}, [], 4)


@pytest.mark.slow
@pytest.mark.parametrize("file", REAL.split())
def test_a_real_robot_goes_from_init_to_a_picture(sim, tmp_path, file):
    expected = json.loads(real_robot("expected.json").read_text())[file.partition("/")[0]]
    checked = tool("check", real_robot(file))
    assert checked["movable_joints"] == expected["movable_joints"]
    assert expected["total_mass_kg"] in (None, pytest.approx(checked["total_mass_kg"], rel=1e-3))
    sim.reload(robot=tool("init", real_robot(file), path=tmp_path / "r.json")["path"], ground=False)
    picture = pixels(sim.screenshot())  # With no floor, a legged robot then falls out of view.
    assert min(row["travel"] for row in sim.wave()["joints"] if row["driven"]) > 0.1
    assert 0.005 < (picture != picture[0, 0]).any(axis=2).mean() < 0.9


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("arm.urdf", "out.json"),
        ("arm.urdf", "out.usd"),
        ("arm_degrees.xml", "out.usda"),
        ("arm_cm_yup.usda", "out.usda"),
        ("arm_instanceable.usda", "out.usdc"),
    ],
)
def test_export_and_reload_gives_the_same_sag(sim, tmp_path, file, name):
    (project := tmp_path / "project").mkdir()
    sim.load(source := shutil.copy(DATA / file, project))
    params = sim.set_params(**TUNED, effort={"elbow": 11})["params"]
    sag = settled(sim, 2400)
    sim.host.call("robot_export", path=project / "tuned" / name)
    assert open(source, "rb").read() == (DATA / file).read_bytes()  # noqa: PTH123, SIM115
    moved = project.rename(tmp_path / "moved")
    again = sim.reload(robot=moved / "tuned" / name)["params"]
    assert [again[gain] for gain in ("stiffness", "damping", "effort")] == [
        close_to(params[gain]) for gain in ("stiffness", "damping", "effort")
    ]
    assert settled(sim, 2400) == pytest.approx(sag, abs=1e-6)
    assert sag["shoulder"] > 1.5 * ARM["sag_at_zero_target"]["shoulder"]
    assert faults(moved / "tuned" / name) == {}


def test_what_a_joints_own_damping_and_friction_change_is_told(tmp_path):
    edits = ('name="slide"', 'name="slide" frictionloss="500"'), ('name="elbow"', 'name="elbow" frictionloss="0.5"')
    notes = tool("init", changed(tmp_path, "arm_degrees.xml", *edits), path=tmp_path / "i.json")["notes"]
    assert "set to 0: slide. These joints keep their friction, which may be too high as well: elbow (0.5 N" in notes[0]

    config = {"usd": str(DATA / "arm.urdf"), "joint_damping": {"elbow": 50}, "actuator": {"damping": {"elbow": 0}}}
    path = written(tmp_path / "r.json", json.dumps(config))
    assert "own damping or friction, 1 of them got higher values" in str(tool("check", path))
    assert "these keys as they are now: actuator" in " ".join(tool("export", path, format="usd")["warnings"])


def test_a_layer_is_in_the_units_of_its_stage(tmp_path):
    """The file's own numbers are those for these gains: in centimetres, and per degree."""
    config = written(
        tmp_path / "r.json", json.dumps({"usd": str(DATA / "arm_cm_yup.usda"), "actuator": gains_of("arm.urdf")})
    )
    layer, source = (
        Usd.Stage.Open(str(path))
        for path in (tool("export", config, path=tmp_path / "o.usda")["path"], DATA / "arm_cm_yup.usda")
    )
    for joint, axis in (("shoulder", "angular"), ("slide", "linear")):
        for gain in ("stiffness", "damping", "maxForce"):
            path = f"/robot/{joint}.drive:{axis}:physics:{gain}"
            assert layer.GetRootLayer().GetAttributeAtPath(path).default == pytest.approx(
                source.GetAttributeAtPath(path).Get(), rel=1e-5
            )


@pytest.mark.parametrize("file", ["gripper_mimic.urdf", "fourbar_loop.usda"])
def test_mimics_and_loops_survive_an_export(sim, tmp_path, file):
    config = written(tmp_path / "r.json", json.dumps({"usd": str(DATA / file), "actuator": gains_of(file)}))
    sim.reload(robot=tool("export", config, path=tmp_path / "o.usda")["path"], ground=False)
    hold = EXPECTED[file]["expected"]["hold"]
    sim.set_targets(positions=hold["target"])
    assert settled(sim) == close_to(hold["settles"])


def test_the_source_and_other_files_are_never_overwritten(tmp_path):
    source = changed(tmp_path, "rod_force_drive.usda")
    layer = tool("export", source, path=tmp_path / "layer.usda")["path"]
    (tmp_path / "link.usda").symlink_to(source)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for robot, args, words in (
        (source, {"path": source, "overwrite": True}, "never overwritten"),
        (layer, {"path": tmp_path / "link.usda", "overwrite": True}, "never overwritten"),
        (source, {"path": layer}, "overwrite=true"),
        (source, {"path": tmp_path / "cfg.py"}, "isaaclab_2.3 or isaaclab_3.0"),
        (source, {"path": tmp_path / "a.json", "format": "usd"}, "suffix"),
    ):
        with pytest.raises(WorkbenchError, match=words):
            tool("export", robot, **args)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert tool("export", source)["path"] != tool("export", source)["path"]


@pytest.mark.slow
def test_an_agent_goes_from_a_listed_name_to_a_loaded_robot(new_sim, tmp_path):
    require(has_robot_data(), "the 'robots' extra")

    async def script(client):
        listing = await call(client, "robot_list")
        assert {"panda", "solo12", "anymal_c_simple"} <= set(listing["models"])
        assert "sim_up" in (await client.call_tool("robot_export", {})).content[0].text
        made = await call(client, "robot_init", robot="TwoDofs")
        assert {"name": "twodofs", "path": made["path"]} in (await call(client, "robot_list"))["robots"]
        assert (await call(client, "sim_up", robot="twodofs"))["robot_config"] == made["path"]
        await call(client, "sim_set_params", stiffness=1e9)
        return await call(client, "robot_check")

    assert "gains_too_stiff" in [each["code"] for each in mcp_session(new_sim(home=tmp_path), script)["findings"]]


SCENE = """
import json, runpy, sys
from isaaclab.app import launch_simulation
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg
physics = NewtonCfg(solver_cfg=MJWarpSolverCfg(integrator="implicitfast"), use_cuda_graph=False)
with launch_simulation(physics, {"device": "cpu"}):
    from isaaclab import sim
    from isaaclab.scene import InteractiveScene, InteractiveSceneCfg
    for module in sys.argv[1:]:
        sim.SimulationContext.clear_instance()
        sim.create_new_stage()
        context = sim.SimulationContext(sim.SimulationCfg(dt=1 / 120, device="cpu", physics=physics))
        config = InteractiveSceneCfg(num_envs=2, env_spacing=3.0)
        config.robot = runpy.run_path(module)["ARM_CFG"]
        scene = InteractiveScene(config)
        context.reset()
        robot = scene["robot"]
        if "rail" in module:
            scene.reset()  # This draws the delays.
            path = []
            for step in range(60):
                robot.actuators.target_command.set_position_index(value=0 * robot.data.joint_pos.torch + 0.9 * (step >= 5))
                scene.write_data_to_sim()
                context.step(render=False)
                scene.update(1 / 120)
                path.append(robot.data.joint_pos.torch[1, 0].item())
            print("PATH", json.dumps(path))
            continue
        for _ in range(300):
            scene.write_data_to_sim()
            context.step(render=False)
            scene.update(1 / 120)
        keys = "joint_pos", "joint_stiffness", "joint_damping", "joint_effort_limits"
        found = [dict(zip(robot.joint_names, getattr(robot.data, key).torch[1].tolist())) for key in keys]
        print("BODIES", *robot.body_names)
        print("RESULT", json.dumps([*found, (robot.data.root_link_pos_w.torch - scene.env_origins)[1].tolist()]))
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_exported_config_runs_in_isaac_lab_3_with_the_same_gains(sim, tmp_path):
    python, files = isaac_lab("python"), ("arm.urdf", "arm_m_zup.usda", "arm_cm_yup.usda", "arm_degrees.xml")
    frame = '<link name="tool0"/><joint name="f" type="fixed"><parent link="tip"/><child link="tool0"/></joint></robot>'
    with_frame = changed(tmp_path, "arm.urdf", ("</robot>", frame))
    for number, file in enumerate(files):
        sim.load(with_frame if file == "arm.urdf" else file, name="arm", spawn_pos=[0.5, 0, 2])
        params = sim.set_params(**TUNED)["params"]
        sim.host.call("robot_export", path=tmp_path / "out" / f"arm{number}.py", format="isaaclab_3.0")
    sag = settled(sim)
    rail = slider_urdf(axis="0 0 1").replace('"rail"', '"arm"')
    curve = {"stiffness": 1e3, "damping": 30, "stall_torque": 50, "no_load_speed": 0.5, "delay": 0.1, "backlash": 0.01}
    sim.load_urdf(rail, name="arm", actuator=curve)
    lost = " ".join(sim.host.call("robot_export", path=tmp_path / "out/rail0.py", format="isaaclab_3.0")["warnings"])
    assert ("left out: backlash" in lost, "delay is left out for x" in lost, "will ring" in lost) == (True, True, False)
    sim.load_urdf(rail, name="arm", actuator={"stiffness": 100, "damping": 30, "delay": 0.1})
    sim.host.call("robot_export", path=tmp_path / "out/rail1.py", format="isaaclab_3.0")
    modules = sorted((tmp_path / "out").rename(tmp_path / "moved").glob("*.py"))
    done = subprocess.run([python, "-c", SCENE, *modules], capture_output=True, text=True, cwd=tmp_path)
    results = [json.loads(line[7:]) for line in done.stdout.splitlines() if line.startswith("RESULT")]
    assert len(results) == len(files), done.stderr[-3000:]
    on_curve, delayed = (json.loads(line[5:]) for line in done.stdout.splitlines() if line.startswith("PATH"))
    assert (on_curve[-1] - on_curve[-2]) * 120 == close_to(0.5 * (1 - 2 * GRAVITY / 50))
    assert np.argmax(np.diff([0, 0, *delayed], 2)) == 5 + 0.1 * 120, delayed
    assert "tool0" in next(line for line in done.stdout.splitlines() if line.startswith("BODIES")).split()
    for (*found, base), file in zip(results, files, strict=True):
        assert found == [close_to(each) for each in (sag, params["stiffness"], params["damping"], params["effort"])]
        assert base == close_to([0.5, 0, 2] if file == "arm.urdf" else [0.5, -0.1, 3])
