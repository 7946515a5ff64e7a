"""Both renderers against projective geometry, and recordings read back by Pillow's decoder."""

import ctypes.util
import io
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import Sim
from PIL import Image, ImageSequence
from scipy.spatial.transform import Rotation
from support import pixels, require, slider_urdf

from dex_isaac_mcp import limits
from dex_isaac_mcp.media import captions, gif
from dex_isaac_mcp.media.recorder import Recorder

FOCAL = 240 / math.tan(math.radians(35 / 2))  # in pixels, for a picture 480 high
SMALL = {"width": 96, "height": 64}
LOOKING_ALONG_X = [0.5, -0.5, 0.5, -0.5]  # The camera's +z is the link's +x, and its +y is the link's -z.


@pytest.fixture(scope="module", params=["raster", "gl"])
def rendering_sim(request, sim, home):
    if request.param == "raster":
        yield sim
        return
    require(ctypes.util.find_library("EGL") or ctypes.util.find_library("OSMesa"), "EGL or OSMesa")
    with_gl = Sim(home, renderer="auto")
    with_gl.load_urdf(slider_urdf())
    assert with_gl.capture(width=16, height=16)["renderer"] == "gl"
    yield with_gl
    with_gl.close()


def pixels_of_color(picture, channel):
    """The pixels in which one channel stands out."""
    others = np.delete(picture, channel, axis=2).max(axis=2)
    return picture[..., channel].astype(int) > others.astype(int) + 40


def frames(path):
    with Image.open(path) as clip:
        return [(np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(clip)]


@pytest.mark.slow
def test_things_appear_where_and_as_large_as_projection_says(rendering_sim):
    rendering_sim.load_urdf(slider_urdf())
    rendering_sim.spawn_object(name="red", shape="sphere", radius=0.2, pos=[0, 0, 1], color=[1, 0, 0], static=True)
    rendering_sim.spawn_object(name="green", size=[0.01, 0.2, 0.1], pos=[0, 0.5, 1.3], color=[0, 1, 0], static=True)
    rendering_sim.set_capture_camera(eye=[2, 0, 1], target=[0, 0, 1])
    picture = pixels(rendering_sim.capture())
    assert picture.shape == (480, 640, 3)
    assert pixels_of_color(picture, 0).sum() == pytest.approx(
        math.pi * (FOCAL * math.tan(math.asin(0.1))) ** 2, rel=0.03
    )
    rows, columns = np.nonzero(pixels_of_color(picture, 1))
    assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx((320 + FOCAL / 4, 240 - FOCAL * 0.15), abs=1)


def test_the_nearer_hides_the_farther_also_where_it_passes_the_camera(rendering_sim):
    rendering_sim.load_urdf(slider_urdf(), ground=True)
    rendering_sim.spawn_object(name="road", size=[50, 1, 0.1], pos=[0, 0, 0.5], color=[1, 0, 0], static=True)
    rendering_sim.spawn_object(name="under", size=[0.2, 0.2, 0.2], pos=[0, 0, 0.2], color=[0, 1, 0], static=True)
    rendering_sim.spawn_object(name="buried", size=[0.5, 0.5, 0.2], pos=[-4, 1.5, -0.2], color=[0, 1, 0], static=True)
    rendering_sim.set_capture_camera(eye=[2, 0, 1], target=[0, 0, 0.5])
    picture = pixels(rendering_sim.capture())
    assert pixels_of_color(picture, 0)[200:, 320].all()
    assert not pixels_of_color(picture, 1).any()


@pytest.mark.parametrize(("size", "raise_frac"), [((320, 240), 0), ((200, 400), 0), ((320, 240), 0.3)])
def test_framing_fills_the_picture_in_front_of_the_backdrop(rendering_sim, size, raise_frac):
    width, height = size
    rendering_sim.reload(robot="gripper", ground=False)
    rendering_sim.set_backdrop(color=[0, 1, 0])
    rendering_sim.frame_robot(direction=[1, 0.3, 0.2], margin=1.25, width=width, height=height, raise_frac=raise_frac)
    picture = pixels(rendering_sim.capture(width=width, height=height))
    assert picture[0, 0] == pytest.approx([0, 255, 0], abs=3)
    rows, columns = np.nonzero(~pixels_of_color(picture, 1))
    free = height * (1 - raise_frac)
    assert max(np.ptp(rows) / free, np.ptp(columns) / width) == pytest.approx(1 / 1.25, abs=0.02)
    assert rows.max() < free
    assert rendering_sim.set_backdrop() == {"backdrop": None}
    assert not pixels_of_color(pixels(rendering_sim.capture(width=width, height=height)), 1).any()


def wrist_urdf(shapes='<visual><geometry><box size="0.1 0.1 0.1"/></geometry></visual>'):
    """A hand, 1 m above the floor, that turns about y. Its shapeless frame `mount` is 1 cm along its x."""
    return f"""<robot name="wrist"><link name="base"/><link name="mount"/>
      <link name="hand"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial>{shapes}</link>
      <joint name="pitch" type="revolute"><parent link="base"/><child link="hand"/><origin xyz="0 0 1"/>
        <axis xyz="0 1 0"/><limit lower="-3" upper="3" effort="100" velocity="10"/></joint>
      <joint name="bolt" type="fixed"><parent link="hand"/><child link="mount"/><origin xyz="0.01 0 0"/></joint>
      </robot>"""


def load_wrist(sim, urdf=None, ground=False, **camera):
    sensor = {"name": "eye", "kind": "camera", "link": "mount", "rot": LOOKING_ALONG_X, "fov": 0.8, **camera}
    sensors = [sensor, {"name": "imu", "kind": "imu", "link": "hand"}]
    sim.load_urdf(urdf or wrist_urdf(), ground=ground, spawn_pos=[0, 0, 0], sensors=sensors)


def rotation(quaternion):
    return Rotation.from_quat(np.roll(quaternion, -1))


def wrist_rays(pitch, rot=LOOKING_ALONG_X, fov=0.8, width=96, height=64):
    """The eye of the wrist's camera, and the ray of each pixel for a depth of 1, in the world frame."""
    focal = height / 2 / math.tan(fov / 2)
    x, y = np.meshgrid((np.arange(width) + 0.5 - width / 2) / focal, (np.arange(height) + 0.5 - height / 2) / focal)
    hand = Rotation.from_euler("y", pitch)
    return hand.apply([0.01, 0, 0]) + np.array([0, 0, 1]), np.dstack([x, y, x * 0 + 1]) @ (
        hand * rotation(rot)
    ).as_matrix().T


def depth_of(sim, **args):
    return np.load(sim.capture(**{"camera": "eye", "kind": "depth", **SMALL, **args})["path"])


@pytest.mark.parametrize("distance", [0.1, 1, 4])
def test_depth_to_a_tilted_plane_is_within_a_millimetre_and_turns_with_the_wrist(rendering_sim, distance):
    rolled = np.roll((rotation(LOOKING_ALONG_X) * Rotation.from_euler("z", 0.6)).as_quat(), 1).tolist()
    load_wrist(rendering_sim, rot=rolled)
    tilt = Rotation.from_euler("yz", [0.2, 0.4])
    normal, point = tilt.apply([1, 0, 0]), np.array([distance, 0, 1])
    wall = {"pos": (point + 0.005 * normal).tolist(), "rot": np.roll(tilt.as_quat(), 1).tolist()}
    rendering_sim.spawn_object(name="wall", size=[0.01, 60, 60], static=True, **wall)  # It reaches behind the camera.
    for pitch in (0, 0.3):
        rendering_sim.set_state(positions={"pitch": pitch})
        eye, rays = wrist_rays(pitch, rolled)
        expected = (point - eye) @ normal / (rays @ normal)
        assert np.abs(depth_of(rendering_sim) - expected)[expected < 5].max() < 1e-3


def test_the_floor_is_measured_to_the_horizon_and_the_result_gives_a_point_cloud(rendering_sim, home):
    load_wrist(rendering_sim, ground=True)
    rendering_sim.set_state(positions={"pitch": 0.2})
    result = rendering_sim.capture(camera="eye", kind="depth", **SMALL)
    depth = np.load(result["path"])
    eye, rays = wrist_rays(0.2)
    is_floor = rays[..., 2] < 0
    assert np.isposinf(depth[~is_floor]).all()
    assert depth[is_floor] == pytest.approx(-eye[2] / rays[is_floor][:, 2], rel=1e-5)
    assert result["depth_range"] == pytest.approx([depth.min(), depth[is_floor].max()], abs=1e-4)
    assert Path(result["path"]).is_relative_to(home)

    rows, columns = np.nonzero(depth < 5)
    in_camera = np.linalg.solve(result["intrinsics"], [columns, rows, np.ones(len(rows))]).T * depth[depth < 5, None]
    cloud = rotation(result["rot"]).apply(in_camera) + result["pos"]
    assert cloud == pytest.approx(eye + rays[depth < 5] * depth[depth < 5, None], abs=1e-5)

    brightness = pixels(result)[:, 48].sum(axis=1, dtype=int)
    assert np.array_equal(brightness > 0, is_floor[:, 48])
    assert brightness[-1] > brightness[45] > brightness[30]

    rendering_sim.set_state(positions={"pitch": -1.5})
    assert "depth_range" not in rendering_sim.capture(camera="eye", kind="depth", **SMALL)
    assert np.array_equal(np.load(result["path"]), depth)


def test_labels_depth_and_colour_line_up_and_no_edge_is_blended(rendering_sim):
    load_wrist(rendering_sim, ground=True)
    rendering_sim.spawn_object(name="card", size=[0.002, 0.3, 0.2], pos=[1, 0.2, 1.1], color=[1, 0, 0], static=True)
    rendering_sim.spawn_object(name="wall", size=[0.002, 9, 9], pos=[4, 0, 0], color=[0, 0, 1], static=True)
    eye, rays = wrist_rays(0)
    at_card = eye + rays * 0.989
    is_card = (np.abs(at_card[..., 1] - 0.2) < 0.15) & (np.abs(at_card[..., 2] - 1.1) < 0.1)
    is_floor = (eye + rays * 3.989)[..., 2] < 0
    result = rendering_sim.capture(camera="eye", kind="segmentation", **SMALL)
    labels = np.load(result["path"])
    names = np.vectorize(lambda label: result["labels"][str(label)])(labels)
    assert np.array_equal(names, np.where(is_card, "card", np.where(is_floor, "the floor", "wall")))
    for label, color in result["colors"].items():
        assert np.array_equal((pixels(result) == list(bytes.fromhex(color[1:]))).all(axis=2), labels == int(label))
    assert depth_of(rendering_sim)[~is_floor] == pytest.approx(np.where(is_card, 0.989, 3.989)[~is_floor], abs=1e-4)
    red = pixels_of_color(pixels(rendering_sim.capture(camera="eye", **SMALL)), 0)
    assert np.argwhere(red).mean(axis=0) == pytest.approx(np.argwhere(is_card).mean(axis=0), abs=0.6)


def box_visual(size, xyz):
    return f'<visual><origin xyz="{xyz}"/><geometry><box size="{size}"/></geometry></visual>'


SOLID = box_visual("0.1 0.1 0.1", "0 0 0")
PLATES = "".join(
    box_visual(" ".join(map(str, 0.1 - 0.098 * axis)), " ".join(map(str, side * axis)))
    for axis in np.eye(3)
    for side in (-0.05, 0.05)
)
LENS = box_visual("0.002 0.08 0.08", "0.053 0 0")


@pytest.mark.parametrize("housing", [SOLID, PLATES + LENS], ids=["solid", "hollow"])
def test_a_camera_sees_out_of_its_housing_and_still_sees_the_tool_on_its_link(rendering_sim, housing):
    load_wrist(rendering_sim, wrist_urdf(housing + box_visual("0.02 0.02 0.02", "0.2 0 0")))
    depth = depth_of(rendering_sim)
    assert depth[32, 48] == pytest.approx(0.18, abs=1e-4)
    assert np.isinf(depth[:20]).all()
    result = rendering_sim.capture(camera="eye", **SMALL)
    assert result["hidden"] == ["hand"]
    assert pixels(result)[:20].min() > 230  # The sky.
    rendering_sim.set_capture_camera(eye=[-1, 0, 1], target=[0, 0, 1])
    assert depth_of(rendering_sim, camera=None)[32, 48] == pytest.approx(0.95, abs=1.1e-3)


def test_a_camera_on_its_links_surface_sees_that_surface(rendering_sim):
    load_wrist(rendering_sim, pos=[-0.05, 0, 0.06])
    assert "hidden" not in rendering_sim.capture(camera="eye", **SMALL)
    _, rays = wrist_rays(0)
    assert depth_of(rendering_sim)[45:, 48] == pytest.approx(-0.01 / rays[45:, 48, 2], abs=1e-4)


def test_a_name_that_is_no_cameras_is_refused(sim):
    load_wrist(sim)
    assert "Did you mean 'eye'" in sim.refusal("capture", camera="Eye").hint
    assert "of kind imu" in str(sim.refusal("capture", camera="imu", kind="depth"))
    assert sim.refusal("record_start", camera="imu").code == "bad_argument"
    assert sim.refusal("record_stop").code == "wrong_state"
    sim.load_urdf(slider_urdf())
    assert "sim_add_sensor" in sim.refusal("capture", camera="eye").hint
    assert "stick figure" in sim.capture(kind="depth", **SMALL)["warnings"][0]


def test_a_recording_follows_a_sensor_and_ends_when_it_goes(sim):
    load_wrist(sim)
    sim.spawn_object(name="above", size=[0.3, 0.3, 0.01], pos=[0, 0, 2], color=[1, 0, 0], static=True)
    sim.record_start(camera="eye", every=1, **SMALL)
    sim.step(n=1)
    sim.set_state(positions={"pitch": -math.pi / 2})
    sim.step(n=1)
    sim.load_urdf(slider_urdf())
    sim.step(n=3)
    clip = sim.record_stop()
    assert [pixels_of_color(frame, 0)[32, 48] for frame, _ in frames(clip["path"])] == [False, True]
    assert "its camera 'eye'" in clip["warnings"][0]


def test_framing_takes_all_robots_or_one(sim):
    load_wrist(sim)
    sim.add_robot(name="second", robot=sim.folder / "robot.json", pos=[0, 1, 0])

    def seen(**args):
        sim.frame_robot(direction=[1, 0, 0], **args)
        return set(sim.capture(kind="segmentation", **SMALL)["labels"].values())

    assert seen() == {"hand", "second/hand"}
    assert seen(robot="second") == {"second/hand"}
    assert seen(robot=sim.status()["robot"]) == {"hand"}
    assert sim.refusal("frame_robot", robot="third").code == "not_found"
    assert sim.capture(camera="second/eye", **SMALL)["pos"] == pytest.approx([0.01, 1, 1])


def test_the_two_cameras_are_separate(sim):
    sim.example("arm")
    view, capture = pixels(sim.screenshot()), pixels(sim.capture())
    sim.set_camera(eye=[0, 0, 2], target=[0, 0, 0])
    assert not np.array_equal(pixels(sim.screenshot()), view)
    assert np.array_equal(pixels(sim.capture()), capture)


def test_a_recording_has_the_frames_captions_and_timing_asked_for(sim, home):
    sim.example("arm")
    sim.record_start(every=5, width=160, height=120)
    sim.set_pose(name="upright")
    sim.step(n=52)
    assert "already open" in str(sim.refusal("record_start"))
    sim.record_caption(text="<b>up</b>")
    sim.step(n=48)
    last = pixels(sim.capture(width=160, height=120))
    clip = sim.record_stop(name="my clip", fps=30, hold_last=0.5)
    assert Path(clip["path"]) == home / ".cache" / "recordings" / "my clip.gif"
    film = frames(clip["path"])
    assert (clip["frames"], len(film), clip["bytes"]) == (20, 20, Path(clip["path"]).stat().st_size)
    assert sum(duration for _, duration in film) / 1000 == clip["seconds"] == pytest.approx(20 / 30 + 0.5, abs=0.006)
    assert [bool(frame[106:114, 80].max(axis=1).min() < 50) for frame, _ in film] == [False] * 10 + [True] * 10
    assert np.abs(film[-1][0][:95].astype(int) - last[:95]).mean() < 4


@pytest.mark.slow
def test_trials_are_recorded_and_the_frame_limit_is_kept(sim):
    sim.load_urdf(slider_urdf())
    sim.record_start(every=1, width=16, height=16)
    assert sim.refusal("step", n=limits.RECORDING_FRAMES + 1).code == "limit"
    sim.sweep(param="stiffness", values=[0], steps=limits.RECORDING_FRAMES + 5)
    clip = sim.record_stop()
    assert clip["frames"] == limits.RECORDING_FRAMES
    assert "limit of 3,000 frames" in clip["warnings"][0]


def test_a_recording_survives_a_failed_write(sim, home):
    sim.load_urdf(slider_urdf())
    sim.record_start(width=16, height=16)
    sim.step(n=10)
    (home / ".cache" / "recordings" / "taken.gif").mkdir()
    assert sim.refusal("record_stop", name="taken").code == "os_error"
    assert sim.record_stop(name="free")["frames"] == 5


def test_flicker_is_held_still_and_what_passes_leaves_no_trail():
    rng = np.random.default_rng(0)
    still = np.linspace(40, 200, 64, dtype=int)[:, None, None] + np.zeros((64, 64, 3), int)
    film = [(still + rng.integers(-4, 5, still.shape)).astype(np.uint8) for _ in range(8)]
    film[3][10:20, 10:20] = (255, 0, 0)
    file = io.BytesIO()
    gif.write_gif(file, [(frame, 4) for frame in film], gif.shared_palette(film))
    shown = [frame for frame, _ in frames(file)]
    assert pixels_of_color(shown[3], 0).sum() == 100
    assert not pixels_of_color(shown[4], 0).any()
    assert np.array_equal(shown[0][20:], shown[7][20:])
    assert np.abs(shown[4] - still).max() < 16


@pytest.mark.slow
@pytest.mark.parametrize(("compact", "kept"), [(True, 15), (False, 30)])
def test_a_heavy_gif_drops_frames_and_keeps_its_length(tmp_path, compact, kept):
    rng, recorder = np.random.default_rng(0), Recorder(tmp_path, (256, 256), 1, "")
    for _ in range(30):
        recorder.stepped(1, lambda size: rng.integers(0, 256, (*size, 3), np.uint8))
    saved = recorder.save("noise", 30, 0, compact, lambda: None)
    recorder.close()
    assert (len(frames(saved.path)), saved.seconds, saved.path.stat().st_size < 1.2e6) == (kept, 1, compact)


def test_a_high_frame_rate_keeps_time_with_delays_that_browsers_honour():
    delays = gif.delays(120, 120, 0)
    assert sum(delays) == pytest.approx(100, abs=2)
    assert min(filter(None, delays)) == 2


@pytest.mark.parametrize("pair", [("抓取测试", "机器手指"), ("つかむテスト", "はなすロボッ")])
def test_chinese_and_japanese_captions_are_drawn_with_their_own_glyphs(pair):
    listed = shutil.which("fc-list") and subprocess.run(["fc-list", ":lang=ja:lang=zh-cn"], capture_output=True).stdout
    require(listed, "a font for Chinese and Japanese")
    first, second = (np.array(captions.caption_layer(text, (320, 240))) for text in pair)
    assert not np.array_equal(first, second)  # Boxes for missing glyphs would be the same.
    assert captions.caption_warnings(pair[0]) == []


def test_a_character_that_no_font_has_is_reported(monkeypatch):
    monkeypatch.setattr(captions, "_installed_fonts", list)
    assert "龘" in captions.caption_warnings("ok 龘")[0]


def test_a_long_caption_stays_inside_the_picture():
    alpha = np.array(captions.caption_layer("many words " * 18, (320, 240)))[..., 3]
    assert alpha.any()
    assert not (alpha[:, 0].any() or alpha[:, -1].any() or alpha[:120].any())
