"""The trio client. What it shares with the blocking one is tested there; this is what differs."""

import signal
from array import array

import pytest
import trio
import trio.testing

import ncai.trio
from ncai import errors
from support.subject import is_alive

pytest_plugins = ["support.subject"]


async def test_a_short_script_needs_no_server(subject):
    async with ncai.trio.launch([subject, "count", "4"]) as target:
        await target.break_at("add")
        stop = await target.run()
        assert stop.frame.function == "add"
        await stop.thread.set_registers(rdi=100)
        assert (await stop.thread.step()).kind == "step"
        assert [stop.registers["rdi"] async for stop in target.stops(registers=["rdi"])] == [
            1,
            2,
            3,
        ]
        assert target.console.stdout == b"hello 106\n"


async def test_an_error_leaves_the_block_as_itself(server):
    with pytest.raises(errors.NotFound):
        async with ncai.trio.launch(["/no/such/program"], address=server.address):
            pass
    with pytest.raises(errors.Unreachable):
        async with ncai.trio.connect(f"{server.address}-nothing"):
            pass


async def test_cancelling_a_run_leaves_the_client_usable(server, subject):
    async with ncai.trio.launch([subject, "echo"], address=server.address) as target:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(target.run)
            await target.console.write("one\n")
            await target.console.read_until("echo one\n")
            nursery.cancel_scope.cancel()
        await target.break_at("add")
        await target.console.write("two\n")
        assert (await target.wait()).frame.function == "add"


async def test_a_cancelled_block_still_kills_or_detaches(server, subject, echoer):
    with trio.CancelScope() as scope:
        async with (
            ncai.trio.launch([subject, "echo"], address=server.address) as launched,
            ncai.trio.attach(echoer.pid, address=server.address) as attached,
        ):
            await attached.break_at("add")
            scope.cancel()
            await trio.sleep_forever()
    assert not is_alive(launched.pid)
    assert echoer.communicate(b"one\n")[0] == b"echo one\nhello 2\n"


async def test_a_cancelled_attach_leaves_no_session(server, echoer):
    async with ncai.trio.connect(server.address) as client:
        async with trio.open_nursery() as nursery:
            # A stopped server cannot answer before the cancellation.
            server.process.send_signal(signal.SIGSTOP)
            nursery.start_soon(client.attach, echoer.pid)
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
            server.process.send_signal(signal.SIGCONT)
        assert (await client.session.list()).sessions == []


async def test_callbacks_run_while_no_task_calls(server, subject):
    async with ncai.trio.launch([subject, "threads", "500"], address=server.address) as target:
        hits, exited = [], trio.Event()
        await target.break_at("add", suspend="none")
        target.on("breakpoint", hits.append)
        target.on("exit", lambda event: exited.set())
        with pytest.raises(TypeError, match="async"):
            target.on("exit", trio.sleep)
        await target.resume()
        await exited.wait()
        assert len(hits) == 4000


async def test_a_failing_callback_ends_the_block(server, subject):
    async def script():
        async with ncai.trio.launch([subject, "count", "1"], address=server.address) as target:
            target.on("exit", lambda event: 1 / event.exit_code)
            await target.resume()
            await trio.sleep_forever()

    with pytest.raises(ZeroDivisionError):
        await script()


async def test_an_iterator_that_keeps_up_loses_nothing(server, subject):
    async with ncai.trio.launch([subject, "count", "12000"], address=server.address) as target:
        await target.break_at("add", suspend="none")
        await target.resume()
        kinds = [event.kind async for event in target.events("breakpoint")]
        assert kinds == ["breakpoint"] * 12000


async def test_tasks_share_a_client_for_bulk_transfers(server, subject):
    size = 24 << 20
    words = array("q", range(size // 8)).tobytes()
    async with ncai.trio.launch([subject, "map", str(size)], address=server.address) as target:
        await target.break_at("mapped")
        start = await (await target.run()).thread.register("rdi")
        same = []

        async def rewrite_and_read():
            await target.memory.write(start, words[: 8 << 20])
            same.append(await target.memory.read(start, size) == words)

        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(rewrite_and_read)
        assert same == [True] * 3


async def test_a_lost_server_fails_the_waits(server):
    async with ncai.trio.connect(server.address) as client:
        client.on("exit", print)
        server.stop(signal.SIGKILL)
        with pytest.raises(errors.ConnectionLost):
            await anext(client.events())
