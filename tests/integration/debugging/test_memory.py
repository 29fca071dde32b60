import struct

import pytest

from support.cpu import CPU
from support.debuggee import has_trap


@pytest.fixture
def target(launch):
    target = launch("data")
    target.run_to("ready")
    return target


def test_data_constants_and_code_can_all_be_written(target):
    assert target.read(target.address("greeting"), 14) == b"hello, target\0"
    target.call("memory.write", address=target.address("greeting"), data=b"HELLO")
    target.call("memory.write", address=target.address("constant"), data=b"READ")
    target.call("memory.write", address=target.address("answer"), data=CPU.return_7)
    assert target.finish() == "HELLO, target; READ only; 7; 6\n"


def test_the_largest_read_comes_back_whole(target):
    large = target.word(target.address("large"))
    assert target.read(large, 16 << 20) == struct.pack(f"{4 << 20}I", *range(4 << 20))
    target.fails("LIMIT_EXCEEDED", "memory.read", address=large, size=(16 << 20) + 1)
    target.fails("LIMIT_EXCEEDED", "memory.write", address=large, data=bytes((16 << 20) + 1))
    assert target.read(large, 0) == b""


def test_traps_are_invisible_and_a_write_goes_under_them(target):
    answer = target.address("answer")
    original = target.read(answer - 4, 16)
    target.break_at(answer)
    assert target.read(answer - 4, 16) == original
    assert (
        target.call("code.disassemble", address=answer, count=1)["instructions"][0]["text"]
        == {"x86_64": "push rbp", "aarch64": "mov w0, #0x2a"}[CPU.name]
    )
    assert answer - 4 in target.call("memory.search", pattern=original)["addresses"]
    target.call("memory.write", address=answer, data=CPU.return_7)
    assert target.read(answer, 4) == CPU.return_7[:4]
    assert target.run()["address"] == answer
    assert "; 7; " in target.finish()


def test_the_traps_of_a_running_process_are_invisible(start, attach):
    target = attach(start("spinners", 1), suspend=False)
    brief = target.address("brief")
    original = target.read(brief - 4, 16)
    target.break_at(brief)
    assert has_trap(target.pid, brief)
    assert target.read(brief - 4, 16) == original
    assert brief - 4 in target.call("memory.search", pattern=original)["addresses"]


def test_a_read_that_reaches_unmapped_memory_says_how_far_it_got(target):
    hole = target.word(target.address("edge")) + 2 * 4096
    error = target.fails("INVALID_ADDRESS", "memory.read", address=hole - 10, size=100_000)
    assert (error.data["readable"], hex(hole) in error.message) == (10, True)
    for address in (0, 1 << 63, (1 << 64) - 1):
        target.fails("INVALID_ADDRESS", "memory.read", address=address, size=8)
        target.fails("INVALID_ADDRESS", "memory.write", address=address, data=b"x")


def test_a_write_that_cannot_be_finished_changes_nothing(target):
    edge = target.word(target.address("edge"))
    target.fails("ACCESS_DENIED", "memory.write", address=edge + 4090, data=b"x" * 12)
    target.fails("INVALID_ADDRESS", "memory.write", address=edge, data=b"x" * 9000)
    assert target.read(edge, 4096) == b"e" * 4096


def test_the_map_agrees_with_the_kernels(target):
    regions = target.call("memory.map")["regions"]
    with open(f"/proc/{target.pid}/maps") as maps:
        expected = [line.split()[:2] for line in maps]
    spelt = [
        [f"{r['address']:08x}-{r['address'] + r['size']:08x}", r["permissions"]] for r in regions
    ]
    assert spelt == expected
    main = target.address("main")
    holder = next(r for r in regions if 0 <= main - r["address"] < r["size"])
    assert holder["module"] == target.call("module.info", module="data")["module"]
    assert any(region.get("path") == "[stack]" for region in regions)


def test_search_finds_matches_across_its_own_chunks_and_can_be_paged(target):
    large = target.word(target.address("large"))
    within = {"address": large, "size": 20 << 20}
    for index in range((1 << 18) - 1, 5 << 20, 1 << 20):
        found = target.call("memory.search", pattern=struct.pack("II", index, index + 1), **within)
        assert found == {"addresses": [large + 4 * index], "truncated": False}
    edge = target.word(target.address("edge"))
    page = target.call(
        "memory.search", pattern=b"ee", address=edge + 1, size=4095, align=8, limit=2
    )
    assert page == {"addresses": [edge + 8, edge + 16], "truncated": True, "next": edge + 24}
    assert (
        target.address("greeting") in target.call("memory.search", pattern=b"hello, t")["addresses"]
    )
    target.fails("ILLEGAL_ARGUMENT", "memory.search", pattern=b"")
