"""One thread sleeps under calls that go through C. At a line of input, the other takes the GIL."""

import ctypes
import json
import sys
import threading
import traceback


def descend(depth):
    return list(map(descend, [depth - 1])) if depth else never.acquire()


never = threading.Lock()
never.acquire()
sleeper = threading.Thread(target=descend, args=[2], name="the one that sleeps", daemon=True)
sleeper.start()
print("ready", flush=True)
sys.stdin.readline()
frames = traceback.extract_stack(sys._current_frames()[sleeper.ident])
print(json.dumps([[each.name, each.lineno] for each in reversed(frames)]), flush=True)
ctypes.PyDLL(None).pause()
