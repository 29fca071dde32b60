"""The runtime's hand-written functions whose frames are not what their unwind data says.

The library is stripped, so they are told by their instructions.
"""

import re

from ncai_server.arch.x86_64.frames import FRAMES
from ncai_server.arch.x86_64.inference import GENERAL
from ncai_server.unwind.frames import NativeFrame
from ncai_server.unwind.rules import Rule

_WORD = 8
_LONGEST = 192

# Around the return address of the frame that is made up under the handler of faults.
_FAULT_WRAPPER, _WRAPPER_CALL = re.compile(rb"\x55\xe8.{4}\x5d\xc3", re.DOTALL), 6
_RED_ZONE = 128

HIJACK_ENTRY = bytes.fromhex("50 55 53 4157 4156 4155 4154")
"""A hijacked return leads here: it pushes a place for the real address, then what callees save."""
_HIJACK = re.compile(re.escape(HIJACK_ENTRY) + rb".{0,96}?\x5b\x5d\xc3", re.DOTALL)

# From the load of `rbp` out of a CONTEXT to the `iretq`, `jmp rax` or throw that ends the switch.
_SWITCH = re.compile(
    rb"(?:(?P<rdi>\x48\x8b\xaf)|\x49\x8b\xaa)\xa0\0\0\0(?P<rest>.{0,160}?)"
    rb"(?:(?P<iret>\x9d\x74\x02\x48\xcf)|\x49\x8b\xa2\x98\0\0\0\xff\xe0|\x50\x48\x89\xf7(?=\xe9))",
    re.DOTALL,
)
_CONTEXT = {
    FRAMES.pc: 0xF8,
    **{GENERAL[name]: 0x90 + _WORD * index for index, name in enumerate(("rbx", "rsp", "rbp"))},
    **{GENERAL[f"r{number}"]: 0x78 + _WORD * number for number in range(12, 16)},
}
_INTERRUPT_FRAME = {FRAMES.pc: 0, FRAMES.sp: 3 * _WORD}


def poses_as_callee(frame: NativeFrame) -> bool:
    """Whether its "return address" is really that of an instruction which has faulted."""
    spot, read = frame.spot, frame.walk.survey.view.read
    if spot.rule is None or spot.rule.offset <= _RED_ZONE:
        return False
    return bool(_FAULT_WRAPPER.match(read(spot.pc - _WRAPPER_CALL, _WORD)))


def in_hijack(frame: NativeFrame) -> Rule | None:
    """Its unwind data is that of a function which has been called, and so is a word out."""
    own, found = frame.spot.rule, _around(frame, _HIJACK)
    if not (own and own.base == FRAMES.sp and found and found.start() <= _LONGEST < found.end()):
        return None
    entry = frame.walk.survey.spot(frame.spot.pc - _LONGEST + found.start(), False).rule
    return entry and Rule(FRAMES.sp, own.offset - entry.offset, {FRAMES.pc: -_WORD})


def in_switch(frame: NativeFrame) -> Rule | None:
    """To a handler, or to the code that takes over a loop. Its own callers are gone by then."""
    found = None if frame.spot.in_call else _around(frame, _SWITCH)
    if found is None or not found.start("rest") <= _LONGEST <= found.end():
        return None
    # As after a signal, the next frame is at an instruction that has yet to run.
    if found["iret"] and found.start("iret") <= _LONGEST < found.end():
        flags = _WORD * (found.start("iret") == _LONGEST)
        return Rule(FRAMES.sp, flags, _INTERRUPT_FRAME, signal=True)
    if found.end() > _LONGEST:
        return Rule(GENERAL["rdi" if found["rdi"] else "r10"], 0, _CONTEXT, signal=True)
    return Rule(*FRAMES.just_called) if found[0].endswith(b"\xf7") else None


def _around(frame: NativeFrame, code: re.Pattern[bytes]) -> re.Match[bytes] | None:
    """The last match that starts no later than the pc, which is at `_LONGEST` in the text."""
    text = frame.walk.survey.view.read(frame.spot.pc - _LONGEST, 2 * _LONGEST)
    return next((m for m in reversed(list(code.finditer(text))) if m.start() <= _LONGEST), None)
