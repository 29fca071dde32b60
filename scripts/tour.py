"""Attaches to the system's xz while it compresses on several threads, changes what it is about to
read, and lets it finish. The archive must then hold that change, and no other."""

import argparse
import ctypes
import os
import struct
import subprocess
import sys
import tempfile
import threading
from typing import IO

import ncai

XZ = ["xz", "--threads=2", "--block-size=128KiB", "-0", "--stdout"]
TEXT = b"".join(b"%06d the quick brown fox jumps over the lazy dog\n" % n for n in range(60_000))
HEAD_START = 1 << 20
WORD, REPLACEMENT = b"lazy dog", b"NCAI CAT"

STREAM = struct.Struct("QQQ")
"""How liblzma's `lzma_stream` begins: next_in, avail_in, total_in."""
TOTAL_IN = 16

PR_SET_PTRACER = 0x59616D61
PR_SET_PTRACER_ANY = ctypes.c_ulong(-1)
PATIENCE = 30


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--address", help="a server on this machine; by default a private one")
    address = parser.parse_args().address

    with tempfile.TemporaryFile() as archive:
        heading(f"Start `{' '.join(XZ)}` on {len(TEXT):,} bytes of text")
        with start_xz(archive) as xz:
            try:
                offset = debug(xz, address)
            except BaseException:
                xz.kill()
                raise
        archive.seek(0)
        unpacked = subprocess.check_output(["xz", "--decompress"], stdin=archive)

    heading("Check the archive")
    expected = TEXT[:offset] + REPLACEMENT + TEXT[offset + len(WORD) :]
    show(f"xz exited with code {xz.returncode}")
    show(f"it holds: {line_at(unpacked, offset)}")
    if xz.returncode != 0 or unpacked != expected:
        show("FAILED: the archive is not the text with our change")
        return 1
    show(f"all other {len(TEXT) - len(WORD):,} bytes are intact")
    return 0


def start_xz(archive: IO[bytes]) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        XZ,
        stdin=subprocess.PIPE,
        stdout=archive,
        # Where Yama lets only ancestors attach, this admits any server of the same user.
        preexec_fn=lambda: prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0),
    )


def debug(xz: subprocess.Popen[bytes], address: str | None) -> int:
    """Returns the offset in the text of the word that was changed."""
    assert xz.stdin is not None
    xz.stdin.write(TEXT[:HEAD_START])
    feeder = threading.Thread(target=xz.communicate, args=[TEXT[HEAD_START:]], daemon=True)

    heading(f"Attach to process {xz.pid}")
    with ncai.attach(xz.pid, address=address) as target:
        feeder.start()
        look_around(target)
        stream, offset = change_the_input(target)
        watch_progress(target, stream)
        step_a_worker(target)
        heading("Detach, and let it finish")
    feeder.join()
    return offset


def look_around(target: ncai.Target) -> None:
    for thread in target.api.thread.list().threads:
        blocked = f" in {thread.syscall}" if thread.syscall else ""
        show(f"thread {thread.thread} ({thread.name}), {thread.state}{blocked}")
    show("modules: " + ", ".join(module.name for module in target.modules()))


def change_the_input(target: ncai.Target) -> tuple[int, int]:
    heading("Break on lzma_code(stream, action)")
    with target.break_at("lzma_code"):
        for stop in target.stops(registers=["rdi"], timeout=PATIENCE):
            stream = stop.registers["rdi"]
            next_in, avail_in, total_in = STREAM.unpack(target.memory.read(stream, STREAM.size))
            if WORD in (pending := target.memory.read(next_in, avail_in)):
                break
    show(describe(stop))
    values = stop.thread.registers("rip", "rsp", "rdi", "rsi")
    show("  ".join(f"{name}={value:#x}" for name, value in values.items()))
    show(f"stream: next_in={next_in:#x}  avail_in={avail_in}  total_in={total_in}")

    heading("Change the input that it is about to compress")
    index = pending.index(WORD)
    show(f"before: {line_at(pending, index)}")
    target.memory.write(next_in + index, REPLACEMENT)
    show(f"after:  {line_at(target.memory.read(next_in, avail_in), index)}")
    return stream, total_in + index


def watch_progress(target: ncai.Target, stream: int) -> None:
    heading("Watch stream->total_in with a debug register")
    with target.watch(stream + TOTAL_IN, 8):
        stop = target.run(timeout=PATIENCE)
    old, new = (int.from_bytes(data or b"", "little") for data in (stop.event.old, stop.event.new))
    show(f"{describe(stop)}: {old} -> {new}")


def step_a_worker(target: ncai.Target) -> None:
    heading("Catch a worker thread in lzma_crc64, and step it")
    target.break_at("lzma_crc64", temporary=True)
    stop = target.run(timeout=PATIENCE)
    show(describe(stop))
    for _ in range(6):
        (instruction,) = target.disassemble(stop.frame.pc)
        show(f"{instruction.address:#x}  {instruction.bytes.hex(' '):<24} {instruction.text}")
        stop = stop.thread.step()
    show(describe(stop))


def describe(stop: ncai.Stop) -> str:
    frame = stop.frame
    place = f"{frame.function} in {frame.module_name}" if frame.function else frame.module_name
    return f"{stop.kind}: thread {stop.thread.id} at {frame.pc:#x}, {place}"


def line_at(text: bytes, offset: int) -> str:
    return text[text.rfind(b"\n", 0, offset) + 1 :].partition(b"\n")[0].decode()


def heading(text: str) -> None:
    plain = "NO_COLOR" in os.environ or not sys.stdout.isatty()
    print(f"\n{text}" if plain else f"\n\033[1;36m{text}\033[0m", flush=True)


def show(text: str) -> None:
    print(f"  {text}", flush=True)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ncai.Error as error:
        sys.exit(f"scripts/demo: {error}")
