import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.schema import contract
from ncai_protocol.validation import find_method, validate

METHODS = contract().methods


def plain(method, params, json=True):
    return validate(METHODS[method], params, json=json)


def refusal(method, params, json=True):
    with pytest.raises(RpcError) as caught:
        plain(method, params, json)
    assert caught.value.code is Code.INVALID_PARAMS
    return caught.value


def test_spellings_become_plain_values():
    params = {"address": "0XFFffffffffffffff", "data": "AAH/"}
    assert plain("memory.write", params) == {"address": 2**64 - 1, "data": b"\0\1\xff"}
    values = {"rax": "0x1", "rbx": 2, "xmm0": "AAAAAAAAAAAAAAAAAAAAAA=="}
    converted = plain("register.write", {"thread": 1, "values": values})
    assert converted["values"] == {"rax": 1, "rbx": 2, "xmm0": bytes(16)}


def test_only_json_numbers_end_at_2_to_the_53():
    assert plain("breakpoint.set", {"address": 2**53}) == {"address": 2**53}
    assert plain("breakpoint.set", {"address": 2**53 + 1}, json=False) == {"address": 2**53 + 1}
    assert "2^53" in refusal("breakpoint.set", {"address": 2**53 + 1}).message


def test_nulls_are_absent_except_inside_a_value_and_defaults_stay_out():
    params = {"argv": ["a"], "cwd": None, "env": {"HOME": None}}
    assert plain("session.launch", params) == {"argv": ["a"], "env": {"HOME": None}}


def test_a_whole_float_reaches_the_handler_as_an_int():
    params = plain("memory.read", {"address": 16.0, "size": 1.0})
    assert [(value, type(value)) for value in params.values()] == [(16, int), (1, int)]


@pytest.mark.parametrize(
    ("method", "params", "path", "words"),
    [
        ("memory.read", {"adress": 1, "size": 1}, ["adress"], "did you mean address"),
        ("memory.read", {"address": 1}, ["size"], "is required"),
        ("memory.read", {"address": 1, "size": None}, ["size"], "is required"),
        ("memory.read", {"address": 1, "size": True}, ["size"], "integer"),
        ("memory.read", {"address": 1, "size": 1.5}, ["size"], "integer"),
        ("memory.read", {"address": 1, "size": -1}, ["size"], "at least 0"),
        ("memory.read", {"address": 1, "size": 10**30}, ["size"], "64 bits"),
        ("memory.read", {"address": 1, "size": 1e300}, ["size"], "64 bits"),
        ("memory.read", {"address": True, "size": 1}, ["address"], "unsigned"),
        ("memory.read", {"address": -1, "size": 1}, ["address"], "unsigned"),
        ("memory.read", {"address": "0x1\n", "size": 1}, ["address"], "hex"),
        ("memory.read", {"address": "16", "size": 1}, ["address"], "hex"),
        ("memory.read", [1, 1], [], "named"),
        ("memory.write", {"address": 1, "data": "A A="}, ["data"], "base64"),
        ("memory.write", {"address": 1, "data": "é"}, ["data"], "base64"),
        ("memory.write", {"address": 1, "data": [1]}, ["data"], "base64"),
        ("session.wait", {"timeout": float("nan")}, ["timeout"], "finite"),
        ("session.wait", {"kinds": ["exit", "nope"]}, ["kinds", 1], "one of breakpoint"),
        ("session.launch", {"argv": []}, ["argv"], "empty"),
        ("session.launch", {"argv": ["a", "\ud800"]}, ["argv", 1], "surrogate"),
        ("session.launch", {"argv": ["a"], "env": {"\ud800": ""}}, ["env"], "keys"),
        ("session.launch", {"argv": ["a"], "env": {"A": 1}}, ["env", "A"], "string or null"),
        ("register.write", {"thread": 1, "values": {"rax": None}}, ["values", "rax"], "base64"),
        ("signal.setPolicy", {"signal": 1, "suspend": 1}, ["suspend"], "boolean"),
        ("server.ping", {"session": 1}, ["session"], "takes none"),
    ],
)
def test_a_refusal_locates_and_explains_the_fault(method, params, path, words):
    error = refusal(method, params)
    assert error.data["path"] == path
    assert words in error.message


def test_msgpack_keeps_text_and_bytes_apart():
    assert "bin" in refusal("memory.write", {"address": 1, "data": "AAAA"}, json=False).message
    assert refusal("session.launch", {"argv": [b"a"]}, json=False).data["path"] == ["argv", 0]
    assert "keys" in refusal("memory.map", {b"session": 1}, json=False).message


def test_a_refusal_never_repeats_the_value():
    assert "secret" not in str(refusal("server.hello", {"token": ["secret"]}).to_wire())


def test_a_misspelt_method_gets_a_suggestion():
    with pytest.raises(RpcError, match=r"did you mean memory\.read"):
        find_method("memory.raed")


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary(max_size=4)
    | st.sampled_from(["all", "0x10", "AAAA", "", "\udc80"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@given(st.lists(anything, min_size=8, max_size=8), st.booleans(), st.randoms())
def test_any_parameters_are_refused_or_fit_to_relay(junk, json, random):
    for method in METHODS.values():
        names = [name for name in method.params["properties"] if random.random() < 0.4]
        try:
            outcome = validate(method, dict(zip(names, junk, strict=False)), json=json)
        except RpcError as error:
            outcome = error.to_wire()
        assert msgpack.unpackb(msgpack.packb(outcome)) == outcome
