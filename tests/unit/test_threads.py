import pytest

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch import machines
from ncai_server.control.thread import Threads
from ncai_server.process.tasks import Process, State, Task


def test_a_thread_that_is_reaped_but_not_yet_announced_has_ended_and_is_not_unknown():
    process = Process(1, machines.named("x86_64"))
    task = process.tasks[2] = Task(2, process)
    threads = Threads(process)
    task.state = State.GONE
    del process.tasks[2]
    for tid, code in ((2, Code.THREAD_NOT_ALIVE), (3, Code.INVALID_THREAD)):
        with pytest.raises(RpcError) as refusal:
            threads.find(tid)
        assert refusal.value.code is code
