"""The pytest plugin. Every run of pytest imports it, so the client loads only when a test asks."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ncai._destination import Destination
    from ncai.testing import Debugger
    from ncai.testing.trio import Debugger as TrioDebugger

# An older pytest loads this too, for suites that have never heard of ncai, and must not break.
_SUPPORTED = int(pytest.__version__.partition(".")[0]) >= 8
if _SUPPORTED or TYPE_CHECKING:
    _BLOCKING = pytest.StashKey["Debugger"]()
    _TRIO = pytest.StashKey["TrioDebugger"]()
    _wrapper = pytest.hookimpl(wrapper=True)
else:

    def _wrapper(hook: object) -> None:
        """Leaves the hook out."""


_PACKAGE = os.path.dirname(__file__) + os.sep

_SERVER_HELP = "the address or name of the ncai server to use; by default each test has its own"
_TIMEOUT_HELP = "the seconds that a wait on a target may take (default: 30; 0 is no limit)"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ncai", "debugging processes with ncai")
    group.addoption("--ncai-server", metavar="ADDRESS|NAME", help=_SERVER_HELP)
    group.addoption("--ncai-timeout", metavar="SECONDS", help=_TIMEOUT_HELP)
    parser.addini("ncai_server", _SERVER_HELP)
    parser.addini("ncai_timeout", _TIMEOUT_HELP, default="30")


@pytest.fixture
def debugger(request: pytest.FixtureRequest) -> Iterator[Debugger]:
    """Launches and attaches to processes with ncai, and cleans up after the test."""
    from ncai._blocking.testing.entry import opened

    with ExitStack() as stack:
        with _in_one_line():
            debugger = stack.enter_context(opened(*_settings(request.config)))
        request.node.stash[_BLOCKING] = debugger
        yield debugger
        debugger._catch_up()
        if (crash := _unnoticed(debugger)) is not None:
            debugger._take_notes()
            raise crash


@pytest.fixture
async def trio_debugger(request: pytest.FixtureRequest) -> AsyncIterator[TrioDebugger]:
    """The same as `debugger`, for the async tests of pytest-trio."""
    from ncai._trio.testing.entry import opened

    async with AsyncExitStack() as stack:
        with _in_one_line():
            debugger = await stack.enter_async_context(opened(*_settings(request.config)))
        request.node.stash[_TRIO] = debugger
        try:
            yield debugger
        finally:
            # Pytest hears of a failure only after trio has ended, and the processes with it.
            with debugger._connection.shielded():
                await debugger._catch_up()
                await debugger._take_notes()


@_wrapper
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A crash fails the test even if it never waited on the process again."""
    __tracebackhide__ = True
    try:
        yield
    except BaseExceptionGroup as group:
        if "trio_debugger" not in getattr(item, "fixturenames", ()) or not (own := _own(group)):
            raise
        # Pytest-trio's nurseries would bury one line of ours in a page of groups.
        raise own from own.__cause__
    if (blocking := item.stash.get(_BLOCKING, None)) is not None:
        blocking._catch_up()
    for debugger in (blocking, item.stash.get(_TRIO, None)):
        if debugger is not None and (crash := _unnoticed(debugger)) is not None:
            raise crash


@_wrapper
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    blocking, in_trio = item.stash.get(_BLOCKING, None), item.stash.get(_TRIO, None)
    debuggers = [each for each in (blocking, in_trio) if each is not None]
    if debuggers and call.excinfo is not None and not item.config.getoption("fulltrace"):
        _hide_our_frames(call.excinfo)
    report = yield
    if debuggers and call.excinfo is not None and report.failed:
        if blocking is not None and call.when != "teardown":
            with blocking._connection.without_callbacks():
                blocking._catch_up()
                blocking._take_notes()
        for debugger in debuggers:
            _attach_notes(report, debugger, call.excinfo.value)
    if call.when == "teardown":
        # Items last for the whole run, and a debugger holds its processes' output.
        if blocking is not None:
            del item.stash[_BLOCKING]
        if in_trio is not None:
            del item.stash[_TRIO]
    return report


def _settings(config: pytest.Config) -> tuple[Destination, float | None]:
    from ncai._destination import destination

    if not _SUPPORTED:
        raise ValueError(f"its fixtures need pytest 8 or later, and this is {pytest.__version__}")
    given = config.getoption("ncai_timeout") or config.getini("ncai_timeout")
    try:
        seconds = float(given)
    except ValueError:
        seconds = -1
    if not 0 <= seconds < float("inf"):
        raise ValueError(f"ncai_timeout must be a number of seconds, or 0 for none, not {given!r}")
    server = config.getoption("ncai_server") or config.getini("ncai_server") or None
    return destination(server), seconds or None


@contextmanager
def _in_one_line() -> Iterator[None]:
    from ncai.errors import Error, Unauthenticated

    try:
        yield
    except (Error, ValueError) as error:
        hint = "; the token comes from NCAI_TOKEN, or from a named server's token file"
        message = f"ncai: {error}{hint * isinstance(error, Unauthenticated)}"
        raise pytest.fail.Exception(message, pytrace=False) from None


def _own(error: BaseException) -> BaseException | None:
    """The only exception in nested groups, if it is the client's or a `pytest.fail`."""
    from ncai.errors import Error

    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error if isinstance(error, Error | pytest.fail.Exception) else None


def _unnoticed(debugger: Debugger | TrioDebugger) -> BaseException | None:
    from ncai.errors import Error

    try:
        debugger._raise_unnoticed()
    except Error as error:
        lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
        lines.append("No wait of the test's was there to raise it.")
        return pytest.fail.Exception("\n".join(lines), pytrace=False)
    return None


def _hide_our_frames(failure: pytest.ExceptionInfo[BaseException]) -> None:
    """The client's own errors explain themselves, so the traceback can end in the test."""
    from ncai.errors import Error

    if not isinstance(failure.value, Error):
        return
    last = failure.tb
    entry = last.tb_next
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            last = entry
        entry = entry.tb_next
    last.tb_next = None
    failure.traceback = type(failure.traceback)(failure.tb)


def _attach_notes(
    report: pytest.TestReport, debugger: Debugger | TrioDebugger, error: BaseException
) -> None:
    for postmortem in debugger._postmortems():
        text = postmortem.at_timeout if isinstance(error, TimeoutError) else None
        if text := text or postmortem.at_failure:
            title = f"ncai: {postmortem.title}"
            # As part of the failure it reaches JUnit files too, which captured output does not.
            if (add := getattr(report.longrepr, "addsection", None)) is not None:
                add(title, text)
            else:
                report.sections.append((title, text))
