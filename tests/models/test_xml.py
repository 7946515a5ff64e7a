"""XML as people write it. urdfdom loads each of these quirks, and refuses each file that is cut short."""

import pytest
import trimesh
from robot_support import faults, tool, written
from support import DATA, slider_urdf

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import BadFileError, LimitError
from dex_isaac_mcp.models.load import load_model
from dex_isaac_mcp.protocol import Client

pytestmark = pytest.mark.usefixtures("at_home")

RAIL = slider_urdf(mass=2)
XACRO = '<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">{}</robot>'
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 123456\n"


def inserted(text):
    return RAIL.replace("<link", f"{text}<link", 1)


QUIRKS = {
    "an odd run of hyphens": inserted("<!-- the base --->").replace("<joint", "<!------->\n<joint").encode(),
    "a comment before the declaration": f'<!-- a licence -->\n<?xml version="1.0"?>{RAIL}'.encode(),
    "Latin-1 in UTF-8": inserted("<!-- 90° --><gazebo>é</gazebo>").encode("latin-1"),
    "UTF-8 in ASCII": ('<?xml version="1.0" encoding="ascii"?>' + inserted("<!-- é -->")).encode(),
    "an unknown encoding": f'<?xml version="1.0" encoding="ANSI"?>{RAIL}'.encode(),
    "Shift JIS": ('<?xml version="1.0" encoding="Shift_JIS"?>' + RAIL.replace("cart", "台車")).encode("shift_jis"),
    "a bare ampersand": inserted("<gazebo>R & D &c;</gazebo>").encode(),
    "bytes after the end": RAIL.encode() + b"\r\n\x1a\0\0",
    "many undeclared prefixes": inserted('<ign:a ign:b="1"/>' * 80).encode(),
    "a namespace and xacro": RAIL.replace(
        'name="rail"', 'name="rail" xmlns="urn:u" xmlns:xacro="http://ros.org/wiki/xacro"'
    )
    .replace('value="2"', 'value="${1 + 1}"')
    .replace("<link", "<!-- a -- b --><link", 1)
    .encode(),
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_quirk_changes_nothing_and_hides_no_cut(tmp_path, quirk):
    (path := tmp_path / "r.urdf").write_bytes(data := QUIRKS[quirk])
    model = load_model(path)
    assert (len(model.links), model.stated_mass, model.movable[0].upper) == (2, 2, 1)
    for end in range(0, data.index(b"</robot>") + len("</robot"), 3):
        path.write_bytes(data[:end])
        with pytest.raises(BadFileError, match="not valid XML"):
            load_model(path)


def test_a_name_in_the_declared_encoding_is_kept(tmp_path):
    (tmp_path / "r.urdf").write_bytes(QUIRKS["Shift JIS"])
    assert load_model(tmp_path / "r.urdf").links[1].name == "台車"


@pytest.mark.parametrize(
    "text",
    [RAIL.replace("</inertial>", ""), RAIL.replace("<joint", "</robot><joint"), RAIL.replace('"x" type', '"x"type')],
    ids=["unclosed", "closed early", "no space"],
)
def test_a_fault_that_would_lose_a_part_is_refused(tmp_path, text):
    with pytest.raises(BadFileError, match="not valid XML"):
        load_model(written(tmp_path / "r.urdf", text))


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ('lower="-1.0" upper="1.0"', 'lower="1.0" upper="-1.0"', "limits_reversed"),
        ("<limit", '<mimic joint="y"/><limit', "mimic_unknown"),
        ("<limit", '<dynamics damping="-1"/><limit', "negative_value"),
        ('value="2"', 'value="-2"', "negative_value"),
        ('xyz="1 0 0"', 'xyz="0 0 0"', "axis_zero"),
        ("<limit", "<no_limit", "limits_missing"),
        (
            "</robot>",
            '<joint name="y" type="fixed"><parent link="base"/><child link="cart"/></joint></robot>',
            "second_parent",
        ),
    ],
)
def test_a_value_that_urdfdom_or_mujoco_lets_pass_loads_and_is_a_finding(sim, tmp_path, old, new, code):
    assert old in RAIL
    path = written(tmp_path / "r.urdf", RAIL.replace(old, new))
    assert code in faults(path)
    assert (sim.load(path)["driven"], sim.step(n=5)["steps"]) == (["x"], 5)


def with_mesh(folder, name):
    shape = f'</inertial><collision><geometry><mesh filename="{name}"/></geometry></collision>'
    mjcf = f'<mujoco><asset><mesh name="m" file="{name}"/></asset><worldbody><body><joint/><geom size="1"/><geom type="mesh" mesh="m"/></body></worldbody></mujoco>'
    return written(folder / "r.urdf", RAIL.replace("</inertial>", shape)), written(folder / "r.xml", mjcf)


@pytest.mark.parametrize("name", ["r.urdf", "r.xml", "r.usd", "r.usdz"])
def test_a_model_that_is_a_git_lfs_pointer_is_called_one(tmp_path, name):
    with pytest.raises(BadFileError, match=r"Git LFS pointer.*git lfs pull"):
        load_model(written(tmp_path / name, POINTER))


def test_a_mesh_or_a_layer_that_is_a_git_lfs_pointer_is_called_one(tmp_path):
    for name in ("part.stl", "parts/part.usd"):
        written(tmp_path / name, POINTER)
    rod = (DATA / "rod_force_drive.usda").read_text()
    referring = rod.rstrip().removesuffix("}") + 'def "part" (references = @./parts/part.usd@) {\n}\n}'
    layered = rod.replace("(", "(\n subLayers = [@./parts/part.usd@]\n", 1)
    for path in (
        *with_mesh(tmp_path, "part.stl"),
        written(tmp_path / "a.usda", referring),
        written(tmp_path / "b.usda", layered),
    ):
        (found,) = [each for each in tool("check", path)["findings"] if each["severity"] == "error"]
        assert ("is a Git LFS pointer" in found["message"], "git lfs pull" in found["fix"]) == (True, True)


def doubling(first, step):
    return XACRO.format(first + "".join(step.format(n=n + 1, before=n) for n in range(31)))


REPLICATE = '<replicate count="{}" offset=".1 0 0">{}</replicate>'
BODY = '<body><geom size=".01"/></body>'
TOO_LARGE = {
    "text.xacro": doubling('<xacro:property name="p0" value="ab"/>', '<xacro:property name="p{n}" value="${{p{before}}}${{p{before}}}"/>').replace("</robot>", '<link name="${p31}"/></robot>'),
    "list.xacro": doubling('<xacro:property name="p0" value="${[1]}"/>', '<xacro:property name="p{n}" value="${{p{before} + p{before}}}" lazy_eval="false"/>'),
    "number.xacro": doubling('<xacro:property name="p0" value="3"/>', '<xacro:property name="p{n}" value="${{p{before} * p{before}}}" lazy_eval="false"/>'),
    "replicate.xml": f"<mujoco><worldbody>{REPLICATE.format(20_000, BODY)}</worldbody></mujoco>",
    "nested.xml": f"<mujoco><worldbody>{REPLICATE.format(200, REPLICATE.format(200, BODY))}</worldbody></mujoco>",
    "included.xml": "<mujoco><worldbody>{}</worldbody></mujoco>".format(REPLICATE.format(100, '<include file="hundred.xml"/>')),
    "attached.xml": '<mujoco><asset><model name="m" file="model.xml"/></asset><worldbody>{}</worldbody></mujoco>'.format(REPLICATE.format(100, '<attach model="m" prefix="a"/>')),
    "grid.xml": '<mujoco><worldbody><flexcomp name="f" type="grid" count="200 200 200" dim="3"/></worldbody></mujoco>',
}  # fmt: skip


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_small_file_that_expands_without_end_is_refused(tmp_path, name):
    written(tmp_path / "hundred.xml", f"<mujoco>{REPLICATE.format(100, BODY)}</mujoco>")
    written(tmp_path / "model.xml", f"<mujoco><worldbody>{REPLICATE.format(100, BODY)}</worldbody></mujoco>")
    with pytest.raises(LimitError, match="over the limit"):
        load_model(written(tmp_path / name, TOO_LARGE[name]))


@pytest.mark.slow
def test_xacro_blocks_that_double_are_refused(tmp_path):
    block = '<xacro:property name="b{n}"><a><xacro:insert_block name="b{before}"/><xacro:insert_block name="b{before}"/></a></xacro:property>'
    text = doubling('<xacro:property name="b0"><a/></xacro:property>', block).replace(
        "</robot>", '<xacro:insert_block name="b31"/></robot>'
    )
    with pytest.raises((LimitError, BadFileError), match=r"over (the limit|10,000)"):
        load_model(written(tmp_path / "r.xacro", text))


def test_a_mesh_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.stl").open("wb") as sparse:
        sparse.truncate(limits.MESH_BYTES + 1)
    for path in with_mesh(tmp_path, "huge.stl"):
        with pytest.raises(LimitError, match=r"huge\.stl .* over the limit of 256 MiB"):
            load_model(path)


def test_the_triangles_of_all_a_robots_meshes_count_together(tmp_path, monkeypatch):
    trimesh.creation.icosphere(1).export(tmp_path / "ball.stl")  # 80 triangles
    urdf, mjcf = with_mesh(tmp_path, "ball.stl")
    usd = tool("export", urdf, path=tmp_path / "r.usda")["path"]
    monkeypatch.setattr(limits, "TRIANGLES", 79)
    for path in (urdf, mjcf, usd):
        with pytest.raises(LimitError, match="limit of 79 triangles"):
            load_model(path)


@pytest.mark.slow
def test_the_first_read_of_large_meshes_shows_which_it_is_at(new_sim, tmp_path):
    def robot(name):
        shapes = ""
        for number in range(4):
            trimesh.creation.icosphere(6, 1 + number + len(name) / 10).export(tmp_path / f"{name}{number}.obj")
            shapes += f'<visual><geometry><mesh filename="{name}{number}.obj"/></geometry></visual>'
        return str(written(tmp_path / f"{name}.urdf", RAIL.replace("</inertial>", f"</inertial>{shapes}")))

    sim, seen = new_sim(home=tmp_path), []
    sim.host.request("robot_check", {"robot": robot("checked")}, on_progress=seen.append)
    assert any(each.message.startswith("reading the mesh checked") for each in seen)
    sim.up(robot="arm")
    with Client(sim.socket) as client:
        client.request("load", {"robot": robot("reloaded")}, on_progress=seen.append)
    assert any(each.message.startswith("reading the mesh reloaded") for each in seen)
