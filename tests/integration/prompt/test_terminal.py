"""The prompt in a real terminal."""

import re
import signal
import socket
import threading

import msgpack
import pytest

from support.debuggee import until
from support.programs import SOURCES, line_of
from support.server import PATIENCE
from support.wire import dial

pytestmark = pytest.mark.heavy


def await_prompt(terminal, after, prompt="(ncai)"):
    """Waits for a prompt below `after`, and gives all from `after` on."""
    return terminal.expect(f"\n{prompt}", after=after)


def colours_in(terminal):
    return set(re.findall(r"\x1b\[(3[0-8]|9[0-7])[;m]", terminal.text(colours=True)))


def test_completion_repetition_history_and_colour(terminal, program, tmp_path):
    first = terminal("debug", program, address=None)
    await_prompt(first, "Launched")
    for typed, completed in (("tbr", "(ncai) tbreak"), (" weig", "(ncai) tbreak weigh")):
        first.type(f"{typed}\t")
        first.expect(completed)
    first.enter("")
    await_prompt(first, "Temporary breakpoint 1: weigh")
    first.enter("run")
    await_prompt(first, "scale = 1")
    first.type("p item->next->\t")
    assert "const char *" in first.expect("weight", after="p item->next->")
    first.type("w\t")
    first.expect("p item->next->weight")
    first.enter("")
    await_prompt(first, "weight = 7")

    # Typed ahead: the program reads none of it, so it is all the prompt's.
    first.type("n\r\r")
    await_prompt(first, f"Stepped: weigh at prompt.c:{line_of('prompt.c', 'weighed')}")
    first.type("x/1dw &last\r\rjunk")
    assert re.findall(r"0x\w+:  (\d+)$", first.expect("(ncai) junk"), re.MULTILINE) == ["7", "0"]
    assert len(colours_in(first)) >= 3
    first.press("C-c")
    first.enter("p 6 * 7")
    await_prompt(first, "= 42")
    first.press("C-d")
    first.expect("[status 0]", after="killed by SIGKILL")
    assert (tmp_path / "ncai" / "history").stat().st_mode & 0o777 == 0o600

    second = terminal("debug", "-ex", "start", program, NO_COLOR="1")
    await_prompt(second, "argc = 1")
    second.press("Up")
    second.expect("(ncai) p 6 * 7")
    assert not colours_in(second)


def test_a_program_is_typed_to_and_ctrl_c_pauses_it(terminal, program, tmp_path):
    screen = terminal("debug", program, "echo")
    await_prompt(screen, "Launched")
    screen.type("run\rhello\r")
    # It uses stdio and never flushes, so this shows that it has a terminal.
    screen.expect("got hello")
    screen.press("C-c")
    assert "stack of thread" in await_prompt(screen, "Paused: ")
    marker = tmp_path / "hanging"
    screen.enter(f'call hang("{marker}")')
    until(marker.exists)
    screen.press("C-c")
    await_prompt(screen, "error: interrupted")
    screen.type("c\ragain\r")
    screen.expect("got again")
    screen.press("C-d")
    await_prompt(screen, "exited with status 3")


def test_what_other_clients_do_appears_at_the_prompt(terminal, wire, spinner):
    session = wire.call("session.attach", pid=spinner.pid, suspend=False)["session"]
    screen = terminal("attach", "--session", str(session))
    await_prompt(screen, "is running", "(ncai, running)")
    screen.press("C-c")
    await_prompt(screen, "Paused: ")
    screen.type("p spinn")
    screen.expect("(ncai) p spinn")
    wire.call("breakpoint.set", function="weigh")
    screen.expect("was set by client")
    wire.call("variable.set", expression="spinning", value="0")
    screen.expect("written by client")
    wire.call("session.resume")
    screen.expect("(ncai) p spinn", after="scale = 1")
    assert "Another's breakpoint: weigh" in screen.expect("Resumed by client")
    screen.enter("ing")
    await_prompt(screen, "spinning = 0")
    screen.enter("q")
    screen.expect("[status 0]")
    assert wire.call("thread.info", thread=spinner.pid)["suspended"]


def test_a_lost_connection_is_one_line_at_the_prompt_and_while_running(
    terminal, start_server, socket_dir, program
):
    server = start_server("--listen", f"unix:{socket_dir}/doomed")
    idle = terminal("debug", program, address=server.address)
    running = terminal("debug", "-ex", "run", program, "spin", address=server.address)
    await_prompt(idle, "Launched")
    running.expect("ready")
    server.stop(signal.SIGKILL)
    for screen in (idle, running):
        text = screen.expect("[status 3]")
        assert re.search(r"^ncai: .*doomed.*\n\[status 3\]", text, re.MULTILINE), text
        assert "Traceback" not in text


def test_a_stop_with_remote_source_takes_one_round_trip(command, server, program, socket_dir):
    """From the hit on, the link holds back every reply until all that is needed was asked for."""
    needed = {"stack.variables", "stack.trace", "source.read", "code.disassemble"}
    asked, complete, held = [], threading.Event(), []

    def messages(source):
        with source.makefile("rb") as stream:
            while len(size := stream.read(4)) == 4:
                body = stream.read(int.from_bytes(size))
                yield size + body, msgpack.unpackb(body)

    def upwards(near, far):
        for data, message in messages(near):
            asked.append(message["method"])
            far.sendall(data)
            if needed <= set(asked):
                complete.set()
        far.shutdown(socket.SHUT_WR)

    def relay(listener):
        with listener.accept()[0] as near, dial(server.address) as far:
            far.settimeout(None)
            (thread := threading.Thread(target=upwards, args=(near, far))).start()
            for data, message in messages(far):
                near.sendall(data)
                if message.get("params", {}).get("kind") == "breakpoint":
                    held.append(complete.wait(PATIENCE))
                if message.get("params", {}).get("kind") == "exit":
                    break
            thread.join()

    with socket.create_server(f"{socket_dir}/relay", family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        (thread := threading.Thread(target=relay, args=(listener,))).start()
        (config := socket_dir / "config.toml").write_text(
            f'[servers.far]\naddress = "unix:relay"\npath-mappings."{SOURCES}" = "elsewhere"\n'
        )
        arguments = ("debug", "--server", "far", "--batch", "-ex", "start", program)
        done = command(*arguments, NCAI_CONFIG=str(config))
        thread.join()
    assert "argc = 1" in done.stdout
    assert f"{socket_dir}/elsewhere/prompt.c" in done.stdout
    assert "// begin" in done.stdout
    assert held == [True]
    since = asked[asked.index("stack.variables") : asked.index("session.kill")]
    assert set(since) == needed
