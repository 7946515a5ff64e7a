"""The manual's links lead somewhere, and its examples and a program for the first release run."""

import json
import math
import os
import re
import shutil
import subprocess
import sys

import pytest
from support import BIN, GRAVITY, ROOT, slider_urdf
from train_support import require_trainer

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """Each link within the repository, as its file and its anchor."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_python(*words, home, cwd=None):
    env = {**os.environ, "ISAAC_MCP_HOME": str(home), "ISAAC_MCP_RENDERER": "raster"}
    done = subprocess.run([sys.executable, *words], env=env, cwd=cwd or home, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def figures(name, output):
    return [float(value) for value in re.findall(rf"\b{name}=(-?[\d.]+)", output)]


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_index_lists_every_page_and_example():
    index = ROOT / "docs" / "README.md"
    wanted = {*(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").glob("*.py")} - {index}
    assert wanted - {path for path, _ in links(index)} == set()


def test_a_new_sim_tool_takes_two_files_and_an_index_line(tmp_path):
    package = shutil.copytree(ROOT / "dex_isaac_mcp", tmp_path / "dex_isaac_mcp")
    page = (ROOT / "docs" / "development" / "extending.md").read_text()
    files = dict(re.findall(r"<!-- file: (\S+) -->\n```python\n(.*?)```", page, re.DOTALL))
    (line,) = re.findall(r"<!-- index: TOOLS -->\n```text\n(.*\n)```", page)
    assert [name.split("/")[0] for name in files] == ["sim", "sim"]
    for name, text in files.items():
        (package / name).write_text(text)
    index = package / "tool_index.py"
    index.write_text(index.read_text().replace("\nTOOLS = {\n", "\nTOOLS = {\n" + line))

    (tmp_path / "lift.urdf").write_text(slider_urdf(mass=2, axis="0 0 1"))
    robot = {"usd": "lift.urdf", "spawn_pos": [0, 0, 1], "actuator": {"stiffness": 200, "damping": 40}}
    (tmp_path / "lift.json").write_text(json.dumps(robot))

    def sim(*words):
        cli = "from dex_isaac_mcp.frontends.cli import main; main()"
        return json.loads(run_python("-c", cli, "sim", *words, home=tmp_path))

    try:
        sim("up", "lift.json")
        assert sim("get-height", "cart")["metres"] == pytest.approx(1 - 2 * GRAVITY / 200, abs=1e-3)
        assert sim("get-joint-state")["pos"] == [0]
    finally:
        sim("down")


def test_the_example_moves_the_arm_to_its_targets(tmp_path):
    output = run_python(ROOT / "examples" / "move_arm.py", home=tmp_path)
    assert (figures("yaw", output)[-1], figures("elbow", output)[-1]) == pytest.approx((1.0, 0.5), abs=0.03)


@pytest.mark.slow
def test_the_example_follows_a_sine_with_the_lag_of_a_pd_drive(tmp_path):
    """At a steady speed v, a drive lags by v * damping / stiffness. The sine's top speed is 0.5 * pi."""
    soft, stiff = figures("error", run_python(ROOT / "examples" / "follow_a_path.py", home=tmp_path))
    assert soft == pytest.approx(0.5 * math.pi * 10 / 50, rel=0.2)
    assert stiff == pytest.approx(0.5 * math.pi * 10 / 500, abs=0.02)


@pytest.mark.slow
def test_the_example_pushes_the_box(tmp_path):
    output = run_python(ROOT / "examples" / "push_a_box.py", home=tmp_path)
    assert 0.03 < figures("moved", output)[0] < 0.3
    assert list(tmp_path.rglob("push.gif"))


@pytest.mark.slow
def test_a_program_for_the_first_release_still_runs(tmp_path):
    require_trainer()
    assert run_python(ROOT / "tests" / "golden" / "program_1.py", home=tmp_path).splitlines()[-1] == "ok"


@pytest.mark.slow
def test_the_guide_to_tasks_runs(tmp_path):
    blocks = dict(
        re.findall(r"<!-- (\w+): .*?-->\n```python\n(.*?)```", (ROOT / "docs/guides/tasks.md").read_text(), re.DOTALL)
    )
    (tmp_path / "crouch.py").write_text(blocks["task"])
    check = """
from dex_isaac_mcp.tasks.checks import check_terms
task = make_vector_env("crouch.py:Crouch", num_envs=1).task
print(*check_terms(task.config, task.scene).reward_parts)
"""
    assert run_python("-c", blocks["program"] + check, home=tmp_path).split()[-2:] == ["feet_slide", "low"]


@pytest.mark.slow
def test_the_guide_to_scenes_runs(tmp_path):
    page = (ROOT / "docs" / "guides" / "scenes.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    env = {**os.environ, "ISAAC_MCP_HOME": str(tmp_path), "PATH": f"{BIN}:{os.environ['PATH']}"}
    script = f"trap 'dex-isaac sim down; dex-isaac sim down --sim hand' EXIT\n{commands}"
    done = subprocess.run(["bash", "-ec", script], env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    (program,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    run_python("-c", program, home=tmp_path)
