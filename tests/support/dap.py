"""An editor for `ncai dap`. Every message that it receives is held to the DAP specification."""

import json
import queue
import subprocess
import sys
import tempfile
import threading
from functools import cache
from importlib.metadata import distribution
from itertools import count

from jsonschema import Draft4Validator

from support.programs import SOURCES, build, line_of
from support.server import PATIENCE, environment

DAP = (sys.executable, "-m", "ncai", "dap")

# debugpy ships the specification's JSON schema.
_SCHEMA = "debugpy/_vendored/pydevd/_pydevd_bundle/_debug_adapter/debugProtocol.json"
NEWER = {"Capabilities": {"supportsDataBreakpointBytes": {"type": "boolean"}}}
"""What the specification has gained since that copy."""

TRAITS = {
    "adapterID": "ncai",
    "supportsProgressReporting": True,
    "supportsInvalidatedEvent": True,
    "supportsMemoryEvent": True,
    "supportsStartDebuggingRequest": True,
}


EDITED = SOURCES / "edited.c"


def edited():
    return build("edited", "-g")


def line(marker):
    return line_of("edited.c", marker)


def _close(schema):
    """The specification allows unknown fields, so a misspelt optional one would pass."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
        for each in schema["properties"].values():
            _close(each)


@cache
def _definitions():
    definitions = json.loads(distribution("debugpy").locate_file(_SCHEMA).read_text())[
        "definitions"
    ]
    for name, schema in definitions.items():
        schema.get("properties", {}).update(NEWER.get(name, {}))
        if "allOf" in schema:
            _close(schema["allOf"][-1].get("properties", {}).get("body", {}))
        elif name != "ProtocolMessage":
            _close(schema)
    return definitions


@cache
def _validator(name):
    return Draft4Validator({"$ref": f"#/definitions/{name}", "definitions": _definitions()})


def check(message):
    kind = message["type"]
    name = message["event" if kind == "event" else "command"]
    failed = kind == "response" and not message["success"]
    _validator(
        "ErrorResponse" if failed else f"{name[0].upper()}{name[1:]}{kind.title()}"
    ).validate(message)


class Editor:
    def __init__(self, *arguments, first_seq=1, env=None, cwd=None):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*DAP, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment(**(env or {})),
            cwd=cwd,
        )
        self.received = []
        """Every message so far, in order."""
        self._unclaimed = []
        self._numbers = count(first_seq)
        self._inbox = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def write(self, message):
        body = json.dumps({"seq": (seq := next(self._numbers)), **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()
        return seq

    def send(self, command, /, **arguments):
        return self.write({"type": "request", "command": command, "arguments": arguments})

    def response(self, seq):
        return self.take(lambda message: message.get("request_seq") == seq)

    def call(self, command, /, **arguments):
        response = self.response(self.send(command, **arguments))
        assert response["success"], response["message"]
        return response.get("body")

    def refusal(self, command, /, **arguments):
        """The one line with which the request fails."""
        response = self.response(self.send(command, **arguments))
        assert not response["success"], response
        assert "\n" not in response["message"]
        assert "a fault in" not in response["message"]
        return response["message"]

    def event(self, name, /, **fields):
        """The body of the oldest such event that has not been taken."""
        return self.take(
            lambda message: (
                message.get("event") == name and fields.items() <= message.get("body", {}).items()
            )
        ).get("body")

    def take(self, wanted):
        for message in self._unclaimed:
            if wanted(message):
                self._unclaimed.remove(message)
                return message
        while not wanted(message := self._next()):
            self._unclaimed.append(message)
        return message

    def events(self, name):
        return [each.get("body") for each in self.received if each.get("event") == name]

    def output(self, category="stdout"):
        return "".join(e["output"] for e in self.events("output") if e["category"] == category)

    def await_output(self, text, category="stdout"):
        while text not in self.output(category):
            self.event("output", category=category)

    def initialize(self, **traits):
        self.capabilities = self.call("initialize", **TRAITS | traits)
        return self

    def start(self, request, /, **settings):
        """Launches or attaches. The editor may then send its breakpoints."""
        self.call(request, **settings)
        self.event("initialized")
        self.pid = self.event("process")["systemProcessId"]
        return self

    def break_at(self, file, *points):
        """Each is a line, or a whole `SourceBreakpoint`."""
        points = [each if isinstance(each, dict) else {"line": each} for each in points]
        source = {"path": str(file)}
        return self.call("setBreakpoints", source=source, breakpoints=points)["breakpoints"]

    def break_in(self, *names):
        points = [each if isinstance(each, dict) else {"name": each} for each in names]
        return self.call("setFunctionBreakpoints", breakpoints=points)["breakpoints"]

    def go(self, command="continue", **arguments):
        """Runs to the next stop."""
        if command != "configurationDone" and "threadId" not in arguments:
            arguments["threadId"] = self.thread
        self.call(command, **arguments)
        return self.stopped()

    def finish(self):
        """Runs to the end, and returns the exit code."""
        self.call("continue", threadId=self.thread)
        return self.ended()

    def ended(self):
        self.event("terminated")
        assert not [each for each in self._unclaimed if each.get("event") == "stopped"]
        return self.event("exited")["exitCode"]

    def type(self, text):
        """Into the debug console."""
        return self.call("evaluate", expression=text, context="repl")

    def stopped(self):
        stop = self.event("stopped")
        self.thread = stop["threadId"]
        return stop

    def stack(self, thread=None, **arguments):
        return self.call("stackTrace", threadId=thread or self.thread, **arguments)["stackFrames"]

    @property
    def top(self):
        return self.stack(levels=1)[0]

    def scope(self, name="Locals", frame=None):
        scopes = self.call("scopes", frameId=(frame or self.top)["id"])["scopes"]
        return next(each for each in scopes if each["name"] == name)

    def children(self, parent, **arguments):
        reference = parent["variablesReference"]
        rows = self.call("variables", variablesReference=reference, **arguments)["variables"]
        by_name = {row["name"]: row for row in rows}
        assert len(by_name) == len(rows)
        return by_name

    def value(self, expression, **arguments):
        arguments.setdefault("frameId", self.top["id"])
        return self.call("evaluate", expression=expression, **arguments)["result"]

    def close(self):
        """Hangs up, and returns the adapter's exit status."""
        if self._log.closed:
            return self.process.returncode
        with self.process, self._log:
            try:
                self.process.stdin.close()
                status = self.process.wait(PATIENCE)
            finally:
                self.process.kill()
                self._reader.join()
            self._log.seek(0)
            self.log = self._log.read().decode()
        assert "Traceback" not in self.log, self.log
        while not self._inbox.empty() and (message := self._inbox.get()) is not None:
            self._record(message)
        answered = [each["request_seq"] for each in self.received if each["type"] == "response"]
        assert len(answered) == len(set(answered))
        return status

    def _next(self):
        try:
            message = self._inbox.get(timeout=PATIENCE)
        except queue.Empty:
            raise AssertionError(f"the adapter fell silent after {self.received[-5:]}") from None
        assert message is not None, f"the adapter ended after {self.received[-5:]}"
        return self._record(message)

    def _record(self, message):
        check(message)
        self.received.append(message)
        assert message["seq"] == len(self.received)
        return message

    def _read(self):
        stream = self.process.stdout
        try:
            while header := stream.readline():
                size = int(header.removeprefix(b"Content-Length: "))
                assert stream.readline() == b"\r\n"
                self._inbox.put(json.loads(stream.read(size)))
        finally:
            self._inbox.put(None)
