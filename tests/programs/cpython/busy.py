"""Goes round and round through every way into the evaluation loop, and out again.

It first prints the stacks that one round goes through, as a profile function sees them, and the
address of its thread state.
Its arguments are the folder of the module `callers`, and how many more threads should do likewise.
"""

import json
import sys
import threading
import traceback

sys.path.insert(0, sys.argv[1])
import callers


def leaf():
    return 1


def inlined():
    return leaf()


def numbers():
    while True:
        yield leaf()  # yields


class Thing:
    def __init__(self):
        self.weight = 1


def one_round(generator):
    callers.weigh(1)
    callers.call_back(inlined)
    next(generator)
    for _ in generator:
        break
    Thing()


def spin(rounds=-1):
    generator = numbers()
    next(generator)
    while rounds := rounds - 1:
        one_round(generator)


def rehearse():
    def note(frame, event, _):
        if event in ("call", "return"):
            frames = traceback.walk_stack(frame if event == "call" else frame.f_back)
            stack = [(f.f_code.co_name, line) for f, line in frames]
            names = [name for name, _ in stack]
            if "one_round" in names:
                seen.append(stack[: names.index("one_round") + 1])

    seen = []
    sys.setprofile(note)
    spin(2)
    sys.setprofile(None)
    return seen


def churn():
    while True:
        thread = threading.Thread(target=spin, args=[50])
        thread.start()
        thread.join()


stacks = rehearse()
spin(500)  # Until the instructions have been specialised.
print(json.dumps([stacks, callers.thread_state()]))
sys.stdin.readline()
for index in range(int(sys.argv[2])):
    threading.Thread(target=spin if index else churn, daemon=True).start()
spin()
