"""Logs that a target or a client cannot forge lines in, nor command a terminal through."""

import logging
import sys
from types import TracebackType

from ncai_server.text import printable


class _Formatter(logging.Formatter):
    """A record is one line. Only a traceback follows it, and that is indented."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(printable, super().format(record).split("\n")))


def to_standard_error(layout: str, level: int = logging.WARNING) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(layout))
    logging.basicConfig(level=level, handlers=[handler])
    sys.excepthook = _log_fatal


def _log_fatal(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    logging.critical("a fault ends this process", exc_info=(kind, error, trace))
