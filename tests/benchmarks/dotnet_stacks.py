"""Attach to .NET, every thread's mixed stack, and detach: how long it takes, and the pause."""

import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

from benchmarks.drivers import SETTLE_SECONDS
from benchmarks.stack_dumps import timed_dump
from support import dotnet
from support.dotnet_oracles import is_whole

WORKERS, DESCENTS = 16, 20
GOAL = 0.300

_HEADER = struct.Struct("<14sHBB2x")
_EVENT_PIPE, _STOP, _COLLECT, _OK = 2, 1, 2, 0
_BUFFER_MB, _NETTRACE, _INFORMATIONAL = 256, 1, 4
_SAMPLER = "Microsoft-DotNETCore-SampleProfiler"
_SAMPLING_SECONDS = 0.010


def with_ncai(contenders, program, folder):
    seconds, dump = timed_dump(contenders, program.pid, before=lambda: _longest_gap(program))
    frames = [frame for thread in dump["threads"] for frame in thread["frames"]]
    found = sum(frame.get("function") == "Service.Descend" and "line" in frame for frame in frames)
    if found != WORKERS * DESCENTS or not all(map(is_whole, dump["threads"])):
        raise AssertionError(f"wrong answer: {found} frames of Descend(), or a stack incomplete")
    return seconds, _longest_gap(program)


def with_event_pipe(contenders, program, folder):
    """The target's half of `dotnet-stack report`: a brief sampling, and the list of its methods.

    Nothing is decoded here, and the trace has neither native frames nor lines.
    """
    [address] = folder.glob(f"dotnet-diagnostic-{program.pid}-*-socket")
    name = f"{_SAMPLER}\0".encode("utf-16-le")
    provider = struct.pack("<QII", 0, _INFORMATIONAL, len(name) // 2) + name + bytes(4)
    sleep(SETTLE_SECONDS)
    _longest_gap(program)
    start = perf_counter()
    settings = struct.pack("<III", _BUFFER_MB, _NETTRACE, 1) + provider
    stream, session = _command(address, _COLLECT, settings)
    with stream, ThreadPoolExecutor(1) as reader:
        reading = reader.submit(stream.read)
        sleep(_SAMPLING_SECONDS)
        _command(address, _STOP, session)[0].close()
        trace = reading.result()
    seconds = perf_counter() - start
    if b"StackBlock" not in trace or "Descend".encode("utf-16-le") not in trace:
        raise AssertionError("EventPipe's trace has no stacks, or does not name Descend()")
    return seconds, _longest_gap(program)


def undisturbed(contenders, program, folder):
    """What the machine alone adds to a pause."""
    _longest_gap(program)
    sleep(SETTLE_SECONDS)
    return SETTLE_SECONDS, _longest_gap(program)


def main(contenders, rounds):
    print()
    for release, version in dotnet.RELEASES.items():
        seen = {with_ncai: [], with_event_pipe: [], undisturbed: []}
        with TemporaryDirectory() as folder:
            env = dotnet.environment(EnableDiagnostics_IPC=1) | {"TMPDIR": folder}
            with dotnet.Clr(dotnet.command(release, "Service"), env=env) as program:
                for _ in range(rounds):
                    for contender, results in seen.items():
                        results.append(contender(contenders, program, Path(folder)))
        for contender, results in seen.items():
            each = " ".join(f"{seconds:.3f}/{pause:.3f}" for seconds, pause in results)
            print(f".NET {release}, {contender.__name__}, time/pause: {each}", file=sys.stderr)
        (ours, pause), (theirs, their_pause), (_, noise) = (
            map(median, zip(*results, strict=True)) for results in seen.values()
        )
        print(
            f".NET stacks, {version}: {ours:.3f} s; an EventPipe trace, undecoded, {theirs:.3f} s;"
            f" goal {GOAL:.3f} s: {'met' if ours < GOAL else 'MISSED'}"
            f"\nLongest pause: {pause * 1000:.0f} ms; EventPipe {their_pause * 1000:.0f} ms;"
            f" with no debugger {noise * 1000:.0f} ms"
        )


def _command(address, command, payload):
    """Returns the connection, to read on from, and the reply."""
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(address))
        size = _HEADER.size + len(payload)
        link.sendall(_HEADER.pack(b"DOTNET_IPC_V1", size, _EVENT_PIPE, command) + payload)
        stream = link.makefile("rb")
    _, size, _, outcome = _HEADER.unpack(stream.read(_HEADER.size))
    reply = stream.read(size - _HEADER.size)
    if outcome != _OK:
        raise AssertionError(f"EventPipe refused command {command}: {reply.hex()}")
    return stream, reply


def _longest_gap(program):
    """In seconds, since the last time that it was asked."""
    sleep(0.02)  # For the tick that ends a pause.
    program.tell()
    return int(program.hear()) / 1e6
