"""The USD that Isaac Lab is given, read back by USD's own physics parser; and the host's side of Isaac."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pxr import Gf, Usd, UsdGeom, UsdPhysics
from support import BIN, DATA, EXPECTED, close_to, gains_of

from dex_isaac_mcp.config.paths import find_file
from dex_isaac_mcp.engines.isaac.lighting import Lighting
from dex_isaac_mcp.engines.isaac.staging import stage_robot
from dex_isaac_mcp.errors import DockerError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop
from dex_isaac_mcp.models.load import load_model
from dex_isaac_mcp.models.usd.writer import identifiers, write_robot
from dex_isaac_mcp.runners.docker import docker
from dex_isaac_mcp.scene.load import load_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.settings import Settings


def for_kit(tmp_path, file, **config):
    (tmp_path / "r.json").write_text(json.dumps({"usd": str(DATA / file), **config}))
    loaded = load_robot(
        LoadOptions(robot=str(tmp_path / "r.json"), ground=False), Settings(tmp_path, tmp_path), find_file
    )
    staged = stage_robot(loaded.setup, tmp_path, is_kit=True)
    stage = Usd.Stage.Open(str(staged.file))
    load = getattr(UsdPhysics, "UsdPhysicsLoadStageFromPrimRange", None) or UsdPhysics.LoadUsdPhysicsFromRange
    return staged, stage, {kind.name: descriptions for kind, (_, descriptions) in load(stage, ["/"]).items()}


@pytest.mark.parametrize(("file", "height"), [("arm_m_zup.usda", 1), ("arm_cm_yup.usda", 1), ("arm.urdf", 0)])
@pytest.mark.parametrize("fixed", [True, False])
def test_usds_parser_finds_one_articulation_in_its_place(tmp_path, file, height, fixed):
    before = (DATA / file).read_bytes()
    solver = {"self_collisions": False, "pos_iters": 9, "filtered_pairs": [["upper", "tip"]]}
    staged, stage, found = for_kit(tmp_path, file, spawn_pos=[1, 2, 3], fix_root_link=fixed, solver=solver)
    assert (DATA / file).read_bytes() == before
    assert bool(staged.copied_because) == (file != "arm_m_zup.usda")
    (articulation,) = found["Articulation"]
    assert len(articulation.articulatedJoints) == 3 + fixed
    assert len(found.get("FixedJoint", [])) == fixed
    bodies = {body.primPath.name: body for body in found["RigidBody"]}
    assert np.array(bodies["tip"].position) - bodies["base"].position == pytest.approx([0.7, 0.3, 0], abs=1e-5)
    assert bodies["base"].position[2] == pytest.approx(3 + height)
    assert [path.name for path in bodies["upper"].filteredCollisions] == ["tip"]
    root = stage.GetPrimAtPath(articulation.primPath)
    assert root.GetAttribute("physxArticulation:solverPositionIterationCount").Get() == 9
    assert root.GetAttribute("physxArticulation:enabledSelfCollisions").Get() is False
    shoulder = next(joint for joint in found["RevoluteJoint"] if joint.primPath.name == "shoulder")
    assert (shoulder.limit.lower, shoulder.limit.upper) == pytest.approx((-90, 45))


def test_an_unlimited_joint_gets_wide_limits_so_that_physx_does_not_wrap_it(tmp_path):
    (spin,) = for_kit(tmp_path, "wheel_continuous.urdf")[2]["RevoluteJoint"]
    assert spin.limit.enabled
    assert -spin.limit.lower == spin.limit.upper > 1e6


def test_a_massless_frame_is_merged_away(tmp_path):
    assert "tool0" not in [body.primPath.name for body in for_kit(tmp_path, "arm_zero_mass.urdf")[2]["RigidBody"]]


@pytest.mark.parametrize(
    "file", ["arm.urdf", "arm_cm_yup.usda", "fourbar_loop.usda", "gripper_mimic.urdf", "rod_acceleration_drive.usda"]
)
def test_a_written_robot_gives_the_known_answers(sim, tmp_path, file):
    write_robot(load_model(DATA / file), tmp_path / "written.usda")
    known = EXPECTED[file]["expected"]
    sim.load(tmp_path / "written.usda", **({} if EXPECTED[file]["gains_in_file"] else {"actuator": gains_of(file)}))
    if "hold" in known:
        sim.set_targets(positions=known["hold"]["target"])
    sim.step(n=1200)
    assert sim.pos() == close_to(known.get("sag_at_zero_target") or known["hold"]["settles"])


def test_prim_names_are_legal_and_distinct():
    assert identifiers(["a.0", "a-0", "a_0", "1", "é"]) == {
        "a.0": "a_0_",
        "a-0": "a_0__",
        "a_0": "a_0",
        "1": "_1",
        "é": "_",
    }


def test_kits_camera_sees_what_ours_does():
    stage, camera = Usd.Stage.CreateInMemory(), Camera((2, 0, 1), (0, 0, 1))
    Lighting(stage).arrange(camera, (640, 480), Backdrop((1, 0, 0), 4, (0, 0, 1), 0.5))
    frustum = UsdGeom.Camera.Get(stage, Lighting.camera_path).GetCamera().frustum
    x, y, _ = (frustum.ComputeViewMatrix() * frustum.ComputeProjectionMatrix()).Transform(Gf.Vec3d(0, 0.5, 1.3))
    half = math.tan(math.radians(35 / 2))
    assert (x, y) == pytest.approx((0.25 / (half * 4 / 3), 0.15 / half))
    panel = UsdGeom.BBoxCache(0, ["default"]).ComputeWorldBound(stage.GetPrimAtPath("/World/Studio/backdrop"))
    box = panel.ComputeAlignedRange()
    assert [*box.GetMidpoint(), *box.GetSize()] == pytest.approx([-0.5, 0, 1, 0, 4, 4], abs=2e-3)


def test_the_container_is_not_started_without_consent(new_sim):
    error = new_sim().refusal("up", engine="isaac")
    assert (error.code, "ISAAC_MCP_ACCEPT_EULA=yes" in error.hint) == ("consent", True)
    assert new_sim(accept_eula=True).refusal("up", robot="arm", engine="isaac").code == "docker"


@pytest.mark.slow
def test_what_a_local_kit_is_launched_with(new_sim, tmp_path):
    """Kit may not be run here. This launcher only reports how it was called, and ends the process."""
    (tmp_path / "isaaclab").mkdir()
    (tmp_path / "isaaclab" / "app.py").write_text(
        "import os, sys\ndef AppLauncher(**options):\n"
        '    sys.exit(f\'{options} usd={"pxr" in sys.modules} eula={os.environ["OMNI_KIT_ACCEPT_EULA"]}\')'
    )
    (tmp_path / "python").write_text(f"#!/bin/sh\nPYTHONPATH='{tmp_path}' exec '{sys.executable}' \"$@\"\n")
    (tmp_path / "python").chmod(0o755)

    def start(**settings):
        return new_sim(python=str(tmp_path / "python"), **settings).refusal("up", usd=DATA / "arm.urdf", engine="isaac")

    assert start().code == "consent"
    launch = str(start(accept_eula=True))
    for text in ("'headless': True", "--/telemetry/enableAnonymousData=false", "usd=False", "eula=YES"):
        assert text in launch
    assert "'kit_args': ''" in str(start(accept_eula=True, telemetry=True))


@pytest.mark.parametrize(
    ("python", "text"), [("/no/such/python", "is not a program"), (sys.executable, "has no Isaac Lab")]
)
def test_a_wrong_python_is_named_and_nothing_falls_back(new_sim, python, text):
    sim = new_sim(python=python)
    assert text in str(sim.refusal("up", usd=DATA / "arm.urdf", engine="isaac"))
    assert sim.status()["up"] is False


def test_a_docker_that_hangs_is_given_up_on(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text("#!/bin/sh\nexec sleep 60\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(DockerError, match="unreachable"):
        docker("ps", seconds=0.2)


def test_the_doctor_gives_a_fix_for_all_that_is_lacking(new_sim, tmp_path):
    def doctor(*words):
        env = {**new_sim(home=tmp_path).env, "PATH": "/nonexistent", "DOCKER_CONFIG": str(tmp_path), "DISPLAY": ""}
        done = subprocess.run([BIN / "dex-isaac", "doctor", *words], env=env, capture_output=True)
        return done.returncode, {row["check"]: row for row in json.loads(done.stdout)["checks"]}

    assert doctor()[0] == 0
    Path(tmp_path, "config.json").write_text('{"auths": {"nvcr.io": {"auth": "secret"}}}')
    status, checks = doctor("--engine", "isaac")
    problems = [name for name, row in checks.items() if row["status"] == "problem"]
    assert (status, problems) == (1, ["Docker", "compose", "NVIDIA driver", "NVIDIA runtime", "licence"])
    assert all(row["fix"] for row in checks.values() if row["status"] != "ok")
    assert (checks["NGC login"]["status"], "secret" in json.dumps(checks)) == ("ok", False)
