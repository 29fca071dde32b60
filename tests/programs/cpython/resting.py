"""Threads that sleep under every kind of Python frame, and say what `traceback` sees of them.

Its arguments are the folder of the module `callers`, and any scenes to add to the usual ones.
"""

import functools
import json
import os
import sys
import threading
import traceback
import types

sys.path.insert(0, sys.argv[1])
import callers

seen = {}
to_host, from_guest = os.pipe(), os.pipe()
arrived = threading.Semaphore(0)


def note(frame):
    """Innermost first. The frame is on the line where it will sleep, but not at that call yet."""
    seen[threading.get_native_id()] = [
        [getattr(f.f_code, "co_qualname", f.f_code.co_name), f.f_code.co_filename, line, f.f_lasti]
        for f, line in traceback.walk_stack(frame)
    ]
    arrived.release()


def rest():
    return note(sys._getframe()) or callers.rest()  # rests


class Shop:
    class Till:
        def __init__(self):
            self.total  # noqa: B018

        @property
        def total(self):
            return sorted([1], key=lambda _: [rest() for _ in range(1)])

    @staticmethod
    def open(a, b=1, /, c=2, *more, d=3, **options):
        def closure():
            return a, Shop.Till()

        return closure()


def classes():
    # Often enough for the call of `__init__` to be specialised, which pushes a hidden frame.
    class Warm:
        def __init__(self, last):
            if last:
                Shop.open(0)

    for turn in range(200):
        Warm(turn == 199)


def natives():
    callers.call_back(inner)  # calls out


def inner():
    innermost()


def innermost():
    callers.call_back(rest)


def generators():
    def leaf():
        yield 1
        yield rest()

    def middle():
        yield from leaf()

    for _ in (each for each in middle()):
        pass


def coroutines():
    @types.coroutine
    def pause():
        yield

    async def numbers():
        await pause()
        yield rest()

    async def serve():
        async for _ in numbers():
            pass

    task = serve()
    task.send(None)
    task.send(None)


def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


@decorated
def handlers():
    try:
        raise ValueError
    except ValueError:
        return max(
            1,
            rest(),
        )


def recursion(depth=60):
    return recursion(depth - 1) if depth else rest()


def strange_text():
    source = "def größe_λ():" + "\n" * 700 + " x = [" + "len(''), " * 300 + "\n rest()]\ngröße_λ()"
    exec(compile(source, "/nowhere/é\udcff.py", "exec"), {"rest": rest})


def traced():
    def tracer(frame, event, _):
        return rest() if event == "line" else tracer

    sys.settrace(tracer)
    inner()


def cut_at_the_top():
    return note(sys._getframe()) or callers.hide(callers.rest)


def cut_in_the_middle():
    callers.hide(natives)


def in_a_greenlet():
    import greenlet

    greenlet.greenlet(natives).switch()


def in_a_cut_greenlet():
    """As under gevent, where other greenlets write over the frames that one was started from."""
    callers.hide(in_a_greenlet)


def start(scene):
    threading.Thread(target=scene, name=f"the scene of {scene.__name__}", daemon=True).start()
    arrived.acquire()


def host():
    import _testcapi

    source = "import os\ndef guest():\n os.write({}, b'.'), os.read({}, 1)\nguest()"
    note(sys._getframe()) or os.read(to_host[0], 1)
    _testcapi.run_in_subinterp(source.format(from_guest[1], to_host[0]))


def enter_a_subinterpreter():
    os.write(to_host[1], b".")
    os.read(from_guest[0], 1)


def fork():
    if child := os.fork():
        return os.waitpid(child, 0)
    print(os.getpid())
    for _ in sys.stdin:  # waits in the child
        pass
    os._exit(0)


def crowd():
    threading.stack_size(256 << 10)
    for _ in range(100):
        start(natives)


def weigh():
    print(callers.call_back(lambda: callers.weigh(21)))  # weighs


def crash():
    callers.call_back(lambda: callers.crash())  # crashes


def hog():
    threading.Thread(target=callers.hog, name="hog", daemon=True).start()
    while True:
        os.stat("/")


def report():
    print(json.dumps(seen))


def main():
    for scene in (classes, natives, generators, coroutines, handlers, recursion, strange_text):
        start(scene)
    start(traced)
    callers.start_thread(natives)
    arrived.acquire()
    callers.start_thread(None)
    print("ready")
    for line in sys.stdin:  # waits
        exec(line)  # obeys


main()  # begins
