"""The built wheel with no extras, away from the checkout; and the demo."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from dashboard_support import Dashboard
from PIL import Image
from support import BIN, DATA, ROOT, require

from dex_isaac_mcp.config.paths import has_robot_data

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def check_demo(command, env, cwd, robot):
    text = subprocess.check_output([command, "demo"], env=env, cwd=cwd, text=True)
    assert f"Loaded {robot} " in text
    assert "Range test:" in text
    assert re.search(r"The goal is met by (\d+) of \1 joints", text)
    assert "<h2>Tuning</h2>" in Path(re.search(r"The report is (.*)", text)[1]).read_text()
    with Image.open(re.search(r"MB: (.*\.gif)", text)[1]) as clip:
        assert clip.n_frames == 160
        assert os.fstat(clip.fp.fileno()).st_size < 1.2e6
    assert "Place: cube is in bin" in text
    assert Image.open(re.search(r"The film is (.*)", text)[1]).n_frames > 50
    demos = [p.info for p in psutil.process_iter(["cmdline", "environ"]) if "demo.sock" in str(p.info["cmdline"])]
    assert str(cwd.parent) not in str(demos)


def test_the_demo_films_the_allegro(tmp_path):
    require(has_robot_data(), "the 'robots' extra")
    check_demo(BIN / "dex-isaac", {**os.environ, "ISAAC_MCP_HOME": str(tmp_path)}, tmp_path, "allegro_hand")


def test_a_plain_install_runs_the_main_job_and_names_missing_extras(tmp_path):
    uv = shutil.which("uv")
    require(uv, "uv")
    subprocess.run([uv, "build", "-q", "--wheel", "-o", tmp_path, ROOT], check=True)
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", tmp_path / "venv", *tmp_path.glob("*.whl")], check=True)
    (work := tmp_path / "work").mkdir()
    command = tmp_path / "venv" / "bin" / "dex-isaac"
    env = {**os.environ, "XDG_DATA_HOME": str(tmp_path / "data"), "ISAAC_MCP_RENDERER": "raster"}

    def sim(*words):
        return json.loads(subprocess.run([command, "sim", *words], env=env, cwd=work, capture_output=True).stdout)

    check_demo(command, env, work, "hand")
    try:
        status = sim("up")
        assert status["robot"] == "arm"
        assert "'robots' extra" in status["warnings"][0]
        for words, extra in ((["--robot", "franka"], "robots"), (["--gui"], "view"), (["--engine", "physx"], "physx")):
            error = sim("reload", *words)
            assert (error["code"], f"[{extra}] @ file:" in error["hint"]) == ("dependency_missing", True)
        assert sim("step")["steps"] == 60
    finally:
        sim("down")
    needs = {"train start CartPole-v1": "train", "train metrics wandb:a/b/c": "metrics", "ui": "ui"}
    for words, extra in {**needs, "env make CartPole-v1": "gym", "env serve CartPole-v1": "gym"}.items():
        error = json.loads(subprocess.run([command, *words.split()], env=env, cwd=work, capture_output=True).stdout)
        assert (error["code"], f"[{extra}] @ file:" in error["hint"]) == ("dependency_missing", True)
    assert not list((tmp_path / "data").rglob("runs/*"))
    assert list(work.iterdir()) == []

    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([uv, "pip", "install", "-q", "-p", tmp_path / "venv", f"{wheel}[ui]"], check=True)
    dashboard = Dashboard(env, command)
    try:
        for path in ("/", "/static/main.js", "/bokeh/bokeh.min.js", "/view"):
            assert dashboard.get(path).status_code == 200
    finally:
        dashboard.stop()


def test_robots_are_read_and_staged_with_the_usd_and_numpy_of_kit(tmp_path):
    uv = shutil.which("uv")
    require(uv and sys.version_info[:2] == (3, 11), "uv and Python 3.11")
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, tmp_path / "venv"], check=True)
    packages = ["usd-core==24.5", "numpy<2", "pillow<12"]
    subprocess.run([uv, "pip", "install", "-q", "-p", tmp_path / "venv", *packages], check=True)
    broken = (DATA / "arm_m_zup.usda").read_text().replace('"robot" (', '"robot" (references = @absent.usd@; ')
    (tmp_path / "broken.usda").write_text(broken)
    script = """
import sys
from pathlib import Path
from pxr import Usd
import dex_isaac_mcp.daemon.loop, dex_isaac_mcp.engines.isaac.backend, dex_isaac_mcp.engines.isaac.engine
from dex_isaac_mcp.scene.load import LoadOptions, Settings, load_robot
from dex_isaac_mcp.engines.isaac.staging import stage_floor, stage_robot
from dex_isaac_mcp.engines.isaac.lighting import Camera, Lighting
from dex_isaac_mcp.config.paths import find_file
for robot in sys.argv[1:]:
    setup = load_robot(LoadOptions(robot=robot), Settings(Path.cwd(), Path.cwd()), find_file).setup
    print(len(stage_robot(setup, Path.cwd(), True).joints), len(setup.model.missing))
stage = Usd.Stage.Open(str(stage_floor(Path.cwd())))
Lighting(stage).arrange(Camera((1, 1, 1), (0, 0, 0)), (4, 3), None)
"""
    command = [tmp_path / "venv/bin/python", "-c", script, "gripper", DATA / "gripper_mimic.urdf", "broken.usda"]
    output = subprocess.check_output(command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}, text=True)
    assert output.splitlines() == ["6 0", "2 0", "3 1"]
