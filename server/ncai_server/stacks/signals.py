"""Which signal a signal frame is for. The kernel does not record it there."""

from ncai_server.arch.frames import SignalFrame
from ncai_server.unwind.frames import BrokenStack, NativeFrame

_MASK_SIZE, _INT_SIZE = 8, 4


def signal_of(frame: NativeFrame) -> int | None:
    try:
        interrupted = frame.unwind()
    except BrokenStack:
        return None
    return (interrupted and frame.walk.thread.delivered(interrupted.sp)) or _from_evidence(frame)


def _from_evidence(frame: NativeFrame) -> int | None:
    """For a signal that came before the debugger did.

    Without SA_SIGINFO the frame's `siginfo_t` is whatever the stack held before, perhaps an older
    signal's. So it is believed only if it names the one handled signal that the delivery blocked.
    """
    during, handled = frame.walk.thread.signal_masks()
    inner = frame.callee
    while inner and not inner.spot.is_signal:
        inner = inner.callee
    if inner:
        during = _read(inner, _shape(inner).mask, _MASK_SIZE)
    blocked = during & handled & ~_read(frame, _shape(frame).mask, _MASK_SIZE)
    at = _shape(frame).number
    number = None if at is None else _read(frame, at, _INT_SIZE)
    return number if blocked.bit_count() == 1 and blocked.bit_length() == number else None


def _shape(frame: NativeFrame) -> SignalFrame:
    return frame.walk.abi.signal_frame(frame.walk.survey.view.read, frame.spot.pc)


def _read(frame: NativeFrame, offset: int, size: int) -> int:
    view = frame.walk.survey.view
    return int.from_bytes(view.read(frame.sp + offset, size), view.machine.arch.byte_order)
