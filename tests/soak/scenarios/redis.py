"""redis-server counts every request, so one that is lost or run twice shows in its answer."""

from soak.load import debug_under_load, free_port, serving


def run(rig):
    port, log = free_port(), rig.folder / "redis.log"
    log.touch()
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    argv += ["--dir", rig.folder, "--logfile", log]
    with serving(argv, lambda: "Ready to accept" in log.read_text()) as redis:
        yield from debug_under_load(rig, redis.pid, "processCommand", port, exchange)


def exchange(stream, number):
    stream.write(b"INCR counter\r\n")
    stream.flush()
    return stream.readline() == b":%d\r\n" % number
