"""Drives programs/jits/tiny_jit.c, and compiles for it."""

import io
import struct
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from elftools.elf.elffile import ELFFile

from support.debuggee import Debuggee
from support.ledger import start_traceable
from support.programs import build, line_of

SOURCE = "jits/jitted.c"
BARE = ("-fno-pic", "-fno-stack-protector", "-fomit-frame-pointer")
_SECTION_FIELDS = ("name", "type", "flags", "address", "offset", "size", "link", "info")


def line(marker):
    return line_of(SOURCE, marker)


def program(*flags):
    return build("jits/tiny_jit.c", "-g", *flags)


def library(name, *flags):
    return build("jits/registrar.c", "-shared", "-fPIC", *flags, name=name)


class Object:
    """A relocatable file, which becomes an image once its sections have addresses."""

    def __init__(self, data):
        self.data = data
        self.elf = ELFFile(io.BytesIO(data))
        self.indices = {each.name: n for n, each in enumerate(self.elf.iter_sections())}
        self.code, self.variables = self.contents(".text"), self.contents(".data")

    def contents(self, section):
        header = self.elf.get_section(self.indices[section]).header
        return self.data[header.sh_offset :][: header.sh_size]

    def offset(self, section):
        return self.elf.get_section(self.indices[section])["sh_offset"]

    def edited(self, image, section, **fields):
        """With other values in the header of a section."""
        record = struct.Struct("<IIQQQQII" if self.elf.elfclass == 64 else "<8I")
        at = self.elf["e_shoff"] + self.indices[section] * self.elf["e_shentsize"]
        image = bytearray(image)
        old = dict(zip(_SECTION_FIELDS, record.unpack_from(image, at), strict=True))
        record.pack_into(image, at, *(old | fields).values())
        return bytes(image)

    def image(self, code, variables=0):
        return self.edited(
            self.edited(self.data, ".text", address=code), ".data", address=variables
        )


@cache
def compiled(*flags, compiler=None):
    path = build(SOURCE, "-c", "-g", *BARE, *flags, compiler=compiler)
    return Object(Path(path).read_bytes())


@dataclass
class Installed:
    code: int
    image: int
    entry: int

    @property
    def name(self):
        return f"jit-{self.code:x}"


class Jit:
    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self._free = range(0)

    @classmethod
    def start(cls, *flags):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = start_traceable([program(*flags)], **pipes)
        assert process.stdout.readline() == "ready\n"
        return cls(process)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def send(self, verb, a=0, b=0, text=""):
        self.process.stdin.write(f"{verb} {a:x} {b % (1 << 64):x} {text}\n")
        self.process.stdin.flush()

    def answer(self):
        said = self.process.stdout.readline()
        assert said, f"the JIT has died: {self.process.wait()}"
        return int(said, 16)

    def ask(self, verb, a=0, b=0, text=""):
        self.send(verb, a, b, text)
        return self.answer()

    def room(self, size):
        if len(self._free) < size:
            total = max(size, 1 << 20)
            self._free = range(start := self.ask("map", total), start + total)
        at, self._free = self._free.start, self._free[size + -size % 16 :]
        return at

    def put(self, data, at=None):
        at = at or self.room(len(data))
        self.ask("put", at, 0, data.hex())
        return at

    def register(self, image, at=None):
        return self.ask("register", self.put(image, at), len(image))

    def install(self, compiled, code=None, image=None, edit=lambda image: image):
        """`code` and `image` are addresses to use again."""
        code = self.put(compiled.code, code)
        data = edit(compiled.image(code, self.put(compiled.variables)))
        image = self.put(data, image)
        return Installed(code, image, self.ask("register", image, len(data)))

    def wait_in(self, code):
        """Leaves it in a callback from that code, until `go_on`."""
        self.ask("call", code, -1)

    def go_on(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()
        return self.answer()


def attach(wire, jit, **params):
    return Debuggee(wire, wire.call("session.attach", pid=jit.pid, suspend=False, **params))


def images(target):
    """The names of the modules that stand for images."""
    names = (each["name"] for each in target.call("module.list")["modules"])
    return [name for name in names if name.startswith("jit-")]


def warnings(target):
    target.threads()  # Those of the last request follow its reply.
    return [event["message"] for event in target.events("debugOutput")]


def places(frames, count=None):
    """The function and line of each frame from the callback on."""
    found = [(frame.get("function"), frame.get("line")) for frame in frames]
    return found[[name for name, _ in found].index("callback") :][1:][:count]


def through(name="scale"):
    """What `places` starts with, in a callback."""
    entered = line_of("jits/tiny_jit.c", "enters")
    return [("hand_on", line("hands on")), (name, line("calls")), ("run", entered)]
