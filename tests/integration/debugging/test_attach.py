import json
import os
import signal
import subprocess
import sys

import pytest

from support.cpu import CPU, x86_only
from support.debuggee import proc_status, raw_memory, until
from support.server import SERVE
from support.wire import Wire, dial


def tasks(process):
    return sorted(map(int, os.listdir(f"/proc/{process.pid}/task")))


def test_attach_suspends_every_thread_and_detach_lets_them_go(start, attach):
    process = start("spinners", 3)
    target = attach(process)
    assert (target.description["suspended"], target.description["unstopped"]) == (True, [])
    assert sorted(each["thread"] for each in target.threads()) == tasks(process)
    assert {proc_status(tid, "State") for tid in tasks(process)} == {"t"}
    target.call("session.detach")
    assert {proc_status(tid, "TracerPid") for tid in tasks(process)} == {"0"}
    assert target.wire.next_event("detach")["reason"] == "requested"
    assert process.communicate("\n")[0] == "0 wrong\n"


@pytest.mark.parametrize("busy_with", ["trap", "hardware", "watchpoint", "trace"])
def test_detach_in_the_thick_of_it_leaves_the_process_unharmed(start, attach, busy_with):
    process = start("spinners", 2, "churn")
    for _ in range(8):
        target = attach(process, suspend=False)
        tick = target.address("tick")
        code = raw_memory(process.pid, tick, 64)
        if busy_with == "watchpoint":
            target.call(
                "watchpoint.set",
                address=target.address("ticks"),
                size=16,
                mode="write",
                suspend="none",
            )
        elif busy_with == "trace":
            target.call("event.setMode", kind="step", enabled=True, suspend="none")
            target.call("thread.setStepMode", mode="over")
        else:
            target.break_at("tick", suspend="none", mechanism=busy_with)
        while len(target.events("breakpoint", "watchpoint", "step")) < 20:
            target.wire.receive()
        target.call("session.detach")
        assert raw_memory(process.pid, tick, 64) == code
    assert (process.communicate("\n")[0], process.returncode) == ("0 wrong\n", 0)


def test_no_thread_is_missed_while_threads_come_and_go(start, attach):
    process = start("spinners", 0, "churn")
    for _ in range(10):
        target = attach(process)
        known = sorted(each["thread"] for each in target.threads())
        # One that was exiting may take a moment to leave the list. None may join it.
        until(lambda known=known: tasks(process) == known)
        target.call("session.detach")
    assert process.communicate("\n")[0] == "0 wrong\n"


def test_blocked_system_calls_never_notice(start, attach):
    process = start("blocked")
    for _ in range(3):
        target = attach(process)
        target.call("session.resume")
        until(lambda target=target: all("syscall" in each for each in target.threads()))
        target.call("signal.send", signal="SIGWINCH", thread=target.threads()[1]["thread"])
        target.call("session.suspend")
        target.call("session.detach")
    assert process.communicate("\n")[0] == "read 1, epoll 1, signal 10\n"


def test_a_stopped_process_is_still_stopped_after_detach(start, attach):
    process = start("spinners", 2)
    process.send_signal(signal.SIGSTOP)
    until(lambda: {proc_status(tid, "State") for tid in tasks(process)} == {"T"})
    target = attach(process)
    assert {each["state"] for each in target.threads()} == {"stopped"}
    target.break_at("tick")
    target.call("session.resume")
    target.call("session.detach")
    until(lambda: {proc_status(tid, "State") for tid in tasks(process)} == {"T"})
    process.send_signal(signal.SIGCONT)
    assert process.communicate("\n")[0] == "0 wrong\n"


def test_a_process_whose_main_thread_has_exited(start, attach):
    process = start("children", "main-exits")
    until(lambda: proc_status(process.pid, "State") == "Z")
    target = attach(process)
    process.stdin.write("\n")
    process.stdin.flush()
    assert target.run_to("work")["thread"] != process.pid
    assert target.run()["exitCode"] == 3
    assert process.wait() == 3


def test_a_thread_that_will_not_stop_is_named_and_all_else_goes_on(start, attach):
    process = start("children", "stuck")
    target = attach(process)
    assert target.description["unstopped"] == [process.pid]
    assert [(t["state"], t["suspended"]) for t in target.threads()] == [("uninterruptible", False)]
    error = target.fails("THREAD_NOT_SUSPENDED", "register.read", thread=process.pid)
    assert "uninterruptible" in error.message
    target.break_at("work", mechanism="hardware")
    process.stdin.write("\n")
    process.stdin.flush()
    until(lambda: target.threads()[0]["suspended"])
    assert target.run()["frame"]["function"] == "work"
    target.call("session.detach")
    assert process.communicate()[0] == "stuck exited 1\nstuck done\n"


def test_a_kill_from_outside_ends_the_session_with_one_exit(start, attach):
    for _ in range(5):
        process = start("spinners", 3)
        target = attach(process, suspend=False)
        target.break_at("tick", suspend="none")
        target.wire.next_event("breakpoint")
        process.kill()
        assert target.wire.next_event("exit")["signal"] == signal.SIGKILL
        assert process.wait() == -signal.SIGKILL
        target.call("session.detach")
        assert len(target.events("exit", "detach")) == 1


def test_refusals_name_their_cause(wire, start, start_server, socket_dir, attach):
    def refusal(name, pid):
        return wire.fails(name, "session.attach", pid=pid).message

    process = start("spinners", 1)
    assert f"thread of process {process.pid}" in refusal("NO_SUCH_PROCESS", tasks(process)[-1])
    assert "no process 4000000000" in refusal("NO_SUCH_PROCESS", 4_000_000_000)
    with subprocess.Popen(["true"]) as zombie:
        until(lambda: proc_status(zombie.pid, "State") == "Z")
        assert "zombie" in refusal("NO_SUCH_PROCESS", zombie.pid)
    with Wire(dial(start_server("--listen", f"unix:{socket_dir}/other").address)) as other:
        attach(process, other)
        assert f"traced by process {proc_status(process.pid, 'TracerPid')}" in refusal(
            "ALREADY_TRACED", process.pid
        )
        other.call("session.detach")
    assert process.communicate("\n")[0] == "0 wrong\n"


@x86_only("the guest's setpriv is busybox's, which cannot drop a capability")
def test_a_process_that_the_server_may_not_trace_is_refused_with_the_remedy(start, socket_dir):
    undumpable = "import ctypes; ctypes.CDLL(None).prctl(4, 0); print('ready', flush=True); input()"
    process = start(sys.executable, "-c", undumpable)
    unprivileged = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "session.attach",
        "params": {"pid": process.pid},
    }
    served = subprocess.run(
        [*unprivileged, *SERVE, "--stdio"],
        input=json.dumps(request) + "\n",
        capture_output=True,
        text=True,
    )
    error = json.loads(served.stdout)["error"]
    assert error["data"]["name"] == "ACCESS_DENIED"
    assert "CAP_SYS_PTRACE" in error["message"]


WORKERS = """
import hashlib, os, sys, threading
def work(n):
    digest = b""
    for _ in range(2000):
        digest = hashlib.sha256(digest + bytes([n, os.getppid() > 0]) * 2048).digest()
    results[n] = digest.hex()
results, go = {}, threading.Event()
threads = [threading.Thread(target=lambda n=n: go.wait() and work(n)) for n in range(4)]
[thread.start() for thread in threads]
print("ready", flush=True)
sys.stdin.readline()
go.set()
[thread.join() for thread in threads]
print(sorted(results.items()), os.getuid())
"""


def test_the_main_job_on_a_threaded_cpython(start, attach):
    alone = start(sys.executable, "-c", WORKERS).communicate("\n")[0]
    process = start(sys.executable, "-c", WORKERS)
    target = attach(process)
    assert len(target.threads()) == 5
    number = target.break_at("getppid")["breakpoint"]
    process.stdin.write("\n")
    process.stdin.flush()
    for _ in range(20):
        stop = target.run()
        assert stop["frame"]["function"] == "getppid"
    target.call("breakpoint.clear", breakpoint=number)
    stop = target.run_to("getuid")
    if CPU.link:
        return_address = target.register(stop["thread"], CPU.link)
    else:
        return_address = target.word(stop["frame"]["stackAddress"])
    while target.step(stop["thread"], "over")["address"] != return_address:
        pass
    assert target.register(stop["thread"], CPU.result) == os.getuid()
    target.call("register.write", thread=stop["thread"], values={CPU.result: 4242})
    target.call("session.detach")
    assert process.communicate()[0] == alone.removesuffix(f"{os.getuid()}\n") + "4242\n"
