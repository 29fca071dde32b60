"""The runtime's data-access library, libmscordaccore.

It is native code from the target's file system, so it runs in a process that can do nothing but
compute and ask the tracer for the target's memory.
"""

from ncai_server.runtimes.coreclr.dac.answers import (
    EPILOGUE,
    NO_MAPPING,
    PROLOGUE,
    Code,
    IlRange,
    ManagedModule,
    ManagedThread,
    ManagedType,
    Method,
    NativeVersion,
    Tier,
)
from ncai_server.runtimes.coreclr.dac.queries import Dac

__all__ = [
    "EPILOGUE",
    "NO_MAPPING",
    "PROLOGUE",
    "Code",
    "Dac",
    "IlRange",
    "ManagedModule",
    "ManagedThread",
    "ManagedType",
    "Method",
    "NativeVersion",
    "Tier",
]
