"""The installed `dex-isaac` command, on a pipe and on a terminal."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from PIL import Image
from support import BIN, eventually

from dex_isaac_mcp.frontends.cli import app as frontend
from dex_isaac_mcp.tool_index import tools

CLI = str(BIN / "dex-isaac")


@pytest.fixture
def cli(sim):
    sim.load("arm_m_zup.usda", poses={"[red]up": {"elbow": 1}})

    def run(*words, status=0, **options):
        done = subprocess.run([CLI, *words], env=sim.env, capture_output=True, text=True, **options)
        assert done.returncode == status, done
        return json.loads(done.stdout)

    return run


def on_terminal(sim, *words):
    reader, writer = pty.openpty()
    env = {**sim.env, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([CLI, *words], env=env, stdin=writer, stdout=writer, stderr=writer):
        os.close(writer)
        output = b""
        with suppress(OSError):
            while chunk := os.read(reader, 4096):
                output += chunk
    os.close(reader)
    return output.decode()


def test_flags_of_every_kind(cli):
    assert cli("sim", "step", "5")["steps"] == 5
    assert cli("call", "sim_step", '{"n": 5}')["steps"] == 10
    assert cli("call", "sim_step", "-", input='{"n": 5}')["steps"] == 15
    assert cli("sim", "set-targets", "--unit", "0", "-1e-3", "1", "--joints", "sl.*=0.5")["unit"] == [0, 0, 0.5]
    assert cli("sim", "set-targets", "--unit", "[1, 1, 1]", "--joints", '{"elbow": 0.25}')["unit"] == [1, 0.25, 1]
    params = cli("sim", "set-params", "--stiffness", "5", "--damping", "[es].*=2")["params"]
    assert (params["stiffness"], params["damping"]) == (5, 2)
    prop = cli("sim", "spawn-object", "007", "--pos", "-1,0,2", "--static")
    assert (prop["name"], prop["pos"], prop["static"]) == ("007", [-1, 0, 2], True)
    assert cli("sim", "reset", "--keep-objects")["removed"] == []
    assert cli("sim", "play", "--no-playing") == cli("sim", "play", "--playing", "false") == {"playing": False}


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["sim", "set-pose", "down"], 1, "unknown pose"),
        (["sim", "step", "--n", "0"], 1, "from 1 to"),
        (["call", "sim_step", '{"steps": 5}'], 1, "unknown argument"),
        (["sim", "stpe"], 2, "Did you mean 'sim_step'?"),
        (["sim", "range-test", "--stpes", "5"], 2, "Did you mean '--steps'?"),
        (["sim", "step", "--n", "many"], 2, "takes a number"),
        (["sim", "set-pose"], 2, "--name is missing"),
        (["call", "sim_step", "{n: 5}"], 2, "not valid JSON"),
        (["dmeo"], 2, "Did you mean 'demo'?"),
    ],
)
def test_a_failure_prints_its_error_as_json(cli, words, status, text):
    error = cli(*words, status=status)
    assert set(error) == {"error", "code", "hint"}
    assert text in error["error"]


def test_a_picture_goes_to_a_file(cli, tmp_path):
    result = cli("sim", "capture", "--width", "64", "--height", "32", "--out", "shot.png", cwd=tmp_path)
    assert result["path"] == str(tmp_path / "shot.png")
    assert Image.open(result["path"]).size == (64, 32)


def test_a_terminal_gets_tables_and_a_bar(cli, sim):
    table = on_terminal(sim, "sim", "range-test")
    assert "─────" in table
    assert "3 of 3 joints" in table
    assert "[red]up" in on_terminal(sim, "sim", "status")
    assert "stepping" in on_terminal(sim, "sim", "step", "20000")


def test_ctrl_c_cancels_the_call(cli, sim):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, as would its children.
    with subprocess.Popen([CLI, "sim", "step", "10000000"], env=sim.env, stdout=subprocess.PIPE) as process:
        eventually(lambda: sim.status().get("busy"))
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stdout.read())["code"] == "cancelled"
    assert process.returncode == 130
    eventually(lambda: "busy" not in sim.status())


def test_every_tool_has_help(capsys):
    for tool in tools():
        with pytest.raises(SystemExit):
            frontend.main([*tool.spec.tool.replace("_", "-").split("-", 1), "--help"])
        assert tool.description()[:20] in " ".join(capsys.readouterr().out.split())


def test_a_call_imports_nothing_heavy(cli, sim):
    script = "import sys; from dex_isaac_mcp.frontends.cli import main; main(['sim', 'step']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], env=sim.env, text=True).split()
    assert not {"mcp", "numpy", "rich", "mujoco", "PIL"}.intersection(modules)


def test_a_bad_setting_is_named(cli, sim):
    done = subprocess.run([CLI, "sim", "status"], env={**sim.env, "ISAAC_MCP_ENGINE": "mujocco"}, capture_output=True)
    assert done.returncode == 1
    assert "ISAAC_MCP_ENGINE is 'mujocco'. Did you mean 'mujoco'?" in json.loads(done.stdout)["error"]
