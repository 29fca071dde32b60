"""One blocking client among many threads, and beside asyncio and trio."""

import asyncio
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trio
import trio.testing

import ncai
from ncai import errors
from ncai._interrupts import HeldInterrupt
from support.debuggee import until
from support.server import PATIENCE

pytest_plugins = ["support.subject"]


@pytest.fixture(autouse=True)
def frequent_switches():
    """By default a thread keeps the interpreter for 5 ms, which hides most races."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(12) as pool:
        yield pool


@pytest.fixture
def client(server, pool):
    """It closes before the pool, which frees any thread that a failure has left waiting."""
    with ncai.connect(server.address, heartbeat=PATIENCE) as client:
        yield client


def results(futures):
    return [future.result(4 * PATIENCE) for future in futures]


def test_each_thread_gets_its_own_replies_whatever_their_size(client, subject, pool):
    span = 1 << 20
    target = client.launch([subject, "map", str(8 * span)])
    target.break_at("mapped")
    start = target.run().thread.register("rdi")

    def use(index):
        address = start + index * span
        for turn, size in enumerate([1, span, 100, 7] * 2):
            data = bytes([index * 16 + turn]) * size
            target.memory.write(address, data)
            cancelled = target.api.send("session.wait", kinds=["exit"])
            cancelled.cancel()
            [read] = target.api.batch([("memory.read", {"address": address, "size": size})])
            assert read.result()["data"] == data
            with pytest.raises(errors.Cancelled):
                cancelled.result()

    results([pool.submit(use, index) for index in range(8)])


def test_each_stop_goes_to_exactly_one_of_the_threads_that_wait(client, subject, pool):
    target = client.launch([subject, "threads", "40"])
    target.break_at("add", suspend="thread")
    target.resume()

    def serve():
        seen = []
        while not (stop := target.wait()).ended:
            seen.append(stop.thread.register("rdi"))
            stop.thread.resume()
        return seen

    shares = results([pool.submit(serve) for _ in range(6)])
    assert sorted(each for share in shares for each in share) == sorted([*range(40)] * 8)


def test_callbacks_keep_their_order_and_never_overlap(client, subject, pool):
    target = client.launch([subject, "threads", "30"])
    alone, seen = threading.Lock(), []

    def note(event):
        assert alone.acquire(blocking=False)
        seen.append(event.seq)
        target.thread(event.thread).resume()
        alone.release()

    def meddle():
        """Comes and goes, so that the duty of running callbacks keeps changing hands."""
        for _ in range(50):
            client.server.ping()

    target.break_at("add", suspend="thread")
    target.on("breakpoint", note)
    exits = pool.submit(lambda: next(target.events("exit")))
    results([*(pool.submit(meddle) for _ in range(4)), pool.submit(target.resume), exits])
    assert (len(seen), seen) == (240, sorted(seen))


def test_a_call_returns_although_callbacks_are_always_due(client, subject, pool):
    """The callback's own call reads the next event, for ever."""
    target = client.launch([subject, "count", str(1 << 40)])
    target.break_at("add", suspend="none")
    seen = []

    def note(event):
        seen.append(event)
        while not client._connection.exchange.listeners.due:
            client.server.ping()

    def ping_throughout():
        while len(seen) < 3:
            client.server.ping()

    target.on("breakpoint", note)
    results([pool.submit(lambda: (target.resume(), ping_throughout()))])


def test_closing_frees_the_threads_that_wait_or_write(server, subject, pool):
    for _ in range(2):
        client = ncai.connect(server.address)
        target = client.launch([subject, "echo"])
        target.resume()
        rounds = []

        def write(target=target, rounds=rounds):
            while True:
                with suppress(errors.InvalidAddress):
                    target.memory.write(0, bytes(1 << 20))
                rounds.append(None)

        busy = [pool.submit(work) for work in (target.wait, write) * 3]
        try:
            until(lambda rounds=rounds: len(rounds) > 3)
        finally:
            results([pool.submit(client.close) for _ in range(2)])
        assert {type(each.exception(PATIENCE)) for each in busy} == {errors.ConnectionLost}


def test_it_works_in_and_beside_an_asyncio_loop(client, subject):
    async def main():
        interrupted = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
        target = client.launch([subject, "echo"])
        run = asyncio.create_task(asyncio.to_thread(target.run))
        try:
            reads = (asyncio.to_thread(target.memory.read_string, "greeting") for _ in range(20))
            assert await asyncio.gather(*reads) == [b"hello"] * 20
            assert target.memory.read_string("greeting") == b"hello"
            signal.raise_signal(signal.SIGINT)
            await interrupted.wait()
        finally:
            target.console.write(close=True)
        assert (await run).ended

    asyncio.run(main())


async def test_it_works_in_and_beside_a_trio_loop(client, subject):
    target = client.launch([subject, "echo"])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, target.run)
        await trio.testing.wait_all_tasks_blocked()
        target.console.write("one\n")
        assert target.console.read_until("\n") == b"echo one\n"
        target.console.write(close=True)
    assert target.exit_code == 0


def test_a_ctrl_c_that_was_held_back_interrupts_a_blocking_call_under_trio():
    async def main():
        with pytest.raises(KeyboardInterrupt), HeldInterrupt():
            signal.raise_signal(signal.SIGINT)

    try:
        trio.run(main)
    except KeyboardInterrupt:
        pytest.fail("trio kept it for later, so the call would have waited on")
