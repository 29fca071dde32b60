"""The interpreter that runs the tests, on any CPU. The heavy tests have the other builds."""

import json
import sys

from support import cpython
from support.cpython_oracles import places
from support.stacks import await_sleep


def test_the_frames_are_those_of_traceback_and_the_gil_has_its_holder(start, attach):
    process = await_sleep(start(sys.executable, "-I", cpython.script("holder")))
    process.stdin.write("\n")
    process.stdin.flush()
    said = json.loads(process.stdout.readline())
    target = attach(await_sleep(process))
    main, sleeper = target.call("stack.dump", brief=True)["threads"]
    assert [[name.rpartition(".")[2], line] for name, _, line in places(sleeper)] == said
    assert [name for name, _ in said[:3]] == ["descend"] * 3
    assert (sleeper["name"], sleeper["truncated"]) == ("the one that sleeps", False)
    assert (main.get("holdsGil"), sleeper.get("holdsGil")) == (True, None)
