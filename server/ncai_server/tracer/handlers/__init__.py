"""A module per method group. Importing one registers its handlers."""

from ncai_server.tracer.handlers import (  # noqa: F401
    breakpoint,
    code,
    console,
    dumping,
    event,
    expression,
    forcing,
    managed,
    memory,
    module,
    probe,
    register,
    runtime,
    sample,
    session,
    signal,
    source,
    stack,
    step,
    symbol,
    thread,
    variable,
    watchpoint,
)
from ncai_server.tracer.request import HANDLERS

__all__ = ["HANDLERS"]
