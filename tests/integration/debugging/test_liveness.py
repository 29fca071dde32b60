"""Clients and services that vanish, and clients that come back."""

import contextlib
import os
import re
import shlex
import signal
import subprocess

import pytest
import trio

import ncai
import ncai.trio
from ncai.errors import ConnectionLost, NotFound
from support.cpu import CPU
from support.debuggee import Debuggee, proc_status, until
from support.ledger import Ledger, await_release, code_of
from support.programs import build
from support.proxy import Proxy
from support.server import PATIENCE, SERVE, Server
from support.storm import raise_storm
from support.wire import FRAMINGS, Wire, dial

TOKEN, READ_ONLY = "a token for these tests", "one that only reads"
BRIEF = 1.0
"""A heartbeat that a busy machine can still keep."""


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    (folder / "observers").write_text(READ_ONLY)
    arguments = ["--listen", "tcp://127.0.0.1:0", "--verbose"]
    arguments += ["--read-only-token-file", str(folder / "observers")]
    with Server(arguments, folder / "log", {"NCAI_TOKEN": TOKEN}) as server:
        yield server


@pytest.fixture
def proxy(remote):
    with Proxy(remote.address) as proxy:
        yield proxy


@pytest.fixture
def call_in(remote):
    with contextlib.ExitStack() as wires:

        def call_in(through=remote, **hello):
            wire = wires.enter_context(Wire(dial(through.address)))
            wire.hello = wire.call("server.hello", **{"token": TOKEN} | hello)
            return wire

        yield call_in


@pytest.fixture
def ledger():
    with Ledger() as ledger:
        yield ledger


def kill_holder_of(wire):
    """Leaves the connection to a process of its own, and kills that."""
    with subprocess.Popen(["sleep", "600"], pass_fds=[wire.socket.fileno()]) as holder:
        wire.close()
        holder.kill()


def clients_of(target):
    (own,) = (s for s in target.wire.call("session.list")["sessions"] if s["pid"] == target.pid)
    return [client["clientId"] for client in own["clients"]]


def test_a_killed_client_leaves_its_target_unharmed(wire, attach, ledger):
    raise_storm(attach(ledger))
    kill_holder_of(wire)
    ledger.finish()


@pytest.mark.parametrize("suspended", [False, True])
def test_a_silent_link_frees_the_target(proxy, call_in, attach, ledger, suspended):
    target = attach(ledger, call_in(proxy))
    raise_storm(target)
    if suspended:
        target.call("session.suspend")
    target.wire.call("server.hello", heartbeat=0.4)
    proxy.go_silent()
    ledger.finish()


@pytest.mark.parametrize("framing", FRAMINGS)
def test_only_a_client_that_promised_a_heartbeat_is_dropped_for_silence(connect, framing):
    idle, promiser = connect(framing), connect(framing)
    idle.call("server.hello")
    promiser.call("server.hello", heartbeat=0.1)
    promiser.read_to_end()
    assert promiser.heartbeats
    assert (idle.call("server.ping"), idle.heartbeats) == ({}, 0)


def test_the_kernel_probes_an_idle_tcp_client_within_a_minute(remote, call_in):
    own = call_in().socket.getsockname()[1]

    def seconds_to_probe():
        with open("/proc/net/tcp") as table:
            (timer,) = (row.split()[5] for row in table if row.split()[2].endswith(f":{own:04X}"))
        return timer.startswith("02:") and int(timer[3:], 16) / os.sysconf("SC_CLK_TCK")

    until(lambda: 0 < seconds_to_probe() <= 60, "the kernel's two hours to be shortened")


def test_a_lost_client_takes_its_claims_and_its_step_but_not_the_others(attach, connect, ledger):
    leaver = attach(ledger, connect())
    stayer = attach(ledger)
    kept = stayer.break_at("never")["breakpoint"]
    leaver.call("thread.step", thread=ledger.pid, mode="out", others="stay")
    raise_storm(leaver)
    kill_holder_of(leaver.wire)
    stayer.wire.next_event("watchpointChanged")
    until(lambda: len(clients_of(stayer)) == 1)
    assert [each["breakpoint"] for each in stayer.call("breakpoint.list")["breakpoints"]] == [kept]
    # This ends the call that the main thread was being stepped over.
    assert ledger.process.communicate("\n", PATIENCE)[0] == "0 wrong, 0 signals\n"
    stayer.wire.next_event("exit")
    assert all(event["suspended"] == "none" for event in stayer.events())


def test_a_suspension_lasts_until_the_last_controller_is_lost(attach, connect, ledger):
    leaver, stayer, observer = attach(ledger, connect()), attach(ledger, connect()), attach(ledger)
    observer.call("capability.relinquish", capabilities=["control"])
    leaver.break_at("enter", suspend="thread", temporary=True)
    held = leaver.run()["thread"]
    kill_holder_of(leaver.wire)
    until(lambda: len(clients_of(observer)) == 2)
    assert observer.call("thread.info", thread=held)["suspended"]
    kill_holder_of(stayer.wire)
    while observer.wire.next_event("resume").get("reason") != "clientLeft":
        pass
    assert not any(thread["suspended"] for thread in observer.threads())


@pytest.mark.parametrize("noticed", [False, True])
def test_a_resumed_client_misses_nothing(remote, proxy, call_in, attach, ledger, noticed):
    first = call_in(proxy, grace=60)
    target = attach(ledger, first)
    raise_storm(target)
    subscriptions = target.call("event.subscriptions")
    if noticed:
        first.call("server.hello", heartbeat=0.4)
    proxy.go_silent()
    until(lambda: proxy.swallowed > 10_000)
    if noticed:
        until(lambda: f"client {first.hello['clientId']} is away" in remote.log)

    second = call_in(resume=first.hello["resumeToken"])
    assert second.hello["clientId"] == first.hello["clientId"]
    assert (second.hello["session"], second.hello["sessions"]) == (target.session, [target.session])
    second.call("session.attach", session=target.session, after=first.events[-1]["seq"])
    assert second.call("event.subscriptions") == subscriptions
    second.call("session.suspend")
    (breakpoint,) = second.call("breakpoint.list")["breakpoints"]
    events = first.events + second.events
    numbers = [event["seq"] for event in events]
    assert numbers == sorted(set(numbers))
    assert sum(event["kind"] == "breakpoint" for event in events) == breakpoint["hits"]
    assert first.hello["resumeToken"] not in remote.log
    second.call("session.detach")
    ledger.finish()


def test_the_target_is_freed_when_the_grace_runs_out(call_in, attach, ledger):
    first = call_in(grace=0.3)
    raise_storm(attach(ledger, first))
    kill_holder_of(first)
    ledger.finish()
    call_in().fails("NOT_FOUND", "server.hello", resume=first.hello["resumeToken"])


def test_a_client_that_was_away_hears_of_the_exit(remote, call_in, attach, ledger):
    first = call_in(grace=60)
    target = attach(ledger, first)
    target.call("session.resume")
    first.close()
    until(lambda: f"client {first.hello['clientId']} is away" in remote.log)
    assert ledger.process.communicate("\n", PATIENCE)[0] == "0 wrong, 0 signals\n"
    second = call_in(resume=first.hello["resumeToken"], grace=0)
    second.call("session.attach", session=target.session, after=0)
    assert second.next_event("exit")["exitCode"] == 0


def test_any_call_on_its_session_gives_a_resumed_client_what_was_kept(remote, call_in):
    first = call_in(grace=60)
    first.call("session.launch", argv=["/bin/cat"])
    first.close()
    until(lambda: f"client {first.hello['clientId']} is away" in remote.log)
    other = call_in()
    other.call("session.attach", session=other.call("session.list")["sessions"][-1]["session"])
    other.call("session.resume")
    second = call_in(resume=first.hello["resumeToken"], grace=0)
    second.call("thread.list")
    assert [event["kind"] for event in second.events] == ["resume"]


def test_a_resume_token_is_no_credential(remote, call_in):
    owner = call_in(grace=60)
    secret = owner.hello["resumeToken"]
    with Wire(dial(remote.address)) as other:
        other.fails("UNAUTHENTICATED", "server.hello", resume=secret)
        other.fails("ACCESS_DENIED", "server.hello", resume=secret, token=READ_ONLY)
        other.fails("NOT_FOUND", "server.hello", resume=secret[:-1], token=TOKEN)
        other.fails("UNAUTHENTICATED", "session.list")
    owner.call("server.ping")
    observer = call_in(token=READ_ONLY, grace=60)
    again = call_in(resume=observer.hello["resumeToken"], grace=0)
    assert again.call("capability.potential") == {"capabilities": ["inspect"]}
    observer.read_to_end()


def test_a_killed_service_leaves_a_busy_target_unharmed(start_server, socket_dir, attach, ledger):
    server = start_server("--listen", f"unix:{socket_dir}/own")
    with Wire(dial(server.address)) as wire:
        raise_storm(attach(ledger, wire))
        server.stop(signal.SIGKILL)
        ledger.finish()


def test_a_killed_service_spares_only_what_was_launched_to_be_kept(start_server, socket_dir):
    server = start_server("--listen", f"unix:{socket_dir}/own")
    # Its console goes with the server, so it reads and writes elsewhere.
    os.mkfifo(socket_dir / "in")
    result = socket_dir / "out"
    program = build("ledger", "-g", *CPU.no_red_zone)
    argv = ["/bin/sh", "-c", 'exec "$0" <>"$1" >"$2"', program, f"{socket_dir}/in", str(result)]
    with Wire(dial(server.address)) as wire:
        doomed = wire.call("session.launch", argv=["/bin/sleep", "600"])["pid"]
        kept = Debuggee(wire, wire.call("session.launch", argv=argv, keepAlive=True))
        handle = os.pidfd_open(kept.pid)
        try:
            kept.call("session.resume")
            until(lambda: result.exists() and result.read_text())
            kept.call("session.suspend")
            original = code_of_files(kept.pid)
            raise_storm(kept)
            server.stop(signal.SIGKILL)
            await_release(kept.pid, original)
            (socket_dir / "in").write_text("\n")
            until(lambda: "wrong" in result.read_text())
        finally:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            os.close(handle)
    assert result.read_text() == "ready\n0 wrong, 0 signals\n"
    until(lambda: not os.path.exists(f"/proc/{doomed}/exe"))


def code_of_files(pid):
    """What `code_of` should give, taken from the disk."""
    code = code_of(pid)
    with open(f"/proc/{pid}/maps") as maps:
        for span, _, offset, *_, name in map(str.split, maps):
            if (start := int(span.split("-")[0], 16)) in code:
                with open(name, "rb") as file:
                    file.seek(int(offset, 16))
                    code[start] = file.read(len(code[start]))
    return code


def test_a_call_that_crosses_the_shutdown_is_told_that_the_process_is_detached(
    start_server, socket_dir, attach, ledger
):
    server = start_server("--listen", f"unix:{socket_dir}/own", "--verbose")
    with Wire(dial(server.address)) as wire:
        attach(ledger, wire)
        tracer = int(proc_status(ledger.pid, "TracerPid"))
        os.kill(tracer, signal.SIGSTOP)
        try:
            server.process.terminate()
            until(lambda: "shutting down" in server.log)
            # The tracer will read `Shutdown` and the first part of this, and no more.
            late = wire.send("memory.write", address=0, data=bytes(1 << 20))
            wire.call("server.ping")
        finally:
            os.kill(tracer, signal.SIGCONT)
        wire.reply_fails("TARGET_EXITED", late)
        assert wire.next_event("detach")["reason"] == "shutdown"
    assert server.process.wait(PATIENCE) == 0
    ledger.finish()


def test_an_ended_session_keeps_its_last_event_when_its_tracer_dies(server, launch):
    target = launch("/bin/true")
    tracer = int(proc_status(target.pid, "TracerPid"))
    ending = target.run()
    os.kill(tracer, signal.SIGKILL)
    until(lambda: tracer not in server.tracers())
    assert target.call("session.wait")["event"] == ending
    assert "has exited" in target.fails("TARGET_EXITED", "thread.list").message


def outlast_a_heartbeat(call_in, seconds):
    """Returns once the server has dropped a client that was silent for that long."""
    call_in(heartbeat=seconds).read_to_end()


def test_a_python_client_at_a_prompt_stays_though_its_target_floods(remote, call_in):
    with (
        ncai.connect(remote.address, TOKEN, heartbeat=BRIEF) as client,
        client.launch(["/usr/bin/yes"]) as target,
    ):
        target.resume()
        outlast_a_heartbeat(call_in, 1.5 * BRIEF)
        assert target.suspend().kind == "suspend"


def test_a_trio_client_stays_while_its_loop_is_blocked(remote, call_in):
    async def main():
        async with ncai.trio.connect(remote.address, TOKEN, heartbeat=BRIEF) as client:
            outlast_a_heartbeat(call_in, 1.5 * BRIEF)
            return await client.call("server.ping")

    assert trio.run(main) == {}


def test_a_python_client_notices_a_stopped_server_behind_a_command(ledger):
    with ncai.connect(f"exec:{shlex.join(SERVE)} --stdio", heartbeat=BRIEF) as client:
        client.attach(ledger.pid)
        service = int(proc_status(proc_status(ledger.pid, "TracerPid"), "PPid"))
        os.kill(service, signal.SIGSTOP)
        try:
            with pytest.raises(ConnectionLost, match="silent"):
                client.server.ping()
        finally:
            os.kill(service, signal.SIGCONT)
    ledger.finish()


def test_a_python_client_notices_silence_and_reconnects(proxy, ledger):
    with ncai.connect(proxy.address, TOKEN, heartbeat=BRIEF, grace=60) as client:
        target = client.attach(ledger.pid)
        point = target.break_at("enter")
        target.break_at("mix", suspend="none")
        hits = []
        target.on("breakpoint", hits.append)
        first = target.run()
        point.clear()
        target.resume()
        proxy.go_silent()
        unanswered = client.send("server.ping")
        with pytest.raises(ConnectionLost, match="silent"):
            target.api.session.wait(kinds=["exit"])
        client.reconnect()
        with pytest.raises(ConnectionLost):
            unanswered.result()
        target.suspend()
        (counted,) = target.api.breakpoint.list().breakpoints
        assert sum(counted.breakpoint in hit.breakpoints for hit in hits) == counted.hits
        assert hits[-1].seq > first.event.seq
    # Closing gives up the grace period.
    ledger.finish()


def test_a_trio_client_gets_the_stop_that_it_missed(proxy, call_in, attach, ledger):
    async def main():
        async with ncai.trio.connect(proxy.address, TOKEN, heartbeat=BRIEF, grace=60) as client:
            target = await client.attach(ledger.pid)
            await target.break_at("enter")
            await target.resume()
            await target.wait()
            proxy.go_silent()
            other = attach(ledger, call_in())
            missed = other.run()
            other.call("session.detach")
            with pytest.raises(ConnectionLost, match="silent"):
                await client.server.ping()
            await client.reconnect()
            assert (await target.wait()).event.seq == missed["seq"]

    trio.run(main)
    ledger.finish()


def test_a_python_client_is_told_when_it_is_too_late(proxy, ledger):
    with ncai.connect(proxy.address, TOKEN, heartbeat=BRIEF, grace=0.1) as client:
        client.attach(ledger.pid)
        proxy.go_silent()
        ledger.finish()
        with pytest.raises(NotFound):
            client.reconnect()


def test_a_python_client_reconnects_over_tls(start_server, ledger):
    server = start_server("--listen", "tls://127.0.0.1:0", env={"NCAI_TOKEN": TOKEN})
    fingerprint = re.search(r"fingerprint=\w+", server.log)[0]
    with Proxy(server.address.replace("tls", "tcp")) as proxy:
        address = f"{proxy.address.replace('tcp', 'tls')}?{fingerprint}"
        with ncai.connect(address, TOKEN, heartbeat=BRIEF, grace=60) as client:
            target = client.attach(ledger.pid)
            target.break_at("enter")
            target.run()
            proxy.go_silent()
            with pytest.raises(ConnectionLost, match="silent"):
                client.server.ping()
            client.reconnect()
            assert target.run().frame.function == "enter"
        ledger.finish()
