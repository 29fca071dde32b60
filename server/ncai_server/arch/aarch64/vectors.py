"""NEON and SVE registers, the thread pointer, and the masks of pointer authentication."""

import struct

from ncai_server.arch.machine import Extended
from ncai_server.arch.register_sets import join_sets, split_sets
from ncai_server.arch.registers import Register

_NEON, _TLS, _SVE, _PAUTH = 2, 0x401, 0x405, 0x406
NOTES = (_NEON, _TLS, _SVE, _PAUTH)
"""In the order in which to write them: older kernels clear the rest of a Z for a write of its V."""

_V = 16
_STATUS = slice(32 * _V, 32 * _V + 8)
_FIXED = {
    **{f"v{n}": (_NEON, _V * n, _V) for n in range(32)},
    "fpsr": (_NEON, _STATUS.start, 4),
    "fpcr": (_NEON, _STATUS.start + 4, 4),
    "tpidr": (_TLS, 0, 8),
    "pauth_dmask": (_PAUTH, 0, 8),
    "pauth_cmask": (_PAUTH, 8, 8),
}
# `user_sve_header`: size, its limit, the vector length, its limit, and flags.
_HEADER = struct.Struct("<IIHHH2x")
_IS_WIDE = 1
_LONGEST_VECTOR = 256
_NEON_SIZE = _STATUS.stop + 8


class Vectors(Extended):
    """Until a thread uses SVE, and again after each system call, the kernel keeps only NEON's part.

    Both forms are held here, and kept in step.
    """

    def __init__(self, raw: bytes) -> None:
        self._sets = {note: bytearray(data) for note, data in split_sets(raw).items()}
        sve = self._sets.get(_SVE, b"")
        _, _, length, _, flags = _HEADER.unpack_from(sve.ljust(_HEADER.size, b"\0"))
        self._length: int = length if length <= _LONGEST_VECTOR and not length % _V else 0
        self._is_wide = bool(flags & _IS_WIDE and self._length)
        if len(self._sets.get(_NEON, b"")) < _STATUS.stop or (
            self._is_wide and len(sve) < self._place("ffr").stop
        ):
            self._length, self._is_wide = 0, False

    def pack(self) -> bytes:
        return join_sets({note: bytes(data) for note, data in self._sets.items()})

    def holds(self, register: Register) -> bool:
        if register.name in _FIXED:
            note, at, size = _FIXED[register.name]
            return len(self._sets.get(note, b"")) >= at + size
        return register.group == "sve" and bool(self._length)

    def get(self, name: str) -> bytes:
        if name in _FIXED:
            note, at, size = _FIXED[name]
            return bytes(self._sets[note][at : at + size])
        if name == "vg":
            return (self._length // 8).to_bytes(8, "little")
        return bytes((self._sets[_SVE] if self._is_wide else self._widened())[self._place(name)])

    def set(self, name: str, value: bytes) -> None:
        if value == self.get(name):
            return
        if name == "vg" or name.startswith("pauth"):
            raise ValueError(f"{name} is the kernel's to set")
        if name in _FIXED:
            note, at, size = _FIXED[name]
            self._sets[note][at : at + size] = value
        else:
            if not self._is_wide:
                self._sets[_SVE], self._is_wide = self._widened(), True
            self._sets[_SVE][self._place(name)] = value
            if name.startswith("z"):
                at = _V * int(name[1:])
                self._sets[_NEON][at : at + _V] = value[:_V]
        if self._is_wide:
            self._copy_neon(self._sets[_SVE])
        elif len(self._sets.get(_SVE, b"")) > _HEADER.size:
            self._sets[_SVE][_HEADER.size :] = self._sets[_NEON].ljust(_NEON_SIZE, b"\0")

    def _place(self, name: str) -> slice:
        length = self._length
        if name.startswith("z"):
            at = _HEADER.size + length * int(name[1:])
            return slice(at, at + length)
        at = _HEADER.size + 32 * length + length // 8 * (16 if name == "ffr" else int(name[1:]))
        return slice(at, at + length // 8)

    @property
    def _status_at(self) -> int:
        end: int = self._place("ffr").stop
        return end + -end % _V

    def _widened(self) -> bytearray:
        _, most, length, longest, flags = _HEADER.unpack_from(self._sets[_SVE])
        wide = bytearray(self._status_at + _V)
        _HEADER.pack_into(wide, 0, len(wide), most, length, longest, flags | _IS_WIDE)
        self._copy_neon(wide)
        return wide

    def _copy_neon(self, wide: bytearray) -> None:
        neon = self._sets[_NEON]
        for n in range(32):
            at = _HEADER.size + self._length * n
            wide[at : at + _V] = neon[_V * n : _V * (n + 1)]
        wide[self._status_at : self._status_at + 8] = neon[_STATUS]
