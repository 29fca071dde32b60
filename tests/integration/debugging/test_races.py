import pytest

from support.cpu import CPU
from support.debuggee import until


def test_attach_while_a_thread_execs_neither_hangs_nor_harms(start, attach):
    process = start("races", "exec-loop")
    for _ in range(10):
        target = attach(process)
        assert target.description["unstopped"] == []
        target.call("session.detach")
    assert process.poll() is None


def test_a_child_forked_while_another_thread_execs_is_cleaned_and_released(launch):
    for _ in range(6):
        target = launch("races", "fork-and-exec")
        target.break_at("work")
        assert target.finish() == "0 killed\n"


def test_a_hit_that_the_kernel_merges_with_a_pending_sigtrap_is_both(launch):
    target = launch("races", "pending-trap")
    target.call("signal.setPolicy", signal="SIGTRAP", suspend="none", **{"pass": False})
    assert target.run_to("wide")["address"] == target.address("wide")
    assert target.finish() == "12345678\n"
    assert [event["name"] for event in target.events("signal")] == ["SIGTRAP"]


@pytest.mark.parametrize("mechanism", ["trap", "hardware"])
def test_a_call_that_nested_handlers_keep_restarting_is_one_hit(launch, mechanism):
    target = launch("races", "storm")
    target.break_at("read_syscall", suspend="none", mechanism=mechanism)
    target.call("session.resume")
    target.await_output("calm")
    for _ in range(3):
        until(lambda: target.threads()[0].get("syscall") == "read")
        target.call("session.suspend")
        target.call("session.resume")
    assert target.hits() == [1]
    target.call("console.write", data=b"x")
    target.await_output("read 1")


def test_a_step_over_a_call_in_shared_code_patches_nothing(launch):
    target = launch("races", "shared-code")
    target.run_to("work")
    code = target.word(target.address("generated"))
    target.run_to(code)
    after_call, callee = (4, 12) if CPU.name == "aarch64" else (5, 7)
    target.break_at(code + callee, temporary=True, suspend="none")
    assert target.step(target.pid, "over")["address"] == code + after_call
    target.finish()


def test_a_step_over_a_call_that_longjmps_ends_where_it_lands(launch):
    target = launch("races", "longjmp")
    target.run_to("jumping")
    event = target.step(target.pid, "over")
    assert (event["kind"], event["frame"]["function"]) == ("step", "main")
    assert target.finish() == "escaped\n"


def test_a_suspend_never_shows_a_pc_of_our_making(launch):
    target = launch("spinners", 1)
    spinner = target.run_to("tick")["thread"]
    target.break_at("tick", ignore=1 << 40, mechanism="trap")
    for _ in range(50):
        target.call("thread.resume", thread=spinner)
        target.call("thread.suspend", thread=spinner)
        pc = target.register(spinner, "pc")
        event = target.events("suspend")[-1]
        assert (event["address"], event["frame"]["function"] in ("tick", "spin")) == (pc, True)


def test_a_process_that_is_forever_in_vfork_can_be_suspended(start, attach):
    target = attach(start("races", "vforks"), suspend=False)
    target.break_at("work")
    stopped = 0
    for _ in range(20):
        stopped += not target.call("session.suspend")["unstopped"]
        target.call("session.resume")
    assert stopped


def test_no_child_is_held_when_only_an_observer_is_left(launch, connect):
    target = launch(
        "/bin/sh", "-c", "read x; /bin/echo child; read x", followForks=True, keepAlive=True
    )
    observer = connect()
    observer.call("capability.relinquish", capabilities=["control"])
    observer.call("session.attach", session=target.session)
    target.call("console.write", data=b"\n")
    target.call("session.detach")
    assert "childSession" not in observer.next_event("fork")
    assert observer.next_event("consoleOutput")["data"] == b"child\n"
