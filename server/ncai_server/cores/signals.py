"""The signal that a core was dumped for."""

import signal
import struct
from typing import Any

from ncai_server.cores.file import CoreFile
from ncai_server.cores.notes import ThreadNotes
from ncai_server.linux import signals

_SI_TIMER, _SI_SIGIO = -2, -5


def describe(file: CoreFile, thread: ThreadNotes) -> dict[str, Any] | None:
    """As a `signal` event's fields. None for a process that was only stopped for the dump."""
    if thread.signal not in signals.NUMBERS:
        return None
    usual = file.cpu.usual_signals.get(thread.signal, thread.signal)
    if usual == signal.SIGSTOP:
        return None
    name = signals.name(usual) if usual else f"SIG{thread.signal}"
    fields: dict[str, Any] = {"signal": thread.signal, "name": name}
    info, union = thread.signal_info, 12 + -12 % file.cpu.arch.word_size
    if len(info) < union + 8 or struct.unpack_from(f"{file.order}i", info)[0] != thread.signal:
        return fields
    [code] = struct.unpack_from(f"{file.order}i", info, file.cpu.signal_code_offset)
    fields["code"] = code
    if usual in signals.FAULTS and 0 < code < signals.SI_KERNEL:
        [fields["faultAddress"]] = struct.unpack_from(file.order + file.word, info, union)
    elif code <= 0 and code not in (_SI_TIMER, _SI_SIGIO):
        [fields["sender"]] = struct.unpack_from(f"{file.order}i", info, union)
    return fields
