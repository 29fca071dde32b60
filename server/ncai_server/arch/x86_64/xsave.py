"""x87, SSE, AVX and AVX-512 registers, in the standard XSAVE format that ptrace uses."""

from functools import cache

from ncai_server.arch.machine import Extended
from ncai_server.arch.registers import Register

_X87, _SSE, _AVX, _OPMASK, _ZMM_HIGH, _ZMM_16 = (1 << bit for bit in (0, 1, 2, 5, 6, 7))
_LEGACY_SIZE = 512
_ENABLED = slice(464, 472)
_IN_USE = slice(512, 520)
_AVX_OFFSET = 576

# Intel leaves room for MPX ahead of AVX-512; AMD does not. An area too small for Intel's layout
# has AMD's.
_INTEL_OPMASK, _AMD_OPMASK = 1088, 832
_AVX512_SIZE = 64 + 512 + 1024

_Part = tuple[int, int, int]
"""A component's bit, an offset and a size."""


@cache
def _layout(size: int, enabled: int) -> dict[str, list[_Part]]:
    parts: dict[str, list[_Part]] = {
        "fcw": [(_X87, 0, 2)],
        "fsw": [(_X87, 2, 2)],
        "ftw": [(_X87, 4, 1)],
        "fop": [(_X87, 6, 2)],
        "fip": [(_X87, 8, 8)],
        "fdp": [(_X87, 16, 8)],
        "mxcsr": [(_SSE, 24, 4)],
    }
    opmask = _INTEL_OPMASK if size >= _INTEL_OPMASK + _AVX512_SIZE else _AMD_OPMASK
    for n in range(8):
        parts[f"st{n}"] = [(_X87, 32 + 16 * n, 10)]
        parts[f"k{n}"] = [(_OPMASK, opmask + 8 * n, 8)]
    for n in range(16):
        parts[f"xmm{n}"] = [(_SSE, 160 + 16 * n, 16)]
        parts[f"ymm{n}"] = [*parts[f"xmm{n}"], (_AVX, _AVX_OFFSET + 16 * n, 16)]
        parts[f"zmm{n}"] = [*parts[f"ymm{n}"], (_ZMM_HIGH, opmask + 64 + 32 * n, 32)]
        for prefix, width in (("xmm", 16), ("ymm", 32), ("zmm", 64)):
            parts[f"{prefix}{n + 16}"] = [(_ZMM_16, opmask + 64 + 512 + 64 * n, width)]
    return {name: own for name, own in parts.items() if all(bit & enabled for bit, _, _ in own)}


class XSave(Extended):
    def __init__(self, raw: bytes) -> None:
        self._area = bytearray(raw)
        self._legacy = len(raw) == _LEGACY_SIZE
        enabled = _X87 | _SSE if self._legacy else int.from_bytes(raw[_ENABLED], "little")
        self._parts = _layout(len(raw), enabled)

    def pack(self) -> bytes:
        return bytes(self._area)

    def holds(self, register: Register) -> bool:
        return register.name in self._parts

    def get(self, name: str) -> bytes:
        # The kernel fills a component that is not in use with its initial values.
        return b"".join(self._area[at : at + size] for _, at, size in self._parts[name])

    def set(self, name: str, value: bytes) -> None:
        for component, at, size in self._parts[name]:
            self._area[at : at + size], value = value[:size], value[size:]
            if not self._legacy:
                # The kernel ignores a component that is not marked as in use.
                in_use = int.from_bytes(self._area[_IN_USE], "little") | component
                self._area[_IN_USE] = in_use.to_bytes(8, "little")
