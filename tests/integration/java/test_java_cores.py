"""A JVM's core has the Java frames and thread names that it had alive."""

import signal

from support import cores, java
from support.debuggee import Debuggee, until
from support.stacks import names

OPTIONS = (
    *("-Xbatch", "-XX:+UseSerialGC", "--enable-native-access=ALL-UNNAMED"),
    *("-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Scenes*::*"),
    *(f"-XX:CompileCommand=exclude,Scenes::{name}" for name in ("rest", "rehearse", "text")),
    *(f"-XX:CompileCommand=dontinline,Scenes::{name}" for name in ("rest", "text")),
    *("-XX:CompileCommand=exclude,Scenes::main", "-XX:CompileCommand=exclude,*::lambda*"),
    "-XX:CompileCommand=exclude,*Lambda*::*",
)
BARE = ("-DBARE", "-O2", "-g0", "-fomit-frame-pointer", "-fno-asynchronous-unwind-tables")
SCENES = {"interpreted", "c1", "c2", "osr", "deoptimised", "wrapped", "handle"}


def scenes_of(target):
    threads = target.call("stack.dump")["threads"]
    kept = ("pc", "function", "line", "offset", "inlined", "language")
    return {
        thread["name"]: [[frame.get(name) for name in kept] for frame in thread["frames"]]
        for thread in threads
        if thread["name"] in SCENES and thread.get("syscall") == "futex"
    }


def test_the_kernels_core_has_the_stacks_of_the_live_jvm(jdk, wire, tmp_path):
    libraries = java.jni_library("scenes", "-O0"), java.jni_library("scenes", *BARE)
    argv = java.command(jdk, "Scenes", *libraries, options=OPTIONS)
    with java.Jvm(argv, cwd=tmp_path) as jvm:
        live = Debuggee(wire, wire.call("session.attach", pid=jvm.pid, suspend=False))
        alive = until(lambda: (found := scenes_of(live)).keys() == SCENES and found)
        live.call("session.detach")
        # The JVM has chosen its own filter.
        cores.allow_cores(jvm.pid, dump_filter=None)
        until(lambda: cores.all_asleep(jvm.pid, SCENES))
        jvm.process.send_signal(signal.SIGABRT)
        jvm.process.wait()
    core = cores.collect(tmp_path, jvm.pid)
    try:
        dead = cores.open_core(wire, core)
        assert dead.description["event"]["name"] == "SIGABRT"
        assert scenes_of(dead) == alive
        [runtime] = dead.call("runtime.list")["runtimes"]
        assert runtime["version"].startswith(str(jdk))
        [thread] = [each for each in dead.threads() if each["name"] == "c2"]
        assert thread["kind"] == "managed"
        assert dead.call("runtime.threadObject", thread=thread["thread"])["name"] == "c2"
        frames = dead.call("stack.trace", thread=thread["thread"])["frames"]
        assert any("Scenes.middle" in name for name in filter(None, names(frames)))
        [method] = dead.call("runtime.findMethods", name="Scenes.first")["methods"]
        assert dead.call("runtime.methodInfo", method=method["method"])["code"]
    finally:
        core.unlink()
