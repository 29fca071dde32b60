"""Other processes' CPU clocks, which are far finer than the ticks in /proc."""

import time

_SCHEDULER = 2


def cpu_seconds(pid: int) -> float:
    """Raises ProcessLookupError once it has been reaped."""
    try:
        # The id that clock_getcpuclockid would give.
        return time.clock_gettime(~pid << 3 | _SCHEDULER)
    except OSError:
        raise ProcessLookupError(f"no process {pid}") from None
