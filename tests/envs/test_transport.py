"""Values and spaces through the codec, and spaces through their printed form."""

import contextlib
import pickle
import warnings

import numpy as np
import pytest
from env_support import bits
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dex_isaac_mcp.gym import codec, plain_json
from dex_isaac_mcp.gym.actions import action_from_json
from dex_isaac_mcp.gym.compat.space_parser import parse_space
from dex_isaac_mcp.gym.errors import BadSettingError, NotSupportedError
from dex_isaac_mcp.gym.spaces import build_space, describe_space

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
FULL_SHAPES = arrays.array_shapes(max_dims=2, max_side=3)
NUMBERS = arrays.scalar_dtypes()
WORDS = st.text(max_size=4)
VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary())
    | arrays.arrays(NUMBERS, SHAPES).flatmap(lambda array: st.sampled_from([array, array.T]))
    | NUMBERS.flatmap(arrays.from_dtype),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(WORDS | st.integers(), inner),
    max_leaves=6,
)


@st.composite
def boxes(draw):
    dtype = np.dtype(draw(st.sampled_from(["float16", "float32", "float64", "int8", "uint8", "int64", "bool"])))
    ends = {"f": [-np.inf, -2.5, 0, 0.125, np.inf], "i": [-7, 0, 100], "u": [0, 255], "b": [0, 1]}[dtype.kind]
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, max_side=3))
    low = draw(arrays.arrays(dtype, shape, elements=st.sampled_from(ends[:-1])))
    high = draw(arrays.arrays(dtype, shape, elements=st.sampled_from(ends[1:])))
    return spaces.Box(np.array(np.minimum(low, high)), np.array(np.maximum(low, high)), shape, dtype)


@st.composite
def dials(draw):
    counts = draw(arrays.arrays(np.int64, FULL_SHAPES, elements=st.integers(1, 20)))
    return spaces.MultiDiscrete(counts, start=draw(arrays.arrays(np.int64, counts.shape, elements=st.integers(-9, 9))))


SPACES = st.recursive(
    boxes()
    | st.builds(spaces.Box, st.sampled_from([-np.inf, 0]), st.just(np.inf), FULL_SHAPES, st.just(np.int32))
    | dials()
    | st.builds(spaces.Discrete, st.integers(1, 2**40), start=st.integers(-99, 99))
    | st.builds(spaces.MultiBinary, st.integers(1, 4) | FULL_SHAPES)
    | st.builds(spaces.Text, st.integers(2, 5), min_length=st.integers(0, 2), charset=st.text("aZ0é€'", min_size=1)),
    lambda inner: (
        st.lists(inner, max_size=3).map(spaces.Tuple)
        | st.dictionaries(WORDS, inner, max_size=3).map(lambda parts: spaces.Dict(list(parts.items())))
    ),
    max_leaves=5,
)


def carried(value):
    return codec.decode(codec.encode(value))


def samples(space):
    space.seed(3)
    return [space.sample() for _ in range(2)]


@given(VALUES)
def test_a_value_arrives_bit_for_bit(value):
    assert bits(carried(value)) == bits(value)


@settings(max_examples=100)
@given(SPACES)
def test_a_space_arrives_equal_and_gives_the_same_samples(space):
    arrived = build_space(carried(describe_space(space)))
    assert (arrived, repr(arrived)) == (space, repr(space))
    assert bits(carried(samples(arrived))) == bits(samples(space))
    assert repr(parse_space(repr(space))) == repr(space)
    member = samples(space)[0]
    typed = action_from_json(space, plain_json.to_json(member, str))
    assert (typed in space, plain_json.to_json(typed, str)) == (True, plain_json.to_json(member, str))


@given(VALUES, st.data())
def test_a_damaged_body_is_refused_or_read(value, data):
    body = bytearray(whole := codec.encode(value))
    with pytest.raises(BadSettingError):
        codec.decode(whole[: data.draw(st.integers(0, len(whole) - 1))])
    body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(BadSettingError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        codec.decode(bytes(body))


def test_the_format_is_as_documented():
    text = b'{"tuple":[{"array":["<i2",[2]]},{"float":null},{"dict":[[1,{"bytes":1}]]},0.5]}'
    body = len(text).to_bytes(4, "little") + text + b"\1\0\2\0" + bytes(6) + b"\xf0\x7f" + b"x"
    assert codec.encode((np.array([1, 2], "<i2"), np.inf, {1: b"x"}, 0.5)) == body


def test_a_picture_travels_as_its_bytes_and_can_be_written_to():
    picture = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    assert len(codec.encode(picture)) < picture.size + 64
    assert carried(picture).flags.writeable


def test_what_cannot_be_carried_is_refused_and_nothing_is_unpickled():
    (loop := []).append(loop)
    for value in (object(), {1}, loop, np.ma.masked_array([1.0], [True])):
        with pytest.raises(BadSettingError, match="cannot be sent"):
            codec.encode(value)
    for text in (
        b'{"array":["|O",[1]]}',
        b'{"array":["<f8",[1000000000000]]}',
        b'{"array":["<U0",[10000000000]]}',
        b"[" * 10**5,
    ):
        with pytest.raises(BadSettingError):
            codec.decode(len(text).to_bytes(4, "little") + text + bytes(8))
    with pytest.raises(BadSettingError):
        codec.decode(pickle.dumps([1]))
    with pytest.raises(NotSupportedError, match="Sequence"):
        describe_space(spaces.Tuple([spaces.Sequence(spaces.Discrete(2))]))


def test_a_box_that_is_printed_cut_short_becomes_unbounded():
    with pytest.warns(UserWarning, match="unbounded"):
        space = parse_space(repr(spaces.Box(0, np.arange(2000.0), dtype=np.float64)))
    assert space == spaces.Box(0, np.inf, (2000,), np.float64)
