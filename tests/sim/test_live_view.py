"""The browser view, in headless Chromium."""

import io

import numpy as np
import psutil
import pytest
from PIL import Image
from support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def orange_tip(page, folder):
    """Where the arm's orange tool is on the screen, if it shows."""
    picture = np.array(Image.open(io.BytesIO(page.screenshot(path=folder / "view.png"))).convert("RGB")).astype(int)
    picture[:, :40] = 0  # A notice about software rendering has an orange edge there.
    rows, columns = np.nonzero((picture[..., 0] > picture[..., 2] + 70) & (picture[..., 0] > picture[..., 1] + 25))
    return (columns.mean(), rows.mean()) if len(rows) > 30 else None


def test_a_slider_moves_the_robot_while_the_socket_keeps_working(new_sim, page, tmp_path):
    sim = new_sim()
    status = sim.up(robot="arm", extra_args=["--sliders"])
    url = status["view_url"]
    listening = [c.laddr.ip for c in psutil.Process(status["pid"]).net_connections("inet") if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]

    outside = []
    page.route(
        lambda to: to.startswith("http") and not to.startswith(url),
        lambda r: (outside.append(r.request.url), r.abort()),
    )
    page.goto(url)
    sliders = page.get_by_role("slider")
    eventually(lambda: sliders.count() == 4, 60)
    before = eventually(lambda: orange_tip(page, tmp_path), 60)

    sliders.nth(2).press("Home")
    eventually(lambda: sim.pos()["elbow"] == pytest.approx(np.radians(-20), abs=0.02))
    eventually(lambda: (now := orange_tip(page, tmp_path)) and now[1] < before[1] - 30)

    sim.set_targets(positions={"yaw": 1.25})
    eventually(lambda: sliders.first.get_attribute("aria-valuenow") == "1.25")

    assert sim.reload(robot="hand")["view_url"] == url
    eventually(lambda: sliders.count() == 8)
    assert sim.status()["playing"] is False
    assert "view_url" not in sim.reload(gui=False)
    assert "view_url" in sim.reload(gui=True)
    assert outside == []
