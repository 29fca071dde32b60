"""Results, found by the calling convention."""

import pytest

from support.cpu import CPU
from support.programs import build

CPP = {
    "nothing": None,
    "truth": "true",
    "narrow": "-3 '\\xfd'",
    "vast": str(-(2**70)),
    "single": "0.1",
    "real": "-2.5",
    "extended": "1.1",
    "small_complex": "1 + 2i",
    "complex": "3 - 4i",
    "large_complex": "5 + 6i",
    "reference": "5",
    "ints": "{a = 1, b = -2, c = 3}",
    "reals": "{x = 1.5, y = 2.5, z = 3.5}",
    "mixed": "{real = 0.5, letter = 109 'm'}",
    "shared": "{real = 1.5, whole = 7}",
    "large": "{parts = {7, 8, 9}}",
    "flags": "{low = 5, high = -100}",
    "wrapped": "{real = 2.5}",
    "unaligned": "{tag = 117 'u', number = 77}",
    "either": "{real = 1, whole = 1065353216}",
    "destroyed": "{number = 11}",
    "copied": "{number = 12}",
    "defaulted": "{number = 13}",
    "holder": "{inner = {number = 14}}",
    "lanes": "{1, 2, 3, 4}",
    "text": '"returned"',
}
if CPU.name == "i386":
    CPP["vast"] = str(-(2**38))
    CPP["lanes"] = "<where so wide a vector is returned depends on the compiler's options>"
if CPU.name == "aarch64":
    LOST = "<it was returned in memory, at an address that is no longer known>"
    CPP |= dict.fromkeys(("large", "destroyed", "copied", "holder", "text"), LOST)
RUST = {
    "results::number": "-7",
    "results::word": '"word"',
    "results::couple": "(1, 2.5)",
    "results::maybe": "Some(9)",
    "results::owned": '"owned"',
    "results::three": "<Rust's calling convention does not say where this type is returned>",
}


def results(target, functions, prefix=""):
    found = {}
    for function in functions:
        thread = target.run_to(prefix + function)["thread"]
        found[function] = target.step(thread, "out").get("returnValue", {}).get("text")
    return found


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_each_class_of_the_platforms_abi(launch, compiler):
    target = launch(build("results.cpp", "-g", compiler=compiler))
    assert results(target, CPP, "::") == CPP


def test_rust_where_its_convention_is_settled(launch):
    assert results(launch(build("results.rs", "-g")), RUST) == RUST
