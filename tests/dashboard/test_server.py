"""The dashboard's address and its guards, with no browser."""

import json
import socket
import subprocess

import psutil
import pytest
from conftest import Sim
from dashboard_support import HOSTILE, Dashboard, free_port
from lxml import html
from support import BIN, eventually
from train_support import write_events
from websockets import InvalidStatus
from websockets.sync.client import connect


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    made = Sim(tmp_path_factory.mktemp("my $home"))
    made.up(robot="arm")
    yield made
    made.close()


@pytest.fixture(scope="module")
def dashboard(robot):
    made = Dashboard(robot.env)
    yield made
    made.stop()


def ui(env, *flags):
    done = subprocess.run([BIN / "dex-isaac", "ui", *flags], env=env, capture_output=True, timeout=60)
    return done.returncode, json.loads(done.stdout)


def test_the_address_stays_the_same_and_a_second_start_only_gives_it(new_sim, new_dashboard, tmp_path):
    sim = new_sim(home=tmp_path)
    dashboard = new_dashboard(sim.env)
    first = dashboard.url
    assert ui(sim.env) == (0, {"url": first, "already_up": True})
    assert "already up" in ui(sim.env, "--port", str(free_port()))[1]["error"]
    assert sim.status()["dashboard_url"] == f"{dashboard.address}/robot"
    assert (tmp_path / ".cache/dashboard/address.json").stat().st_mode & 0o077 == 0
    assert dashboard.get("/").status_code == 200

    assert dashboard.stop() == 0
    assert "dashboard_url" not in sim.status()
    with socket.create_server(("127.0.0.1", dashboard.port)):
        status, error = ui(sim.env)
    assert (status, "--port" in error["hint"]) == (1, True)
    assert ui(sim.env, "--port", "70000")[0] == 2
    saved = (file := tmp_path / ".cache/dashboard/address.json").read_text()
    file.write_text('{"port": "many"}')
    assert "Delete it" in ui(sim.env)[1]["hint"]
    file.write_text(saved)
    dashboard.start()
    assert dashboard.url == first


@pytest.mark.parametrize("path", ["/", "/static/main.js", "/view", "/call", "/files/a.png"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example"},
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(dashboard, path, headers):
    response = dashboard.get(path, headers={**headers, "Authorization": f"Bearer {dashboard.token}"})
    assert (response.status_code, "only its own pages" in response.text) == (403, True)


def test_it_listens_on_loopback_and_a_views_own_server_lets_nobody_else_in(dashboard):
    def listening():
        connections = psutil.Process(dashboard.process.pid).net_connections("inet")
        return {tuple(each.laddr) for each in connections if each.status == "LISTEN"}

    import viser

    address = f"ws://127.0.0.1:{dashboard.port}/view/socket"
    options = {"subprotocols": [f"viser-v{viser.__version__}"], "max_size": None, "proxy": None, "open_timeout": 60}
    with pytest.raises(InvalidStatus, match="403"):
        connect(address, origin="http://evil.example", **options)
    with connect(address, origin=dashboard.address, **options) as view:
        assert view.recv(timeout=60)
        ((host, port),) = listening() - {("127.0.0.1", dashboard.port)}
        assert host == "127.0.0.1"
        with pytest.raises(InvalidStatus, match="403"):
            connect(f"ws://127.0.0.1:{port}", **options)
    eventually(lambda: listening() == {("127.0.0.1", dashboard.port)})


def test_a_view_plays_no_recording_from_its_address(dashboard):
    assert dashboard.get("/view?websocket=x&darkMode").status_code == 200
    assert dashboard.get("/view?playbackPath=data:,").status_code == 404


def test_a_change_needs_the_token(dashboard, robot):
    before = robot.get_joint_state()
    for headers in ({}, {"Authorization": "Bearer"}, {"Authorization": f"Bearer {dashboard.token[:-1]}"}):
        refused = dashboard.call("sim_set_pose", headers=headers, name="ready")
        assert (refused.status_code, "dex-isaac ui" in refused.json()["hint"]) == (403, True)
    assert robot.get_joint_state() == before
    assert dashboard.token not in "".join(dashboard.get(path).text for path in ("/", "/robot", "/activity"))
    assert dashboard.call("sim_set_targets", positions={"yaw": 0.25}).status_code == 200
    assert robot.get_joint_state()["driven_target"][0] == 0.25


@pytest.mark.parametrize(
    ("tool", "args", "words"),
    [
        ("train_start", {"task": "mine.py:Task"}, "does not offer"),
        ("policy_run", {"sim": "default", "policy": "policy.json"}, "does not pass policy"),
        ("live_control", {"run_name": "/tmp", "action": "stop"}, "outside the logs folder"),
        ("live_control", {"action": "stop"}, "only runs in the logs folder"),
        ("train_play", {"run_name": "wandb:a/b/c"}, "only runs in the logs folder"),
        ("sim_set_targets", {"positions": {"yaw": "far"}}, "yaw"),
        ("sim_reset", {"sim": "../other"}, "sim"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(dashboard, tool, args, words):
    refused = dashboard.call(tool, **args)
    assert (refused.status_code, words in refused.json()["error"]) == (400, True)


def test_a_button_on_a_page_of_an_earlier_robot_does_nothing(dashboard, robot):
    shown = html.fromstring(dashboard.get("/robot").text).get_element_by_id("scene").get("data-load-id")
    assert dashboard.call("sim_play", load_id=shown, playing=False).status_code == 200
    robot.reload()
    assert dashboard.call("sim_play", load_id=shown).json()["code"] == "reloaded"
    assert not robot.status()["playing"]


def test_only_pictures_and_reports_inside_the_home_are_served(dashboard, robot, tmp_path):
    home = robot.host.settings.home
    (outside := tmp_path / "secret.png").write_text("secret")
    (home / "link.png").symlink_to(outside)
    (home / "folder").symlink_to(tmp_path)
    (home / "token.png").symlink_to(home / ".cache/dashboard/address.json")
    (home / "my page #1.html").write_text("<script>alert(localStorage.token)</script>")
    up = "..%2F" * len(home.parts)
    refused = ["link.png", "folder/secret.png", "token.png", ".cache/dashboard/address.json", "a%00.png"]
    for path in (*refused, f"{up}{outside}", f"/{outside}", f"%2F{outside}", f"{'a' * 300}.png"):
        assert dashboard.get(f"/files/{path}").status_code == 404, path
    assert dashboard.get(f"/static/{up}{outside}").status_code == 404
    assert dashboard.get("/files/my%20page%20%231.html").headers["Content-Security-Policy"].startswith("sandbox;")

    plot = robot.step_response(joints=["yaw"])
    served = dashboard.get(plot["dashboard_url"].removeprefix(dashboard.address))
    assert served.content == (home / plot["plot"]).read_bytes()


def test_a_damaged_run_or_goal_hides_no_other_and_names_stay_text(dashboard, robot):
    home = robot.host.settings.home
    write_events(home / "logs" / HOSTILE, {HOSTILE: [(1, 2.0), (2, float("nan"))]})
    write_events(home / "logs" / "not \udcff unicode", {"reward": [(1, 2.0)]})
    (home / "logs/runs/later").mkdir(parents=True)
    (home / "logs/runs/later/launch.json").write_text('{"version": 99}')
    (session := home / "logs/own/live").mkdir(parents=True)
    for name in ("session.json", "run.lock"):
        (session / name).write_text('{"version": 99}')
    (home / "experiments/torn").mkdir(parents=True)
    (home / "experiments/torn/goal.json").write_text("{")
    for path in ("/", "/runs", "/goals", "/activity"):
        assert dashboard.get(path).status_code == 200
    rows = html.fromstring(dashboard.get("/runs").text).xpath("//table[@id='runs']/tbody/tr")
    states = {row.xpath("string(.//a)"): row.xpath("string(.//*[contains(@class, 'badge')])") for row in rows}
    assert (states[HOSTILE], states["later"], states["own"], len(states)) == ("unknown", "unreadable", "unreadable", 4)
    for path, query in (("/run", {"name": HOSTILE}), ("/part/overlay", {"show": HOSTILE, "metric": HOSTILE})):
        page = html.fromstring(dashboard.get(path, params=query).text)
        assert not page.xpath("//img")
        assert json.loads(page.xpath("//@data-chart")[0])["title"] == HOSTILE
        assert "not a number (1 NaN or infinite, not drawn)" in " ".join(page.text_content().split())
    assert "goal.json" in dashboard.get("/goal?name=torn").text


@pytest.mark.parametrize(
    ("path", "status"),
    [("/run?name=none", 404), ("/run?name=..", 400), ("/run", 400), ("/goal?name=..", 404), ("/robot?sim=..", 400)],
)
def test_a_page_of_nothing_says_so(dashboard, path, status):
    response = dashboard.get(path)
    assert (response.status_code, "This is not available" in response.text) == (status, True)


def test_a_page_that_has_not_changed_is_not_sent_again(dashboard):
    first = dashboard.get("/robots")
    assert dashboard.get("/robots", headers={"If-None-Match": first.headers["ETag"]}).status_code == 304
