import os
import signal
from pathlib import Path

import pytest

from support.cpu import CPU
from support.debuggee import proc_status, until
from support.programs import build, plugin
from support.wire import Wire, dial


def test_a_program_starts_suspended_at_its_entry_with_its_libraries(launch):
    target = launch("calls", 1, 1)
    session = target.description
    assert (session["suspended"], session["joined"], session["arch"]) == (True, False, CPU.name)
    assert (session["event"]["kind"], session["event"]["frame"]["function"]) == (
        "suspend",
        "_start",
    )
    assert target.call("session.wait")["event"] == session["event"] == target.wire.next_event()
    assert target.call("module.info", module="libc.so.6")


def test_at_exec_only_the_program_and_its_loader_are_there(launch):
    target = launch("calls", 1, 1, stopAt="exec")
    names = [each["name"] for each in target.call("module.list")["modules"]]
    assert names == ["calls", CPU.loader, "[vdso]"]
    assert target.run_to("pthread_create")["frame"]["moduleName"] == "libc.so.6"


def test_streams_environment_directory_and_status(launch, tmp_path):
    script = 'echo "$A ${HOME-unset} $PWD"; echo trouble >&2; exit 3'
    target = launch("/bin/sh", "-c", script, env={"A": "é", "HOME": None}, cwd=str(tmp_path))
    assert target.finish(exit_code=3) == f"é unset {tmp_path}\n"
    assert target.output("stderr") == "trouble\n"


def test_a_name_is_looked_up_in_path_and_the_environment_can_start_empty(wire):
    wire.call("session.launch", argv=["env"], inheritEnv=False, env={"A": "1"})
    wire.call("session.resume")
    assert wire.next_event("consoleOutput")["data"] == b"A=1\n"


def test_it_inherits_no_descriptor_mask_or_ignored_signal(launch):
    target = launch("/bin/cat")
    assert sorted(os.listdir(f"/proc/{target.pid}/fd")) == ["0", "1", "2"]
    assert [int(proc_status(target.pid, field), 16) for field in ("SigBlk", "SigIgn")] == [0, 0]


def test_aslr_can_be_turned_off(launch):
    def places(**params):
        return {launch("calls", 1, 1, **params).address("main") for _ in range(2)}

    assert (len(places(aslr=False)), len(places())) == (1, 2)


def test_more_input_and_output_than_a_pipe_holds_all_arrives_before_the_exit(launch):
    target = launch("/bin/cat")
    text = "".join(f"{n}\n" for n in range(300_000))
    target.call("console.write", data=text.encode(), close=True)
    target.fails("NOT_AVAILABLE", "console.write", data=b"late")
    target.fails("NOT_AVAILABLE", "console.resize", rows=1, columns=1)
    assert target.finish() == text


def test_a_terminal_has_a_size_an_end_of_file_and_an_interrupt_key(launch):
    target = launch(
        "/bin/sh", "-c", "stty size; read x; stty size; cat; echo over; exec cat", tty=True
    )
    target.call("session.resume")
    target.await_output("24 80\r\n")
    target.call("console.resize", rows=50, columns=132)
    target.call("console.write", data=b"\n")
    target.await_output("50 132\r\n")
    target.call("console.write", data=b"half", close=True)
    target.await_output("halfhalfover\r\n")
    until(lambda: proc_status(target.pid, "Name") == "cat")
    target.call("console.write", data=b"\x03")
    assert target.wire.next_event("exit")["signal"] == signal.SIGINT


def test_kill_ends_the_session_which_stays_until_its_client_leaves(launch):
    target = launch("spinners", 2)
    target.run_to("tick")
    target.call("session.kill")
    ending = target.wire.next_event("exit")
    assert ending["signal"] == signal.SIGKILL
    assert not Path(f"/proc/{target.pid}").exists()
    assert target.call("session.wait")["event"] == target.run() == ending
    target.fails("TARGET_EXITED", "thread.list")
    target.fails("TARGET_EXITED", "session.resume")
    target.call("session.detach")
    target.fails("INVALID_ENVIRONMENT", "session.wait")


@pytest.mark.parametrize("tty", [False, True])
def test_a_detached_program_can_go_on_writing(start_server, socket_dir, tmp_path, tty):
    go, done = socket_dir / "go", tmp_path / "done"
    os.mkfifo(go)
    server = start_server("--listen", f"unix:{socket_dir}/own")
    with Wire(dial(server.address)) as wire:
        script = f"read x < {go}; seq 100000 && touch {done}"
        wire.call("session.launch", argv=["sh", "-c", script], tty=tty)
        wire.call("session.detach")
    assert server.stop() == 0
    go.write_text("\n")
    until(done.exists)


def test_a_program_that_cannot_run_is_refused_with_the_reason(wire, tmp_path):
    def file(name, text, mode=0o755):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(mode)
        return str(tmp_path / name)

    for name, reason, params in [
        ("NOT_FOUND", "'/no/such': No such file", {"argv": ["/no/such"]}),
        ("NOT_FOUND", "in PATH", {"argv": ["no-such-program"]}),
        ("NOT_FOUND", "interpreter", {"argv": [file("script", "#!/no/such\n")]}),
        ("NOT_FOUND", "working directory", {"argv": ["true"], "cwd": "/no/such"}),
        ("ACCESS_DENIED", "Permission denied", {"argv": [file("plain", "", 0o644)]}),
        ("ACCESS_DENIED", "directory", {"argv": [str(tmp_path)]}),
        ("ILLEGAL_ARGUMENT", "#!", {"argv": [file("text", "words\n")]}),
        ("ILLEGAL_ARGUMENT", "NUL", {"argv": ["true", "a\0b"]}),
        ("ILLEGAL_ARGUMENT", "empty", {"argv": [""]}),
        ("ILLEGAL_ARGUMENT", "environment variable", {"argv": ["true"], "env": {"A=": "1"}}),
    ]:
        assert reason in wire.fails(name, "session.launch", **params).message
    assert not any(each["joined"] for each in wire.call("session.list")["sessions"])


def test_a_missing_library_is_reported_in_the_loaders_words(wire):
    library = Path(plugin())
    program = build("linked", f"-L{library.parent}", f"-l:{library.name}", "-lm")
    error = wire.fails("TARGET_EXITED", "session.launch", argv=[program])
    assert f"{library.name}: cannot open shared object file" in error.message
