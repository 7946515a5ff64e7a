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
from support import pixels, require, slider_urdf

from dex_isaac_mcp import limits
from dex_isaac_mcp.media import captions, gif
from dex_isaac_mcp.media.recorder import Recorder

FOCAL = 240 / math.tan(math.radians(35 / 2))  # in pixels, for a picture 480 high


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
