"""The event reader, against TensorBoard's own."""

import json
import math
import random
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.util.tensor_util import make_ndarray, make_tensor_proto
from train_support import append_events, pairs, write_events

from dex_isaac_mcp.train.host.metrics import records
from dex_isaac_mcp.train.host.metrics.digest import cache_path, read_events
from dex_isaac_mcp.train.host.metrics.events import Scalars
from dex_isaac_mcp.train.host.metrics.series import add_point

SHARED = ROOT.parent / "shared" / "data" / "training-logs"
LINE = [(step, step / 4) for step in range(200)]


def ours(path, cache):
    pieces = read_events(path, cache).scalars.pieces
    return {tag: [pair for p in each for pair in zip(p.steps, p.values, strict=True)] for tag, each in pieces.items()}


def theirs(path):
    reader = EventAccumulator(str(path), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {tag: [(event.step, event.value) for event in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}


@pytest.fixture
def shared():
    if not SHARED.exists():
        pytest.skip(f"needs the third-party files in {SHARED}")
    return SHARED


def test_other_peoples_logs_read_as_expected(shared, new_trainer, tmp_path):
    trainer = new_trainer()
    for library, files in json.loads((shared / "expected.json").read_text()).items():
        for number, (name, expected) in enumerate(files.items()):
            (folder := trainer.logs / library / str(number)).mkdir(parents=True)
            path = shutil.copy(shared / library / name, folder)
            tags = trainer.metrics(f"{library}/{number}")["tags"]
            assert (tags, len(tags)) == (sorted(expected["tags"]), expected["scalar_tags"])
            assert ours(shared / library / name, tmp_path) == theirs(path)
            assert "became" not in trainer.status(f"{library}/{number}")["reason"]
            if reward := expected.get("reward"):
                found = trainer.metrics(f"{library}/{number}", tag="reward", max_points=1000)
                points = pairs(found)
                seen = found["tag"], len(points), list(points[0]), list(points[-1]), max(value for _, value in points)
                assert seen == tuple(reward[key] for key in ("tag", "points", "first", "last", "max"))


def test_other_peoples_folders_are_listed_with_their_checkpoints_and_restarts(shared, new_trainer):
    trainer, go2 = new_trainer(LOGS_DIR=shared), "rsl_rl/rough_go2/Mar28_01-34-43_"
    names = {"rl_games/Cartpole", "rsl_rl/Loong_ppo/Aug27_03-01-29_", "rsl_rl/rough_go2/Mar28_01-25-37_", go2}
    assert {run["run_name"] for run in trainer.list()["runs"]} == names
    assert [row["step"] for row in trainer.checkpoints(go2)["checkpoints"]] == list(range(0, 351, 50))
    assert [row["step"] for row in trainer.checkpoints("Cartpole")["checkpoints"]] == [None, 25, 50, 75, 100, 100]
    assert "no scalars yet" in trainer.status("rsl_rl/rough_go2/Mar28_01-25-37_")["reason"]
    restarted = trainer.metrics("rl_games/Cartpole", tag="rewards/iter")
    assert [each["points"] for each in restarted["attempts"]] == [55, 96, 7]
    assert pairs(restarted)[-1] == (9, 46.64834976196289)
    assert pairs(trainer.metrics("rl_games/Cartpole", tag="rewards/iter", attempt=2))[-1] == (98, 494.166748046875)


def test_plain_scalars_of_any_step_and_tag(tmp_path):
    chance, tags = random.Random(0), ["a", "Reward / é 報酬", "x" * 300]
    steps = [0, 1, 127, 128, 2**31, 2**62, 2**63 - 1, -1, -(2**40), 5]
    path = write_events(tmp_path, {tag: [(step, chance.gauss(0, 1e3)) for step in steps * 2] for tag in tags})
    two = Summary(value=[Summary.Value(tag="a", simple_value=0.0), Summary.Value(tag="b", simple_value=2)])
    append_events(path, [Event(step=7, summary=two), Event(wall_time=2, step=8, summary=two), Event(file_version="v")])
    assert ours(path, tmp_path) == theirs(path)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "float16", "bool"])
def test_tensor_scalars_count_and_other_plugins_do_not(tmp_path, dtype):
    def event(tag, tensor, plugin, step=0):
        metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=plugin)) if plugin else None
        return Event(
            wall_time=1, step=step, summary=Summary(value=[Summary.Value(tag=tag, tensor=tensor, metadata=metadata)])
        )

    values = np.array([-3.1, 0, 7]).astype(dtype)
    tensors = [make_tensor_proto(value) for value in values]
    tensors.append(type(tensors[0])(dtype=tensors[0].dtype, tensor_content=values[0].tobytes()))
    events = [event("t", tensor, "scalars" * (not step), step) for step, tensor in enumerate(tensors)]
    events += [event("h", tensors[0], "hparams"), event("h", tensors[0], ""), event("v", make_tensor_proto(values), "")]
    events += [event("words", make_tensor_proto("hello"), "text")]
    expected = [(step, float(make_ndarray(tensor))) for step, tensor in enumerate(tensors)]
    assert ours(append_events(tmp_path / "e", events), tmp_path) == {"t": expected}


def test_a_file_is_followed_as_it_grows_by_any_number_of_bytes(tmp_path):
    whole, chance = write_events(tmp_path, {"a": LINE[1:41]}).read_bytes(), random.Random(1)
    path, size = tmp_path / "growing.tfevents", 0
    while size < len(whole):
        size += chance.randint(1, 45)
        path.write_bytes(whole[:size])
        assert ours(path, tmp_path).get("a", []) == LINE[1:41][: size * 40 // len(whole)]
        assert read_events(path, tmp_path).problems() == []
    assert ours(path, tmp_path) == theirs(path)


def test_what_was_read_is_not_read_again_unless_the_file_was_replaced(tmp_path):
    path = write_events(tmp_path, {"a": [(step, 1.0) for step in range(1000)]})
    ours(path, tmp_path)
    with path.open("r+b") as file:
        file.seek(20_000)
        file.write(b"spoilt")
    write_events(tmp_path, {"a": [(1000, 2.0)]})
    assert len(ours(path, tmp_path)["a"]) == 1001
    path.unlink()
    write_events(tmp_path, {"b": LINE * 8})
    assert list(ours(path, tmp_path)) == ["b"]
    (kept := cache_path(path, tmp_path)).write_bytes(kept.read_bytes()[:-100])
    assert ours(path, tmp_path) == {"b": LINE * 8}


def test_a_flipped_bit_anywhere_costs_one_point_and_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_CHUNK", 50)
    whole = write_events(tmp_path, {"a": LINE[:4]}).read_bytes()
    for at in range(len(whole)):
        (path := tmp_path / str(at)).write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        found = ours(path, tmp_path)["a"]
        assert len(found) == 3
        assert set(found) < set(LINE)
        assert "is corrupt at byte" in read_events(path, tmp_path).problems()[0]


def test_damage_reaches_the_user(trainer):
    path = write_events(trainer.logs / "x" / "y", {"a": LINE[:100]})
    path.write_bytes(path.read_bytes()[:-5])
    assert "mid-record" in trainer.metrics("x/y")["warnings"][0]
    write_events(path.parent, {"a": LINE[100:]})
    result = trainer.metrics("x/y", tag="a")
    assert pairs(result) == LINE[:99] + LINE[100:]
    assert "corrupt" in result["warnings"][0]
    assert "corrupt" in trainer.status("x/y")["reason"]


@given(st.lists(st.binary(max_size=40).map(lambda tail: b"\t" + b"\0" * 8 + tail) | st.binary(max_size=60)))
def test_no_record_crashes_the_decoder(datas):
    scalars = Scalars()
    scalars.add(datas)
    assert scalars.unreadable <= len(datas)


def test_a_restart_replaces_what_it_repeats(trainer):
    write_events(trainer.logs / "r" / "s", {"a": [*LINE[:9], (9, math.nan)]}, stamp=999)
    write_events(trainer.logs / "r" / "s", {"a": [(5, 50), (6, 60)]}, stamp=1000)
    write_events(trainer.logs / "r" / "s", {"a": [(7, 70)]}, stamp=1001)
    result = trainer.metrics("r/s", tag="A")
    assert pairs(result) == [*LINE[:5], (5, 50), (6, 60), (7, 70)]
    assert [tuple(each.values()) for each in result["attempts"]] == [(0, 9, 10), (5, 7, 3)]
    assert "5 earlier points" in result["warnings"][0]
    status = trainer.status("r/s")
    assert (status["latest_metrics"], "NaN" in status["reason"]) == ({"a": {"step": 7, "value": 70}}, False)
    assert "2 attempt" in str(trainer.refusal("metrics", "r/s", tag="a", attempt=3))
    assert "Give one of: a" in trainer.refusal("metrics", "r/s", tag="b").hint


def test_the_tag_reward_is_the_librarys_even_beside_a_return_of_the_tasks_own(trainer):
    write_events(trainer.logs / "r" / "s", {"Train/mean_reward": LINE, "Metrics/return": LINE})
    assert [trainer.metrics("r/s", tag=tag)["tag"] for tag in ("reward", "return")] == [
        "Train/mean_reward",
        "Metrics/return",
    ]


def test_an_infinite_loss_under_a_healthy_reward_is_named(trainer):
    write_events(trainer.logs / "r" / "s", {"Train/mean_reward": LINE, "Loss/value": [*LINE[:150], (150, math.inf)]})
    assert "'Loss/value' became infinite (inf) at step 150." in trainer.status("r/s")["reason"]
    assert trainer.metrics("r/s", tag="Loss/value")["points"][-1] == {"step": 150, "value": None, "non_finite": "inf"}


@given(st.lists(st.floats(width=32), min_size=1, max_size=300), st.integers(1, 60))
def test_thinning_keeps_the_ends_the_extremes_and_the_first_fault(values, most):
    pieces = []
    for step, value in enumerate(values):
        add_point(pieces, step, value)
    kept, finite = pieces[0].thinned(most), [value for value in values if math.isfinite(value)]
    assert kept == sorted(set(kept))
    assert len(kept) <= most
    assert kept[-1] == len(values) - 1
    if most >= 5:
        assert {0, *pieces[0].non_finite[:1]} <= set(kept)
        assert not finite or {min(finite), max(finite)} <= {values[index] for index in kept}


def test_lone_spikes_survive_downsampling(trainer):
    spikes = {777: 90.0, 3001: -40.0, 4500: 7.0}
    write_events(trainer.logs / "r" / "s", {"a": [(step, spikes.get(step, step % 2)) for step in range(5000)]})
    result = trainer.metrics("r/s", tag="a", max_points=20)
    assert set(spikes.items()) <= set(pairs(result))
    assert (len(result["points"]) <= 20, result["total_points"]) == (True, 5000)
