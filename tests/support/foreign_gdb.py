"""What gdb-multiarch finds in a core file."""

import json
import re
import subprocess
from pathlib import Path

_VALUES = Path(__file__).with_name("gdb_values_script.py")
_SCRIPT = """
def frames(frame):
    while frame:
        if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
            yield [frame.pc(), int(frame.read_register("sp"))]
        frame = frame.older()

def registers(frame):
    found = {}
    for each in frame.architecture().registers():
        value = frame.read_register(each)
        if value.type.sizeof and "unavailable" not in str(value):
            line = gdb.execute(f"output/z ${each.name}", to_string=True)
            if whole := re.search(r"^0x\\w+$|(?<=uint128 = )0x\\w+", line):
                found[each.name] = int(whole[0], 16)
    return found

threads = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frame = gdb.newest_frame()
    threads[thread.ptid[1]] = {"frames": list(frames(frame)), "registers": registers(frame)}
    print("THREAD", thread.ptid[1])
    dump(DEPTH, follow=True)
print("FOUND", json.dumps(threads))
gdb.execute("info sharedlibrary")
"""


def examine(core, depth=12):
    """By thread its `frames`, `registers` and `values`; and by library, where its code starts."""
    settings = ["debuginfod enabled off", "auto-load off", "backtrace past-main on"]
    settings += [f"sysroot {core.sysroot}", "backtrace limit 100"]
    argv = ["gdb-multiarch", "-nx", "-batch"]
    argv += [word for each in settings for word in ("-iex", f"set {each}")]
    script = _SCRIPT.replace("DEPTH", str(depth))
    argv += [core.executable, core.path, "-x", str(_VALUES), "-ex", f"python exec({script!r})"]
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    found = re.search(r"^FOUND (.*)", done.stdout, re.MULTILINE)
    assert found, done.stdout + done.stderr
    threads = {int(thread): facts for thread, facts in json.loads(found[1]).items()}
    for thread, values in re.findall(r"^THREAD (\d+)\nVALUES (.*)", done.stdout, re.MULTILINE):
        threads[int(thread)]["values"] = json.loads(values)
    libraries = re.findall(r"^(0x\w+) +0x\w+ +Yes.*/(.*)", done.stdout, re.MULTILINE)
    return threads, {name: int(start, 16) for start, name in libraries}
