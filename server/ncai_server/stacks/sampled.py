"""The stack of a sample, which ends where its copy does."""

from contextlib import suppress

from ncai_server.stacks.stack import Stack
from ncai_server.unwind.frames import MOST_FRAMES, BrokenStack, NativeFrame
from ncai_server.unwind.samples import Sample, SampleSurvey
from ncai_server.unwind.spots import Survey


class SampledStack(Stack):
    __slots__ = ("outgrew_copy",)

    def __init__(self, survey: Survey, sample: Sample) -> None:
        super().__init__(SampleSurvey(survey, sample), sample)
        self.outgrew_copy = False
        """Whether a longer copy would have given more frames."""
        _put_back_popped(self._natives[0], sample)
        natives = self.unwind(MOST_FRAMES)
        end = sample.span.stop
        # What lies beyond the copy can only have been read from the stack as it is now.
        kept = next((n for n, frame in enumerate(natives) if n and _is_outside(frame, sample)), 0)
        beyond = natives[kept] if kept else None
        if beyond:
            del natives[kept:]
        if beyond and natives[-1].spot.is_signal:
            self.truncated = "the signal's handler runs on another stack than the code that it hit"
        elif beyond or (self.truncated and _reach(natives[-1]) > end):
            self.outgrew_copy = True
            self.truncated = f"it goes on beyond the {end - sample.sp:,} bytes that were copied"


def _put_back_popped(top: NativeFrame, sample: Sample) -> None:
    if top.spot.rule:
        with suppress(BrokenStack):
            for dwarf, offset in top.rule.saved.items():
                if dwarf != top.walk.abi.pc:
                    sample.put_back(dwarf, top.cfa + offset)


def _is_outside(frame: NativeFrame, sample: Sample) -> bool:
    """A native frame is named by its pc, but a runtime's by what the frame holds."""
    return (
        frame.sp < sample.span.start
        or (_reach(frame) if frame.shape else frame.sp) > sample.span.stop
    )


def _reach(frame: NativeFrame) -> int:
    try:
        return frame.cfa
    except BrokenStack:
        return frame.sp
