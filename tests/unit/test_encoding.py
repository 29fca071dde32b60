import json
import tracemalloc
from unittest import mock

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncai_protocol import counting
from ncai_protocol.encoding import Json, Msgpack
from ncai_protocol.errors import Code, RpcError
from ncai_protocol.jsonrpc import Malformed, Request, parse_request

both_encodings = pytest.mark.parametrize(
    ("encoding", "encode"),
    [(Msgpack(), msgpack.packb), (Json(), lambda value: json.dumps(value).encode())],
    ids=["msgpack", "json"],
)
texts = st.text(alphabet='a[]{},"\\ é\x90', max_size=40)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(-9, 9) | texts,
    lambda inner: st.lists(inner, max_size=18) | st.dictionaries(texts, inner, max_size=18),
    max_leaves=30,
)


def depth_and_count(value):
    if not isinstance(value, list | dict):
        return 0, 1
    inner = [depth_and_count(v) for v in (value.values() if isinstance(value, dict) else value)]
    return 1 + max((depth for depth, _ in inner), default=0), 1 + sum(count for _, count in inner)


def refusal(encoding, frame):
    with pytest.raises(RpcError) as caught:
        encoding.decode(memoryview(frame))
    return caught.value.code


@both_encodings
@given(values.map(lambda value: [value]))
def test_depth_and_values_are_counted_exactly(encoding, encode, value):
    frame = encode(value)
    depth, count = depth_and_count(value)
    with mock.patch.multiple(counting, NESTING_DEPTH=depth, REQUEST_VALUES=count):
        assert encoding.decode(memoryview(frame)) == value
    with mock.patch.object(counting, "NESTING_DEPTH", depth - 1):
        assert refusal(encoding, frame) is Code.LIMIT_EXCEEDED
    with mock.patch.object(counting, "REQUEST_VALUES", count - 1):
        assert refusal(encoding, frame) is Code.LIMIT_EXCEEDED


@both_encodings
def test_too_many_values_are_refused_before_they_are_built(encoding, encode):
    frame = encode([[{}] * 1000] * 1000)
    tracemalloc.start()
    try:
        assert refusal(encoding, frame) is Code.LIMIT_EXCEEDED
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(frame)


@both_encodings
@given(values, st.integers(0, 200), st.binary(max_size=8))
def test_a_damaged_message_is_decoded_or_refused(encoding, encode, value, place, damage):
    frame = encode(value)
    try:
        outcome = parse_request(encoding.decode(memoryview(frame[:place] + damage + frame[place:])))
    except RpcError as error:
        outcome = error.code
    assert isinstance(outcome, Request | Malformed) or outcome in (-32700, 1003)


@pytest.mark.parametrize(
    "frame",
    [
        b"",
        b"\xc1",
        b"\x92\x01",
        b"\x01\x02",
        b"\xa1\xff",
        b"\x81\x01\x02",
        b"\x81\x90\x02",
        b"\xdd\x00\x01\x00\x00",
        msgpack.packb(msgpack.ExtType(5, b"")),
        msgpack.packb(msgpack.ExtType(5, b"abc")),
        msgpack.packb(msgpack.Timestamp(1)),
    ],
)
def test_bad_msgpack_is_a_parse_error(frame):
    assert refusal(Msgpack(), frame) is Code.PARSE_ERROR


@pytest.mark.parametrize(
    "frame",
    [b"{", b"[NaN]", b"[-Infinity]", b'"\xff"', b"{} {}", b"9" * 5000, b'"' + b'\\"' * 200_000],
    ids=lambda frame: repr(frame[:12]),
)
def test_bad_json_is_a_parse_error(frame):
    assert refusal(Json(), frame) is Code.PARSE_ERROR


def test_a_msgpack_client_gets_the_very_payload():
    payload = memoryview(msgpack.packb({"data": b"abc"}))
    pieces = Msgpack().result("id", "memory.read", payload)
    assert pieces[-1] is payload
    reply = msgpack.unpackb(b"".join(pieces))
    assert reply == {"jsonrpc": "2.0", "id": "id", "result": {"data": b"abc"}}


def test_json_spells_what_the_schema_marks_and_nothing_else():
    event = {"seq": 1, "address": 2**64 - 1, "frame": {"pc": 16, "module": 3}, "addresses": [0]}
    event["registers"] = {"rax": 255, "xmm0": b"\xff" * 3}
    pieces = Json().result(1, "session.wait", msgpack.packb({"event": event}))
    assert json.loads(b"".join(pieces))["result"]["event"] == {
        "seq": 1,
        "address": "0xffffffffffffffff",
        "frame": {"pc": "0x10", "module": 3},
        "addresses": ["0x0"],
        "registers": {"rax": "0xff", "xmm0": "////"},
    }
