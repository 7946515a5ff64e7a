"""Reading a log as people save it."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from support import slider_urdf

from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.measure.fitting.log import read_log

JOINTS = [JointSpec(name=name, kind="revolute", lower=-1, upper=1) for name in ("joint_1", "joint_10")]
TIMES = np.arange(40) / 100
COMMANDS, POSITIONS = np.round(np.sin(9 * TIMES), 4), np.round(0.5 * np.sin(9 * TIMES), 4)


def text(header="time,joint_1_cmd,joint_1_pos", row="{},{},{}", times=TIMES, scale=1.0):
    rows = zip(times, COMMANDS * scale, POSITIONS * scale, strict=True)
    return "\n".join([header, *(row.format(*each) for each in rows)]) + "\n"


def clock(before, after):
    """Times that pass a full minute."""
    return [(before if time < 0.2 else after).format(f"{(59.8 + time) % 60:06.3f}") for time in TIMES]


SPELLINGS = {
    "clean": text().encode(),
    "windows": text().replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": text().replace(",", "\t").encode("utf-16"),
    "decimal commas": text().replace(",", ";").replace(".", ",").encode(),
    "titles and blanks": ("Arm 3, bench test\n\n" + text().replace("\n", "\n\n")).encode(),
    "other words": text("Time [s], Target Position (Joint 1), JOINT_1").encode(),
    "spaces under a comment": text("# t cmd_joint_1 q_joint_1", "{}  {} {}").encode(),
    "degrees and ms": text("time_ms,joint_1 cmd (°),joint_1 pos [deg]", times=TIMES * 1000, scale=180 / math.pi).encode(
        "cp1252"
    ),
    "a row of units": text(
        "time,joint_1_cmd,joint_1_pos\nms,deg,deg", times=TIMES * 1000, scale=180 / math.pi
    ).encode(),
    "other columns": text(
        "time,joint_1_vel,joint_1_cmd,joint_10_pos,joint_1_pos,note", '{},9,{},0.1,{},"a, b"'
    ).encode(),
    "dates": text(times=[f"2026-03-01T10:00:{time:06.3f}Z" for time in TIMES]).encode(),
    "midnight": text(times=[f"23:59:{59.8 + t:.3f}" if t < 0.2 else f"00:00:{t - 0.2:06.3f}" for t in TIMES]).encode(),
    "US dates": text(times=clock("3/1/2026 11:59:{} AM", "3/1/2026 12:00:{} PM")).encode(),
    "US midnight": text(times=clock("03/01/26 11:59:{} pm", "03/02/26 12:00:{} am")).encode(),
    "day first": text(times=clock("01.03.2026 23:59:{}", "02.03.2026 00:00:{}")).encode(),
    "mm:ss": text(times=clock("7:{}", "8:{}")).encode(),
    "mm:ss past the hour": text(times=clock("59:{}", "00:{}")).encode(),
    "no last line break": text(row="{},{},{:.4f}").rstrip().encode(),
    "epoch": text(times=TIMES + 1.7e9).encode(),
    "cut off": (text() + "0.4,0.").encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_log_as_people_save_it(tmp_path, spelling):
    (tmp_path / "log.csv").write_bytes(SPELLINGS[spelling])
    log = read_log(tmp_path / "log.csv", JOINTS, None)
    assert np.array(log.commanded["joint_1"]) == pytest.approx(np.array([TIMES, COMMANDS]), abs=1e-6)
    assert log.measured["joint_1"].values == pytest.approx(POSITIONS)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "no header"),
        (text("time,a_cmd,a_pos"), "joint_1_cmd"),
        (text(scale=57.3), "(deg)"),
        (text(times=TIMES * 1000), "time (ms)"),
        (text().replace("0.05,", "0.05,x", 1), "line 7"),
        (text("time,joint_1_cmd,joint_1_pos,joint_1_actual", "{0},{1},{2},{2}"), "both the measured"),
        (text("time,joint_1_cmd (mm),joint_1_pos"), "is in mm"),
        (text(times=TIMES % 0.2), "goes back"),
        (text().replace(".", ","), "semicolons"),
        (text(times=[f"00:{time:04.1f}" for time in TIMES]), "with milliseconds"),
        (text(times=[f"10:{int(10 * time):02}" for time in TIMES]), "with milliseconds"),
        (re.sub(r"(?m)^(0\.1\d),[^,]+", r"\1", text()), "line 13: 9 rows have fewer cells"),
    ],
)
def test_a_log_that_cannot_be_trusted_is_refused(tmp_path, content, words):
    (tmp_path / "log.csv").write_text(content)
    with pytest.raises(WorkbenchError) as caught:
        read_log(tmp_path / "log.csv", JOINTS, None)
    assert words in str(caught.value)


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("lost", range(3))
def test_a_row_that_has_lost_a_cell_is_left_out_and_named(tmp_path, separator, lost):
    rows = [line.split(",") for line in text().splitlines()]
    del rows[11][lost]
    (tmp_path / "log.csv").write_text("".join(separator.join(row) + "\n" for row in rows))
    log = read_log(tmp_path / "log.csv", JOINTS, None)
    assert np.array(log.commanded["joint_1"]) == pytest.approx(np.delete([TIMES, COMMANDS], 10, axis=1))
    assert log.measured["joint_1"].values == pytest.approx(np.delete(POSITIONS, 10))
    assert log.warnings == ["Rows that have lost a cell are left out, at line(s) 12."]


@pytest.mark.parametrize("row", ["{},{},{:.4f}", "{},{},{:.3e}"])
def test_a_file_cut_anywhere_in_its_last_row_gives_only_numbers_that_were_logged(tmp_path, row):
    whole = text(row=row)
    for cut in range(2, len(whole.splitlines()[-1]) + 1):
        (tmp_path / "log.csv").write_text(whole[:-cut])
        log = read_log(tmp_path / "log.csv", JOINTS, None)
        assert log.measured["joint_1"].values == pytest.approx(POSITIONS[:-1])
        assert log.commanded["joint_1"].values == pytest.approx(COMMANDS[: len(log.commanded["joint_1"].values)])


def test_a_trace_is_read_the_same_with_and_without_its_version(sim, tmp_path):
    sim.load_urdf(slider_urdf())
    trace = Path(sim.trace(motion="chirp", seconds=1, plot=False)["path"])
    (tmp_path / "old.csv").write_text(re.sub(r"(?m),[^,\n]+$", "", trace.read_text()))
    assert (tmp_path / "old.csv").read_text().startswith("time,pos_x,vel_x,target_x,effort_x\n")
    joints = [JointSpec(name="x", kind="prismatic", lower=-1, upper=1)]
    new, old = (read_log(path, joints, "x") for path in (trace, tmp_path / "old.csv"))
    assert (new.rows, new.warnings) == (old.rows, old.warnings) == (120, [])
    assert np.array_equal(new.commanded["x"], old.commanded["x"])
    assert np.array_equal(new.measured["x"], old.measured["x"])
    with pytest.raises(WorkbenchError, match="no target and position of a driven joint"):
        read_log(trace, JOINTS, None)


@pytest.mark.parametrize("titles", ["time,target_x,pos_x", "clock,u,y"])
def test_a_trace_of_a_newer_version_is_refused(sim, tmp_path, titles):
    sim.load_urdf(slider_urdf())
    (tmp_path / "new.csv").write_text(text(f"{titles},trace_format_version", "{},{},{},2"))
    refusal = sim.refusal("identify", path=tmp_path / "new.csv")
    assert (refusal.code, "format version 2" in refusal.message, "Upgrade" in refusal.hint) == ("bad_file", True, True)
