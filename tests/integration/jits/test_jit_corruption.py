"""A JIT's lists and images are its own memory, and may hold anything."""

import random
import struct

import pytest

from support.debuggee import raw_memory, until
from support.tiny_jit import Jit, attach, compiled, images, line, places, through, warnings

pytestmark = pytest.mark.only_on("x86_64", reason="they edit its records and relocations")


@pytest.fixture
def jit():
    with Jit.start() as jit:
        yield jit


def word(value):
    return struct.pack("<Q", value)


def edited(section, **fields):
    return lambda image: compiled().edited(image, section, **fields)


def patched(section, offset, data):
    at = compiled().offset(section) + offset
    return lambda image: image[:at] + data + image[at + len(data) :]


def frames_in(target, jit, code):
    jit.wait_in(code)
    [thread] = target.call("stack.dump")["threads"]
    jit.go_on()
    return thread["frames"]


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (lambda image: b"#!" + image, "not an ELF file"),
        (lambda image: image[:300], "truncated"),
        (lambda image: image[:18] + b"\xb7" + image[19:], "not for x86_64"),
        (lambda image: image[:60] + b"\xff\xfe" + image[62:], "65,279 sections"),
        (edited(".text", address=0), "no address for any code"),
        (edited(".text", address=0x1000), "0x1000, which is not mapped"),
        (edited(".text", address=(1 << 64) - 8), "beyond the address space"),
        (edited(".text", address=(1 << 63) + 8), "is not mapped"),
        (edited(".text", type=8, size=1 << 46), "overlap"),
        (edited(".debug_info", size=1 << 40), "truncated"),
        (edited(".debug_info", offset=0, size=3000), "sections overlap"),
    ],
)
def test_a_bad_image_is_ignored_once_with_the_reason(wire, jit, edit, why):
    good, target = jit.install(compiled()), attach(wire, jit)
    jit.install(compiled(), edit=edit)
    assert images(target) == images(target) == [good.name]
    [warning] = warnings(target)
    assert why in warning
    assert "is ignored" in warning


@pytest.mark.parametrize(
    ("size", "why"),
    [(0, "empty"), ((1 << 64) - 1, "the limit is"), (200 << 20, "not all mapped")],
)
def test_an_image_of_an_impossible_size_is_ignored(wire, jit, size, why):
    jit.ask("register", jit.put(compiled().image(jit.room(256))), size)
    jit.ask("register", (1 << 64) - 4, 4096)
    target = attach(wire, jit)
    assert not images(target)
    assert why in warnings(target)[0]
    assert "not mapped" in warnings(target)[1]


def test_many_large_images_and_many_problems_have_a_limit(wire, jit):
    at = jit.put(b"\x7fELF", jit.ask("map", 200 << 20))
    for n in range(1, 40):
        jit.ask("register", at, 200 << 20 if n < 5 else n)
        jit.ask("register", at + n, 64)
    target = attach(wire, jit)
    assert not images(target)
    assert any("the images together" in each for each in warnings(target))
    assert len(warnings(target)) == 21
    assert "further problems" in warnings(target)[-1]


@pytest.mark.parametrize("section", [".text", ".data"])
def test_an_image_cannot_claim_a_files_addresses(wire, jit, section):
    target = attach(wire, jit)
    callback = target.address("callback")
    target.break_at("scale")
    before = raw_memory(jit.pid, callback, 64)
    jit.install(compiled(), edit=edited(section, address=callback))
    assert not images(target)
    assert "belong to tiny_jit" in warnings(target)[0]
    assert target.call("symbol.resolve", address=callback)["function"] == "callback"
    assert raw_memory(jit.pid, callback, 64) == before


def test_a_symbol_cannot_lie_outside_its_section(wire, jit):
    target, symbols = attach(wire, jit), compiled().elf.get_section_by_name(".symtab")
    row = [each.name for each in symbols.iter_symbols()].index("scale")
    edit = patched(".symtab", 24 * row + 8, word(target.address("callback")))
    installed = jit.install(compiled(), edit=edit)
    assert images(target) == [installed.name]
    assert not target.call("symbol.lookup", name="scale")["symbols"]


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (patched(".rela.debug_info", 8, b"\xfe"), "type 254"),
        (patched(".rela.debug_line", 0, word(1 << 40)), "corrupt"),
        (patched(".rela.debug_line", 12, b"\xff\xff"), "corrupt"),
        (edited(".debug_line", flags=0x800), "compressed"),
    ],
)
def test_dwarf_that_cannot_be_relocated_costs_only_the_lines(wire, jit, edit, why):
    installed, target = jit.install(compiled(), edit=edit), attach(wire, jit)
    frames = frames_in(target, jit, installed.code)
    assert places(frames, 2) == [("scale", None), through()[-1]]
    [warning] = warnings(target)
    assert why in warning
    assert "used only in part" in warning


def test_unwind_data_may_count_from_the_start_of_the_code(wire, jit):
    unwinding = compiled().contents(".eh_frame")
    assert unwinding[8:17] == b"\x01zR\0\x01\x78\x10\x01\x1b"
    textrel, unrelocated = patched(".eh_frame", 16, b"\x23"), edited(".rela.eh_frame", type=0)
    installed = jit.install(compiled(), edit=lambda image: textrel(unrelocated(image)))
    frames = frames_in(attach(wire, jit), jit, installed.code)
    assert places(frames, 3) == through()
    assert not [each for each in frames if "foundBy" in each]


@pytest.mark.parametrize("damage", ["loops", "is not mapped", "has version 2"])
def test_a_broken_list_is_read_as_far_as_it_goes(wire, jit, damage):
    older, newer = jit.install(compiled()), jit.install(compiled())
    if damage == "has version 2":
        jit.put(b"\2", jit.ask("descriptor"))
    else:
        jit.put(word(newer.entry if damage == "loops" else 0x1000), older.entry)
    target = attach(wire, jit)
    expected = [] if damage == "has version 2" else [older.name, newer.name]
    assert images(target) == images(target) == expected
    [warning] = warnings(target)
    assert damage in warning


def test_a_list_may_lack_backward_links(wire, jit):
    older, target = jit.install(compiled()), attach(wire, jit)
    assert images(target) == [older.name]
    newer = jit.install(compiled())
    jit.put(word(0), older.entry + 8)
    assert places(frames_in(target, jit, older.code), 3) == through()
    jit.put(word(0), newer.entry)
    assert "function" not in target.call("symbol.resolve", address=older.code)


def test_randomly_damaged_images_break_nothing(wire, jit):
    target, chance = attach(wire, jit), random.Random(10)
    pending = [{"function": "scale"}, {"file": "jitted.c", "line": line("no code")}]
    for place in pending:
        target.call("breakpoint.set", **place)

    def damage(image):
        image = bytearray(image)
        for _ in range(chance.choice((1, 4, 16))):
            # The tables are at the end.
            at = chance.randrange(chance.choice((0, len(image) // 2)), len(image))
            image[at] = chance.choice((0, 1, 0x7F, 0xFF, chance.randrange(256)))
        return bytes(image)

    named = 0
    for _ in range(150):
        installed = jit.install(compiled(), edit=damage)
        named += "function" in target.call("symbol.resolve", address=installed.code + 20)
        jit.ask("unregister", installed.entry)
    assert 30 < named < 150
    assert not images(target)
    target.call("session.detach")
    assert jit.ask("call", installed.code, 5) == 11


def test_a_list_that_keeps_changing_gives_no_wrong_name_and_loses_no_hit(wire, jit):
    code = jit.room(4096)
    for name, factor in (("twice", 2), ("thrice", 3)):
        version = compiled(f"-DNAME={name}", f"-DFACTOR={factor}")
        image = version.image(code)
        described = f"{len(version.code):x},{3 * factor + 1:x}"
        jit.ask("version", jit.put(image + version.code), len(image), described)
    jit.ask("churn", code)
    target, seen = attach(wire, jit), set()

    def has_seen_both():
        assert len(images(target)) <= 1
        seen.add(target.call("symbol.resolve", address=code).get("function"))
        return seen >= {"twice", "thrice"}

    until(has_seen_both)
    assert seen <= {"twice", "thrice", None}
    target.break_at("thrice")
    target.break_at("twice")
    wire.next_event("breakpoint")
    hits = [target.run()["frame"]["function"] for _ in range(20)]
    assert hits[:2] * 10 == hits
    assert set(hits) == {"twice", "thrice"}
    target.call("session.detach")
    assert jit.ask("rest") >= 20
