"""The blocking client's Target and its handles, on real processes."""

import os
import signal
import threading
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest

import ncai
from ncai import errors, types
from support.server import PATIENCE
from support.subject import is_alive

pytest_plugins = ["support.subject"]


@pytest.fixture
def client(server):
    with ncai.connect(server.address) as client:
        yield client


def test_a_short_script_needs_no_server(subject):
    with ncai.launch([subject, "count", "3"]) as target:
        point = target.break_at("add")
        stop = target.run()
        assert (stop.kind, stop.frame.function, stop.breakpoints) == ("breakpoint", "add", [point])
        assert isinstance(stop.event, types.BreakpointEvent)
        assert stop.thread == target.thread(target.pid)
        assert "in add" in repr(stop)
    assert target.exit_code == -signal.SIGKILL
    assert not is_alive(target.pid)


def test_stops_carry_registers_and_end_with_the_process(client, subject):
    with client.launch([subject, "count", "5"]) as target:
        target.break_at("add")
        assert [stop.registers["rdi"] for stop in target.stops(registers=["rdi"])] == [*range(5)]
        assert (target.exit_code, target.console.stdout) == (0, b"hello 10\n")
        with pytest.raises(errors.TargetExited, match="exited with code 0"):
            _ = target.run().frame
    assert client.session.list().sessions == []


def test_changed_registers_and_memory_change_the_output(client, subject):
    with client.launch([subject, "count", "1"]) as target:
        target.break_at(target.symbols.address("add"), temporary=True)
        thread = target.run().thread
        thread.set_registers(rdi=-2, xmm0=bytes(range(16)))
        assert thread.register("xmm0") == int.from_bytes(bytes(range(16)), "little")
        target.memory.write_int("total", -40)
        assert target.memory.read_int("total", signed=True) == -40
        target.memory.write("greeting", b"howdy")
        assert target.memory.read_string("greeting") == b"howdy"
        assert target.symbols.address("greeting") in target.memory.search(b"howdy\0")
        with pytest.raises(errors.LimitExceeded):
            target.memory.read_string("greeting", limit=4)
        assert target.run().ended
        assert target.console.stdout == b"howdy -42\n"


def test_a_step_lands_on_the_next_instruction(client, subject):
    with client.launch([subject, "count", "1"]) as target:
        target.break_at("add")
        first, second = target.disassemble("add", 2)
        stop = target.run().thread.step()
        assert (stop.kind, stop.frame.pc) == ("step", second.address)
        assert stop.thread.register("pc") == second.address
        place = target.symbols.resolve(second.address)
        assert (place.function, place.offset) == ("add", first.size)


def test_a_breakpoint_can_be_ignored_disabled_and_scoped(client, subject):
    with client.launch([subject, "count", "9"]) as target:
        with target.break_at("add", ignore=2) as point:
            assert target.run().thread.register("rdi") == 2
            point.ignore(1)
            assert target.run().thread.register("rdi") == 4
            assert point.info().hits == 5
            point.disable()
            assert not point.info().enabled
            point.enable()
            assert target.run().thread.register("rdi") == 5
        with pytest.raises(errors.NotFound):
            point.info()
        assert target.run().kind == "exit"


def test_a_watchpoint_takes_its_size_from_the_symbol(client, subject):
    with client.launch([subject, "count", "3"]) as target, target.watch("total") as point:
        assert point.info().size == 8
        stop = target.run()
        assert stop.watchpoint == point
        values = [stop.event.new, *(later.event.new for later in target.stops())]
        assert [int.from_bytes(value, "little") for value in values][-2:] == [1, 3]


def test_a_read_beyond_the_limit_is_split(client, subject):
    size = (40 << 20) + 4096
    with client.launch([subject, "map", str(size)]) as target:
        target.break_at("mapped")
        start = target.run().thread.register("rdi")
        assert target.memory.read(start, size) == array("q", range(size // 8)).tobytes()
        with pytest.raises(errors.InvalidAddress) as refusal:
            target.memory.read(start, size + (8 << 20))
        assert refusal.value.data["readable"] == size
        assert target.memory.read_int(start + 8 * 77) == 77


def test_large_writes_can_be_pipelined_behind_large_reads(client, subject):
    size = 8 << 20
    with client.launch([subject, "map", str(size)]) as target:
        target.break_at("mapped")
        start = target.run().thread.register("rdi")
        replies = []
        for fill in range(8):
            target.api.send("memory.write", address=start, data=bytes([fill]) * size)
            replies.append(target.api.send("memory.read", address=start, size=size))
        for fill, reply in enumerate(replies):
            assert reply.result()["data"].count(fill) == size


def test_the_console_goes_both_ways(client, subject):
    with client.launch([subject, "echo"]) as target:
        target.resume()
        target.console.write("one\ntwo\n")
        assert target.console.read_until("\n") == b"echo one\n"
        assert target.console.read_until("\n") == b"echo two\n"
        with pytest.raises(TimeoutError, match="echo two"):
            target.console.read_until("three", timeout=0)
        target.console.write(close=True)
        with pytest.raises(errors.TargetExited, match="without writing"):
            target.console.read_until("three")
        assert target.console.stderr == b"done\n"


def test_leaving_detaches_an_attached_process(echoer):
    with ncai.attach(echoer.pid) as target:
        target.break_at("add")
        echoer.stdin.write(b"one\n")
        assert target.run().frame.function == "add"
    assert echoer.communicate(b"two\n")[0] == b"echo one\necho two\nhello 3\n"


@pytest.mark.parametrize("how", ["detach", "keep_alive"])
def test_a_launched_process_can_outlive_the_block(client, tmp_path, how):
    os.mkfifo(fifo := tmp_path / "fifo")
    argv = ["sh", "-c", 'echo alive > "$0"', fifo]
    with client.launch(argv, keep_alive=how == "keep_alive") as target:
        if how == "detach":
            target.detach()
    assert fifo.read_text() == "alive\n"


def test_a_followed_child_is_a_target(client, subject):
    with client.launch([subject, "fork"], follow_forks=True) as target:
        target.resume()
        child = target.wait_for_child()
        assert target.children == [child]
        child.break_at("add")
        child.run().thread.set_registers(rdi=20)
        assert child.run().ended
        assert target.wait().ended
        assert (child.exit_code, target.exit_code) == (20, 21)


def test_wait_returns_each_stop_of_each_thread_once(client, subject):
    with client.launch([subject, "threads", "20"]) as target:
        target.break_at("add", suspend="thread")
        target.resume()
        seen = []
        while not (stop := target.wait(timeout=PATIENCE)).ended:
            seen.append(stop.thread.register("rdi"))
            assert stop.thread.step().kind == "step"
            stop.thread.resume()
        assert sorted(seen) == sorted([*range(20)] * 8)


def test_signals_follow_their_policy(client, subject):
    with client.launch([subject, "echo"]) as target:
        assert not target.set_signal_policy("SIGUSR1", suspend=True, pass_=False).pass_
        target.send_signal("SIGUSR1")
        assert target.run().event.name == "SIGUSR1"
        target.console.write(close=True)
        assert target.run().event.exit_code == 0


def test_callbacks_see_every_hit(client, subject):
    with client.launch([subject, "threads", "500"]) as target:
        hits, starts = [], []
        target.break_at("add", suspend="none", mechanism="trap")
        target.set_event_mode(types.ThreadStartEvent)
        target.on(types.BreakpointEvent, hits.append)
        target.on("threadStart", starts.append)
        target.on(types.Event, pytest.fail).remove()
        assert target.run().ended
        assert len(hits) == 4000
        assert {hit.thread for hit in hits} == {start.thread for start in starts}


def test_a_callback_may_make_calls(client, subject):
    with client.launch([subject, "threads", "10"]) as target:
        seen = []

        def note(event):
            thread = target.thread(event.thread)
            seen.append((event.seq, thread.register("rdi")))
            thread.resume()

        target.break_at("add", suspend="thread")
        target.on("breakpoint", note)
        target.resume()
        assert [event.exit_code for event in target.events("exit")] == [0]
        assert seen == sorted(seen)
        assert sorted(amount for _, amount in seen) == sorted([*range(10)] * 8)


def test_unconsumed_events_are_counted_as_lost(client, subject):
    with client.launch([subject, "count", "12000"]) as target:
        target.break_at("add", suspend="none", mechanism="trap")
        assert target.run().ended
        lost, *kept = target.events()
        assert (lost.kind, len(kept), kept[-1].kind) == ("lost", 10_000, "exit")
        assert lost.count + len(kept) >= 12_000


def test_a_timeout_ends_only_the_wait(client, subject):
    with client.launch([subject, "echo"]) as target:
        with pytest.raises(errors.Timeout):
            target.run(timeout=0.01)
        with pytest.raises(errors.Timeout):
            next(target.events("exit", timeout=0))
        assert target.suspend().thread.info().suspended


@pytest.mark.parametrize("flood", ["none", "breakpoints"])
def test_ctrl_c_leaves_the_client_usable(client, subject, flood):
    argv = [subject, "echo"] if flood == "none" else [subject, "count", str(1 << 40)]
    with client.launch(argv) as target:
        target.break_at("add", suspend="none", mechanism="trap")
        interrupt = threading.main_thread().ident, signal.SIGINT
        for attempt in range(20):
            timer = threading.Timer(0.001 * attempt, signal.pthread_kill, interrupt)
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                timer.start()
                target.run()
            timer.join()
            assert target.suspend().kind == "suspend"


def test_threads_share_a_client_while_one_waits(client, subject):
    with client.launch([subject, "echo"]) as target, ThreadPoolExecutor(5) as pool:
        start = target.symbols.address("greeting")
        run = pool.submit(target.run)

        def read(index):
            return {target.memory.read(start + index, 1) for _ in range(200)}

        assert list(pool.map(read, range(4))) == [{b"h"}, {b"e"}, {b"l"}, {b"l"}]
        target.console.write(close=True)
        assert run.result().ended


def test_a_batch_attaches_reads_and_detaches(client, echoer):
    attach, wrong, threads, detach = client.batch(
        [
            ("session.attach", {"pid": echoer.pid, "follow_forks": False}),
            ("memory.read", {"address": 0, "size": 1}),
            ("thread.list", {}),
            ("session.detach", {}),
        ]
    )
    assert [info["thread"] for info in threads.result()["threads"]] == [attach.result()["pid"]]
    assert detach.result() == {}
    with pytest.raises(errors.InvalidAddress):
        wrong.result()


def test_a_sent_call_can_be_cancelled(client, subject):
    with client.launch([subject, "echo"]) as target:
        reply = target.api.send("session.resume", wait=True)
        reply.cancel()
        with pytest.raises(errors.Cancelled):
            reply.result()


def test_two_targets_of_one_client_stay_apart(client, subject):
    with client.launch([subject, "count", "2"]) as one, client.launch([subject, "echo"]) as other:
        assert one.api.call("thread.list")["threads"][0]["thread"] == one.pid
        assert one.api.call("server.ping") == {}
        assert one.run().ended
        assert (one.console.stdout, other.console.stdout) == (b"hello 1\n", b"")
        assert next(client.events("exit")).session == one.session


def test_mistakes_say_what_is_wrong(client, subject):
    with pytest.raises(errors.NotFound, match="/no/such/program"):
        ncai.launch(["/no/such/program"])
    with pytest.raises(TypeError, match="list of arguments"):
        client.launch("ls -l")
    with client.launch([subject, "echo"]) as target:
        with pytest.raises(errors.NotFound, match="no_such_name"):
            target.memory.read("no_such_name", 1)
        with pytest.raises(errors.InvalidThread):
            target.thread(os.getpid()).info()
        with pytest.raises(ValueError, match="size"):
            target.watch(0x1000)
