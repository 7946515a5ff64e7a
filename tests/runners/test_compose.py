"""The compose runner and the shipped compose file, on the private Docker engine of `.ci/with-docker`.

The host is a user who is not root, in a copy of the checkout. Only the image and the GPU are overridden.
"""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from support import DATA, EXPECTED, ROOT, call, close_to, eventually, gains_of, mcp_session, require

from dex_isaac_mcp.protocol import Client

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

UID = os.getuid() or 4321
IMAGE, ENGINE = os.environ.get("DEX_TEST_IMAGE"), os.environ.get("DEX_TEST_DOCKER_HOST")


def docker(*args):
    return subprocess.run(["docker", "--host", ENGINE, *args], check=True, capture_output=True, text=True).stdout


def containers():
    return docker("ps", "--all", "--quiet").split()


class Workspace:
    def __init__(self, top):
        self.top, self.home = top, top / "clone $x"
        for name in ("dex_isaac_mcp", "docker", "examples", "scripts"):
            shutil.copytree(ROOT / name, self.home / name)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(top),
            "DOCKER_HOST": ENGINE,
            "DOCKER_CONFIG": shutil.copytree(os.environ["DOCKER_CONFIG"], top / "cli", symlinks=True),
            "COMPOSE_FILE": str(top / "mine.yaml"),
            "ISAAC_MCP_RUNNER": "compose",
        }
        self.override()
        subprocess.run(["chown", "-R", f"{UID}:{UID}", top], check=True)

    def override(self, *lines, image=IMAGE):
        service = [f"image: {image}", "deploy: !reset null", *lines]
        (self.top / "mine.yaml").write_text("services:\n  simd:\n" + "".join(f"    {line}\n" for line in service))

    def start(self, *command, cwd=None, **env):
        switch = {} if os.getuid() else {"user": UID, "group": UID, "extra_groups": []}
        options = {"env": {**self.env, **env}, "cwd": cwd or self.home, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, **options, **switch)

    def cli(self, *words, **env):
        script = "from dex_isaac_mcp.frontends.cli import main; raise SystemExit(main())"
        return self.start(os.environ["DEX_TEST_HOST_PYTHON"], "-c", script, *map(str, words), **env)

    def sim(self, *words, **env):
        return json.loads(self.cli("sim", *words, **env).communicate()[0])


@pytest.fixture
def ws():
    require(IMAGE, "the private Docker engine of .ci/with-docker")
    os.chown(ENGINE.removeprefix("unix://"), UID, -1)
    with tempfile.TemporaryDirectory() as top:
        workspace = Workspace(Path(top))
        try:
            yield workspace
        finally:
            workspace.sim("down")
            left = containers()
            if left:
                docker("rm", "--force", *left)
        assert left == []
        assert [p for p in Path(top).rglob("*") if p.lstat().st_uid != UID and "by-root" not in str(p)] == []


def test_a_session_in_the_container_as_the_hosts_user(ws):
    status = ws.sim("up")
    assert status["robot"] == "franka", status
    assert Path(status["params"]["usd"]).is_file()  # From the host's packages, and by the host's path.
    (container,) = containers()
    assert psutil.Process(int(docker("inspect", "-f", "{{.State.Pid}}", container))).uids().real == UID != 0
    assert ws.sim("up")["already_up"]

    with Client(ws.home / ".cache" / "simd.sock") as client:
        client.call("record_start", every=30, width=64, height=48)
        client.call("step", n=60)
        clip = Path(client.call("record_stop")["path"])
    assert clip == ws.home / ".cache" / "recordings" / "recording.gif"
    assert clip.read_bytes().startswith(b"GIF89a")

    assert ws.sim("reload", "hand")["robot"] == "hand"
    assert containers() == [container]
    assert ws.sim("down") == {"stopped": True}
    assert containers() == []
    assert not (ws.home / ".cache" / "simd.sock").exists()
    assert json.loads((ws.home / ".cache" / "simd.sock.run" / "exit.json").read_text())["exit_code"] == 0


def test_a_robot_outside_the_workspace_is_mounted_by_itself(ws):
    for folder in ("by-root: config", "by-root $models"):
        (ws.top / folder).mkdir()
    model = shutil.copy(DATA / "arm.urdf", ws.top / "by-root $models")
    config = ws.top / "by-root: config" / "arm.json"
    config.write_text(json.dumps({"usd": model, "actuator": gains_of("arm.urdf")}))
    ws.sim("up", "arm", "--no-ground")
    first = containers()
    assert "no rigid body" in ws.sim("reload", _written(ws.top / "by-root.usda", "#usda 1.0"))["error"]
    assert containers() == first

    status = ws.sim("reload", config)
    assert (status["params"]["usd"], status["ground"]) == (model, False)
    assert containers() != first
    ws.sim("step", 600)
    sag = EXPECTED["arm.urdf"]["expected"]["sag_at_zero_target"]
    assert ws.sim("get-joint-state")["pos"] == close_to(list(sag.values()))


def _written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_a_users_override_brings_container_paths_and_extensions(ws):
    _written(ws.top / "by-root" / "tasks" / "my_task.py", "print('my task is here')")
    shutil.copy(DATA / "arm.urdf", ws.top / "by-root")
    ws.override(f"volumes: ['{ws.top}/by-root:/only/inside', '{ws.top}/by-root/tasks:/workspace/extensions/mine']")
    assert ws.sim("up", ISAAC_MCP_ROBOT="/only/inside/arm.urdf")["params"]["usd"] == "/only/inside/arm.urdf"
    assert "my task is here" in ws.cli("compose", "run", "--rm", "simd", "-m", "my_task").communicate()[0]


def test_a_crash_at_the_start_shows_its_traceback(ws):
    _written(ws.top / "by-root" / "mujoco.py", "raise SystemError('the engine is broken')")
    ws.override(f"volumes: ['{ws.top}/by-root:/workspace/extensions/broken']")
    error = ws.sim("up", "arm")
    assert error["code"] == "start_failed"
    assert "Traceback" in error["error"]
    assert "the engine is broken" in error["error"]
    assert containers() == []


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("entrypoint: [sh, -c, 'echo no python here; exit 7']", "no python here\n[the container exited with status 7]"),
        ("deploy: {resources: {reservations: {devices: [{driver: nvidia, capabilities: [gpu]}]}}}", "nvidia"),
    ],
    ids=["entry point", "no gpu"],
)
def test_a_container_that_fails_before_the_daemon_says_why(ws, line, text):
    (ws.top / "mine.yaml").write_text(f"services:\n  simd:\n    image: {IMAGE}\n    {line}\n")
    assert text in ws.sim("up", "arm")["error"]
    assert containers() == []


def test_a_killed_container_is_noticed(ws):
    ws.sim("up", "gripper")
    docker("kill", *containers())
    error = ws.sim("step")
    assert (error["code"], "status 137, killed" in error["error"]) == ("daemon_died", True)
    assert containers() == []
    assert ws.sim("reload")["robot"] == "gripper"


def test_deleting_the_cache_ends_the_container_and_frees_its_name(ws):
    ws.sim("up", "gripper")
    (old,) = containers()
    shutil.rmtree(ws.home / ".cache")
    assert ws.sim("up", "arm")["robot"] == "arm"
    (new,) = containers()
    assert new != old


@pytest.mark.usefixtures("ws")
def test_an_image_build_outlives_an_mcp_clients_cancel(new_sim, tmp_path):
    dockerfile = f"FROM {IMAGE}\nRUN echo the build has $((6 * 7)) steps; sleep 4 # {tmp_path}\n"
    build = {"context": str(_written(tmp_path / "image" / "Dockerfile", dockerfile).parent), "network": "none"}
    override = _written(tmp_path / "mine.yaml", json.dumps({"services": {"simd": {"image": "slow", "build": build}}}))
    sim = new_sim(home=tmp_path / "home", socket=tmp_path / "home" / "s.sock")
    log = sim.socket.with_name("s.sock.run") / "output.log"
    args = {"usd": str(DATA / "arm.urdf"), "runner": "compose"}

    async def script(client):
        first = asyncio.create_task(client.call_tool("sim_up", args))
        await asyncio.to_thread(eventually, lambda: log.exists() and "has 42 steps" in log.read_text(), 120)
        first.cancel()
        try:
            await asyncio.to_thread(eventually, lambda: docker("images", "--quiet", "slow"), 120)
            await asyncio.to_thread(eventually, containers, 120)
            return await call(client, "sim_up", **args, timeout=300)
        finally:
            await call(client, "sim_down")

    env = {"DOCKER_HOST": ENGINE, "COMPOSE_FILE": str(override)}
    assert mcp_session(sim, script, env=env)["robot"] == "arm"


def test_an_unreachable_docker_is_an_error_and_never_nothing_running(ws):
    lost = {"DOCKER_HOST": f"unix://{ws.top}/no.sock"}
    assert "Docker is unreachable" in ws.sim("up", "arm", **lost)["error"]
    ws.sim("up", "arm")
    docker("kill", *containers())
    for tool in ("status", "down", "up"):
        assert "Docker is unreachable" in ws.sim(tool, **lost)["error"]


def test_the_foreground_way(ws):
    ws.cli("compose", "version").communicate()  # It makes the folders that a clone has.
    command = ["docker", "compose", "run", "--rm", "simd", "scripts/simd.py", "--headless", "--robot"]
    env = {"ISAAC_MCP_USER": f"{UID}:{UID}", "COMPOSE_FILE": f"docker-compose.yaml:gpu.yaml:{ws.top}/mine.yaml"}
    with ws.start(*command, "examples/robots/arm.json", cwd=ws.home / "docker", **env) as daemon:
        try:
            eventually(lambda: ws.sim("status")["up"], 120)
            assert ws.sim("step")["steps"] == 60
        finally:
            ws.sim("down")
    assert daemon.returncode == 0


def test_the_image_is_built_on_first_use_and_kit_needs_consent(ws):
    """The shipped Dockerfile, on a base that has only the paths of NVIDIA's image. Its Python has no Isaac Lab."""
    script = (
        '#!/bin/sh\nshift\n[ "$2" = pip ] && exit\n'
        'echo "eula=$OMNI_KIT_ACCEPT_EULA privacy=$PRIVACY_CONSENT"\nexec python3 "$@"\n'
    )
    steps = 'mkdir -m 750 /isaac-sim; mkdir -p "${1%/*}"; printf %s "$0" >"$1"; chmod +x "$1"'
    docker(
        "run",
        "--name",
        "base",
        "--network",
        "none",
        IMAGE,
        "sh",
        "-c",
        steps,
        script,
        "/workspace/isaaclab/isaaclab.sh",
    )
    docker("commit", "--change", "ENV PRIVACY_CONSENT=Y OMNI_KIT_ACCEPT_EULA=YES", "base", "stand-in")
    docker("rm", "base")
    ws.override("build: {network: none, args: {BASE_IMAGE: stand-in}}", image="built-on-first-use")

    error = ws.sim("up", "arm", "--engine", "isaac", "--runner", "compose")
    assert (error["code"], "ISAAC_MCP_ACCEPT_EULA=yes" in error["hint"]) == ("consent", True)
    assert "built-on-first-use" not in docker("images")

    assert "has no Isaac Lab" in ws.sim("up", "arm", "--engine", "isaac", ISAAC_MCP_ACCEPT_EULA="yes")["error"]
    assert "built-on-first-use" in docker("images")
    for env, seen in (({}, "eula= privacy="), ({"ISAAC_MCP_ACCEPT_EULA": "yes"}, "eula=YES privacy=")):
        assert ws.cli("compose", "run", "--rm", "simd", "-c", "pass", **env).communicate()[0].strip() == seen


def test_training_defaults_to_the_stock_skrl_script_and_runs_as_the_hosts_user(ws):
    stock = "/workspace/isaaclab/scripts/reinforcement_learning/skrl/train.py"
    script = shutil.copy(DATA / "own_train.py", ws.top / "by-root.py")
    (ws.top / "mine.yaml").write_text(f"services: {{isaac-lab: {{image: {IMAGE}, volumes: ['{script}:{stock}']}}}}")

    def train(*words):
        return json.loads(ws.cli("train", *words).communicate()[0])

    writes = json.dumps(["--do", "open('logs/mine', 'w').close()"])
    started = train("start", "Isaac-Cartpole-v0", "--run-name", "a", "--device", "cpu", "--extra-args", writes)
    assert started["command"][2:9] == [
        "train.external.launcher",
        "--steer",
        "--",
        stock.removeprefix("/workspace/isaaclab/"),
        "--task",
        "Isaac-Cartpole-v0",
        "--headless",
    ]
    assert started["command"][-1] == "agent.agent.experiment.experiment_name=a"
    assert train("wait", "a")["state"] == "succeeded"
    assert (ws.home / "logs" / "mine").stat().st_uid == UID


def test_the_doctor_sees_the_engine(ws):
    report = json.loads(ws.cli("doctor").communicate()[0])
    checks = {row["check"]: row["status"] for row in report["checks"]}
    assert [checks[name] for name in ("Docker", "compose", "image", "folders")] == ["ok"] * 4
    (ws.home / ".cache" / "kit" / "cache").mkdir(parents=True, mode=0o555)  # As Docker would make it.
    (folders,) = [row for row in json.loads(ws.cli("doctor").communicate()[0])["checks"] if row["check"] == "folders"]
    assert (folders["status"], "chown" in folders["fix"]) == ("problem", True)
    shutil.rmtree(ws.home / ".cache")
