"""Models at URLs, from a server on loopback."""

import json
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trimesh
from robot_support import changed, faults, settled, tool, written
from support import DATA, close_to

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import WorkbenchError

pytestmark = pytest.mark.usefixtures("at_home")

HEAD = '#usda 1.0\n(defaultPrim = "top"; metersPerUnit = 1; upAxis = "Z")\n'


class Handler(SimpleHTTPRequestHandler):
    def log_request(self, code, size=None):
        self.server.answers.append((self.path, int(code)))

    def log_message(self, *args):
        pass


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.folder, server.url, server.answers = folder, f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_usd_comes_with_its_layers_and_is_kept_fresh_and_works_offline(site, sim):
    rod = changed(site.folder / "far away", "rod_force_drive.usda")
    written(site.folder / "parts/mid.usda", HEAD + f'def "top" (payload = @{site.url}/far away/{rod.name}@) {{\n}}')
    written(site.folder / "robots/top.usda", HEAD + 'def "top" (references = @../parts/mid.usda@) {\n}')
    url = f"{site.url}/robots/top.usda"
    assert sim.reload(robot=url, ground=False)["warnings"] == []
    assert settled(sim) == close_to({"hinge": 0.019616})
    site.answers.clear()
    changed(rod.parent, rod.name, ("stiffness = 1.7453293", "stiffness = 3.4906585"))
    os.utime(rod, (2e9, 2e9))
    assert sim.reload()["params"]["stiffness"] == close_to(200)
    assert [code for _, code in site.answers] == [304, 304, 200]
    site.shutdown()
    site.server_close()
    assert sim.reload()["params"]["stiffness"] == close_to(200)


def test_urdf_and_mjcf_come_with_their_meshes_and_includes(site, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FETCHED_FILES", 3)  # Places that are tried in vain do not count.
    (site.folder / "pack/meshes").mkdir(parents=True)
    for name in ("a.stl", "b.obj"):
        trimesh.creation.box((0.1, 0.1, 0.1)).export(site.folder / "pack/meshes" / name)
    meshes = (
        ('<box size="0.1 0.1 0.1"/>', '<mesh filename="package://pack/meshes/a.stl"/>'),
        ('<box size="0.4 0.04 0.04"/>', '<mesh filename="../meshes/b.obj"/>'),
    )
    changed(site.folder / "pack/urdf", "arm.urdf", *meshes)
    written(
        site.folder / "pack/top.xml", '<mujoco><compiler meshdir="meshes"/><include file="inner/body.xml"/></mujoco>'
    )
    body = '<mujoco><asset><mesh file="a.stl"/></asset><worldbody><body><geom type="mesh" mesh="a"/></body></worldbody></mujoco>'
    written(site.folder / "pack/inner/body.xml", body)
    assert tool("check", f"{site.url}/pack/top.xml")["total_mass_kg"] == close_to(1)
    url = f"{site.url}/pack/urdf/arm.urdf"
    assert faults(url) == {}
    tool("init", url, path=tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["usd"] == url


def test_the_placeholders_resolve_under_a_folder_or_a_url(site, monkeypatch):
    (site.folder / "Isaac/IsaacLab").mkdir(parents=True)
    shutil.copy(DATA / "arm_m_zup.usda", site.folder / "Isaac/a.usd")
    shutil.copy(DATA / "rod_force_drive.usda", site.folder / "Isaac/IsaacLab/a.usd")
    for root in (site.folder, site.url + "/"):
        monkeypatch.setenv("ISAACSIM_ASSET_ROOT", str(root))
        assert [tool("check", f"{{{name}_NUCLEUS_DIR}}/a.usd")["movable_joints"] for name in ("ISAAC", "ISAACLAB")] == [
            3,
            1,
        ]
    monkeypatch.delenv("ISAACSIM_ASSET_ROOT")
    with pytest.raises(WorkbenchError, match="ISAACSIM_ASSET_ROOT, which is not set"):
        tool("check", "{ISAAC_NUCLEUS_DIR}/a.usd")


def test_what_cannot_or_must_not_be_fetched(site, home, monkeypatch):
    written(site.folder / "a.xacro", '<robot xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:m/></robot>')
    for name, words in (("none.usd", "HTTP 404"), ("a.xacro", "runs code"), ("%2e%2e/%2e%2e/a.usd", "no plain path")):
        with pytest.raises(WorkbenchError, match=words):
            tool("check", f"{site.url}/{name}")
    changed(site.folder, "arm_package_path.urdf")
    assert faults(f"{site.url}/arm_package_path.urdf") == {"missing_mesh": ["upper"]}
    monkeypatch.setattr(limits, "FETCHED_BYTES", 10)
    with pytest.raises(WorkbenchError, match="files are over"):
        tool("check", f"{site.url}/{changed(site.folder, 'arm.urdf').name}")
    assert not list(home.rglob("*.partial*"))
