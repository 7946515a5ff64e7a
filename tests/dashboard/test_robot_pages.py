"""The Robots pages in real Chromium, on real daemons."""

import io
import json
import os
import signal
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress

import numpy as np
import pytest
from dashboard_support import HOSTILE, PHONE, Tab, beyond_the_screen, pixels_like
from PIL import Image
from policy_support import Policies, sled_policy
from support import BIN, GRAVITY, eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

BLOCKED, GREEN = (230, 38, 38), (125, 220, 80)


def targets(sim):
    state = sim.get_joint_state()
    return dict(zip(state["driven_names"], state["driven_target"], strict=True))


def on_screen(tab, point, eye, target):
    """Where a pinhole camera with a vertical field of view of 35 degrees shows a point, in the page's pixels."""
    box = tab.locator("#view").bounding_box()
    forward = np.subtract(target, eye) / np.linalg.norm(np.subtract(target, eye))
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    x, y, depth = np.array([right, np.cross(right, forward), forward]) @ np.subtract(point, eye)
    scale = box["height"] / 2 / np.tan(np.radians(17.5)) / depth
    return box["x"] + box["width"] / 2 + scale * x, box["y"] + box["height"] / 2 - scale * y


def test_from_an_empty_home_to_an_arm_that_is_posed_dragged_and_reset(new_sim, new_tab, tmp_path):
    sim = new_sim(home=tmp_path, robot="arm")
    tab = new_tab(sim.env)
    tab.open("/")
    tab.shows("main", "dex-isaac sim up arm")
    tab.keep_picture("empty")
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")  # This skips to the content, whose first link and first button come next.
    for key in ("Tab", "Tab", "Enter"):
        tab.keyboard.press(key)
    tab.shows("#simulators", "default paused arm mujoco")
    tab.get_by_role("link", name="default").press("Enter")
    tab.shows("#joint-elbow", "1.100 rad")
    assert tab.locator("#view-only").is_hidden()

    eye, target = [0.95, -1.25, 0.8], [0.08, 0, 0.32]  # As in the arm's JSON.
    tool = [float(each.input_value()) for each in tab.locator("#tool input").all()]

    def drag_the_tool_down():
        tab.mouse.move(*on_screen(tab, np.add(tool, [0, 0, 0.1]), eye, target))
        tab.wait_for_timeout(1000)
        tab.mouse.down()
        tab.mouse.move(*on_screen(tab, np.add(tool, [0, 0, 0.05]), eye, target), steps=4)
        tab.mouse.up()

    eventually(lambda: len(pixels_like(tab.view(), (255, 32, 96))) > 30, 60)  # The handle's x axis.
    drag_the_tool_down()
    tab.shows("#latest", "sim_move_to by dashboard")
    eventually(
        lambda: float(tab.get_by_label("The tool's z").input_value()) == pytest.approx(tool[2] - 0.05, abs=0.015)
    )
    tab.shows("#tool", "arrived")
    tab.get_by_label("The tool's x").fill("5")
    tab.press("Move there")
    tab.shows("#answer", "reach")

    tab.press("upright")
    tab.shows("#state", "playing")
    assert targets(sim)["shoulder"] == pytest.approx(0, abs=1e-6)
    tab.get_by_label("The target of yaw").last.fill("1.25")
    tab.keyboard.press("Enter")
    tab.shows("#joint-yaw .actual", "1.250 rad")
    tab.get_by_label("Slide the target of elbow").press("Home")
    eventually(lambda: targets(sim)["elbow"] == pytest.approx(np.radians(-20)))
    tab.get_by_label("Slide the target of elbow").press("End")
    eventually(lambda: targets(sim)["elbow"] == pytest.approx(sim.get_joint_state()["driven_upper"][2]))
    assert tab.evaluate("document.activeElement.ariaLabel") == "Slide the target of elbow"
    tab.get_by_label("The target of yaw").last.fill("99")
    tab.keyboard.press("Enter")
    tab.shows("#answer", "yaw")
    eventually(lambda: tab.get_by_label("The target of yaw").last.input_value() == "1.250")
    tab.get_by_label("The target of yaw").last.press("5")
    tab.keyboard.press("Backspace")  # An edit that is taken back is not sent, now or with another joint's.
    tab.get_by_label("Slide the target of wrist").focus()
    sim.set_targets(positions={"yaw": -0.5})
    eventually(lambda: tab.get_by_label("The target of yaw").last.input_value() == "-0.500")
    with subprocess.Popen([BIN / "dex-isaac", "sim", "step", "10000000"], env=sim.env) as agent:
        tab.shows("#state", "busy")
        for joint, value in (("wrist", "0.25"), ("shoulder", "0.125")):
            tab.get_by_label(f"The target of {joint}").last.fill(value)
            tab.keyboard.press("Enter")
        agent.kill()
    eventually(lambda: [targets(sim)[joint] for joint in ("yaw", "wrist", "shoulder")] == [-0.5, 0.25, 0.125])

    tab.locator("#gains summary").press("Enter")
    tab.get_by_label("The stiffness of yaw").fill("123")
    tab.wait_for_timeout(1000)  # The page is updated meanwhile, since physics plays.
    tab.press("Set the changed gains")
    eventually(lambda: sim.status()["params"]["stiffness"]["yaw"] == 123)
    tab.locator("#add-prop summary").press("Enter")
    tab.get_by_label("The box's y").fill("-0.1")
    tab.press("Add")
    tab.shows("#contact-list", f"box and the floor: {0.1 * GRAVITY:.3g} N")
    tab.press("Pause")
    tab.shows("#state", "paused")
    labels = "Object.values(__viserSceneTree.getState()).map((node) => node?.message?.props?.text)"
    eventually(lambda: "0.98 N" in tab.frames[1].evaluate(labels))
    tab.keep_picture("robot")
    tab.check_on_a_phone_in_the_dark("robot")
    tab.locator("#push summary").press("Enter")
    tab.get_by_placeholder("its name").fill("box")
    tab.press("Push")  # 2 N·s sends its 100 g along y at 20 m/s.
    eventually(lambda: sim.prop("box")["pos"][1] > 1)
    tab.press("Reset")
    tab.shows("#joint-elbow .actual", "1.100 rad")
    tab.press("Remove")
    eventually(lambda: not sim.list_objects()["objects"])


def test_findings_a_blocked_link_and_gains_to_apply_and_copy(new_sim, new_tab, tmp_path):
    sim = new_sim(home=tmp_path)
    sim.load("finger_blocked.usda", name=HOSTILE, poses={HOSTILE: {".*": 0.1}})
    tab = new_tab(sim.env)
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.open("/robot")
    assert tab.text("h1") == HOSTILE
    tab.shows("#check", "robot's files found no error")
    assert len(pixels_like(tab.view(), BLOCKED, 25)) < 100
    tab.press("Run the range test")
    tab.shows("#range", "distal touches palm")
    eventually(lambda: len(pixels_like(tab.view(), BLOCKED, 25)) > 1000, 60)

    tab.get_by_label("Settle within").fill("0.2")
    tab.press("Find gains")
    tab.shows("#tuning", "200 →")
    assert sim.status()["params"]["stiffness"]["knuckle"] == 200
    tab.press("Copy for the robot JSON")
    tab.shows("#answer", "Copied")
    copied = json.loads("{" + tab.evaluate("navigator.clipboard.readText()") + "}")
    tab.keep_picture("robot-tests")
    tab.press("Apply these gains")
    tab.shows("#tuning", "These gains are in force")
    assert "No gains were changed" not in tab.text("#tuning")
    tab.shows("#range", "have changed since this test")
    applied = sim.status()["params"]
    tab.press(HOSTILE)
    tab.shows("#state", "playing")

    tab.press("Write a report to keep")
    tab.get_by_role("link", name="Open it").click()
    tab.shows("#range", "covers only the move up")
    tab.set_viewport_size(PHONE)
    assert not beyond_the_screen(tab.page)
    assert tab.locator("#tuning td[data-label=met]").first.is_visible()
    tab.check_on_a_phone_in_the_dark("robot-report")

    sim.load("finger_blocked.usda", **copied)
    assert sim.status()["params"] == applied
    tab.open("/robot")
    sim.load("arm_zero_mass.urdf")
    tab.shows("#check", "zero mass")


def test_a_policy_takes_a_command_and_a_push(new_sim, new_tab, tmp_path):
    sim = new_sim(home=tmp_path)
    policy = sled_policy(tmp_path)
    sim.up(robot=tmp_path / "sled.xml", sim="sled")
    try:
        Policies(sim.host).run(policy, sim="sled", seconds=0)
        tab = new_tab(sim.env)
        tab.open("/robots")
        tab.get_by_role("link", name="sled").click()
        tab.wait_for_load_state()
        tab.get_by_role("slider", name="vx").fill("0.6")
        tab.shows("#joint-wave .actual", "0.600 rad")  # This policy's target is its command.
        assert sim.status(sim="sled")["policy"]["command"] == [0.6, 0, 0]
        assert tab.locator("#joints input[name=positions]").count() == 0

        tab.press("Push left")
        # 5 m/s² for 0.1 s, against a friction of 0.5 g, hardly moves it; so the force itself is read from the record.
        tab.shows("#latest", "sim_apply_force by dashboard")
        force = json.loads(tab.text("#latest").partition("force=")[2].partition("]")[0] + "]")
        assert force == pytest.approx([0, 4 * 0.5 / 0.1, 0], abs=0.1)
        tab.keep_picture("policy")
        tab.press("Take control back")
        eventually(lambda: "policy" not in sim.status(sim="sled"))
    finally:
        sim.down(sim="sled")


def pillar(folder, height):
    """A green block that is fixed at this height, with one joint."""
    (folder / "pillar.xml").write_text("""<mujoco><worldbody><body name="base">
        <geom type="box" size="0.1 0.1 0.1" rgba="0 1 0 1"/>
        <body><joint name="j" range="-9 9"/><geom size="0.01"/></body>
        </body></worldbody></mujoco>""")
    camera = {"eye": [4, 0, 0.5], "target": [0, 0, 0.5]}
    config = {"usd": "pillar.xml", "spawn_pos": [0, 0, height], "fix_root_link": True, "camera": camera}
    (folder / "pillar.json").write_text(json.dumps(config))
    return folder / "pillar.json"


def is_drawn_at(picture, height):
    """Seen from 3.9 m, a height is this share of the picture below its middle."""
    green = pixels_like(picture, GREEN, 30)
    expected = (0.5 - height) / 3.9 / (2 * np.tan(np.radians(17.5)))
    return len(green) > 100 and abs(green[:, 0].mean() / len(picture) - 0.5 - expected) < 0.03


def test_the_page_says_what_is_gone_and_recovers(new_sim, new_tab, tmp_path):
    sim = new_sim(home=tmp_path)
    pid = sim.up(robot=pillar(tmp_path, 1), ground=False)["pid"]
    tab = new_tab(sim.env)
    tab.open("/robot")
    eventually(lambda: is_drawn_at(tab.view(), 1), 60)
    sim.reload(robot=pillar(tmp_path, 0))
    eventually(lambda: is_drawn_at(tab.view(), 0), 60)

    os.kill(pid, signal.SIGKILL)
    tab.shows("#absent", "has died")
    tab.keep_picture("died")
    pillar(tmp_path, 0.5)
    tab.press("Start it again")
    tab.shows("#state", "paused")
    eventually(lambda: is_drawn_at(tab.view(), 0.5), 60)
    sim.down()
    tab.shows("#absent", "has been stopped")
    sim.up(robot=pillar(tmp_path, 0), ground=False)
    tab.shows("#state", "paused")

    tab.dashboard.stop()
    tab.shows("#offline:visible", "does not answer")
    tab.keep_picture("offline")
    sim.reload(robot=pillar(tmp_path, 1))
    tab.dashboard.start()
    eventually(lambda: tab.locator("#offline").is_hidden())
    eventually(lambda: is_drawn_at(tab.view(), 1), 60)
    tab.press("Play")
    tab.shows("#state", "playing")


def test_the_daemons_own_view_draws_a_new_base_at_its_own_height_and_says_when_it_ends(new_sim, page, tmp_path):
    def picture():
        return np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB")).astype(int)

    sim = new_sim()
    page.goto(sim.up(robot=pillar(tmp_path, 1), gui=True, ground=False)["view_url"])
    eventually(lambda: is_drawn_at(picture(), 1), 60)
    sim.reload(robot=pillar(tmp_path, 0))
    eventually(lambda: is_drawn_at(picture(), 0), 60)
    sim.down()
    page.get_by_text("This view has ended").wait_for()


def test_it_works_through_one_forwarded_port_and_only_looks_without_the_token(new_sim, new_dashboard, page, tmp_path):
    sim = new_sim(home=tmp_path)
    sim.up(robot=pillar(tmp_path, 1), ground=False)
    dashboard = new_dashboard(sim.env)

    def copy(source, destination):
        with suppress(OSError):
            while chunk := source.recv(65536):
                destination.sendall(chunk)
            destination.shutdown(socket.SHUT_WR)

    class Forward(socketserver.BaseRequestHandler):
        """What `ssh -L` does."""

        def handle(self):
            with socket.create_connection(("127.0.0.1", dashboard.port)) as far:
                threading.Thread(target=copy, args=(self.request, far), daemon=True).start()
                copy(far, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as tunnel:
        tunnel.daemon_threads = True
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        tab = Tab(page, dashboard, f"http://localhost:{tunnel.server_address[1]}")
        tab.open("/robot", with_token=False)
        eventually(lambda: is_drawn_at(tab.view(), 1), 60)
        tab.shows("#view-only:visible", "may only look")
        tab.press("Play")
        tab.shows("#answer", "may only look")
        assert not sim.status()["playing"]
        tab.keep_picture("view-only")

        tab.open("/robot")
        eventually(lambda: tab.locator("#view-only").is_hidden())
        assert "token" not in tab.url
        tab.press("Play")
        tab.shows("#state", "playing")
        assert not tab.faults
        tunnel.shutdown()
