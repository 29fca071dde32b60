"""A real server, and raw clients of it."""

import contextlib
import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import pytest
from hypothesis import settings

pytest.register_assert_rewrite(
    "support.conformance",
    "support.ledger",
    "support.random_clients",
    "support.server",
    "support.subject",
    "support.wire",
)

from support.cpu import CPU  # noqa: E402
from support.server import Server  # noqa: E402
from support.wire import Wire, dial  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")

# A shell's `&` and nohup leave these ignored, in us and in all that we start.
for _number, _usual in (
    (signal.SIGINT, signal.default_int_handler),
    (signal.SIGQUIT, signal.SIG_DFL),
    (signal.SIGHUP, signal.SIG_DFL),
):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, _usual)

HEAVY_FILES = ("test_install", "test_soak", "test_stack_oracles", "test_variables_against_gdb")
HEAVY_FOLDERS = ("java", "dotnet", "cpython", "jits")


def _can_run(item: pytest.Item) -> bool:
    if item.get_closest_marker("spoils_guest") and "NCAI_TEST_GUEST" not in os.environ:
        return False
    return all(CPU.name in mark.args for mark in item.iter_markers("only_on"))


def _turn(item: pytest.Item) -> int:
    """The guest takes longest, so it starts first. What spoils it comes last."""
    if item.path.stem == "test_arm64":
        return -1
    return bool(item.get_closest_marker("spoils_guest"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    config.hook.pytest_deselected(items=[item for item in items if not _can_run(item)])
    items[:] = sorted(filter(_can_run, items), key=_turn)
    # Whatever has Rust in its name needs rustc.
    for item in items:
        in_rig = item.path.stem in HEAVY_FILES or item.path.parent.name in HEAVY_FOLDERS
        if in_rig or re.search(r"(\b|_)rustc?(\b|_)", item.name):
            item.add_marker("heavy")


@pytest.fixture
def socket_dir() -> Iterator[Path]:
    """Pytest's own directories can be too long for a socket's path."""
    with tempfile.TemporaryDirectory(prefix="ncai-") as directory:
        yield Path(directory)


@pytest.fixture
def start_server(socket_dir: Path) -> Iterator[Callable[..., Server]]:
    """Starts `ncai serve ARGUMENTS`. The test fails if it logs a traceback or will not stop."""
    numbers = count()
    with contextlib.ExitStack() as servers:

        def start(*arguments: str, **options: Any) -> Server:
            log = socket_dir / f"server-{next(numbers)}.log"
            return servers.enter_context(Server(arguments, log, **options))

        yield start


@pytest.fixture
def server(start_server: Callable[..., Server], socket_dir: Path) -> Server:
    return start_server("--listen", f"unix:{socket_dir}/socket")


@pytest.fixture
def connect(server: Server) -> Iterator[Callable[..., Wire]]:
    """Makes another client of `server`, in any framing. It has sent nothing yet."""
    with contextlib.ExitStack() as wires:
        yield lambda framing="msgpack": wires.enter_context(Wire(dial(server.address), framing))


@pytest.fixture
def wire(connect: Callable[..., Wire]) -> Wire:
    return connect()
