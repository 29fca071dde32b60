"""Opening files inside a root, by the kernel and by hand."""

import errno
import os
import random
from pathlib import Path

import pytest

from ncai_server.linux import roots
from ncai_server.linux.roots import Root


def refuse(*_):
    raise OSError(errno.ENOSYS, "no openat2")


@pytest.fixture(params=["openat2", "by hand"])
def read(request, tmp_path, monkeypatch):
    if request.param == "by hand":
        monkeypatch.setattr(roots, "_resolve", refuse)
    (tmp_path / "root").mkdir()
    return lambda path, root=tmp_path / "root": outcome(Root(bytes(root)), os.fsencode(path))


def outcome(root, path):
    try:
        with open(root.open(path)) as file:
            return file.read()
    except OSError as error:
        return errno.errorcode[error.errno]


def test_no_link_and_no_parent_leads_outside(read, tmp_path):
    root, outside = tmp_path / "root", tmp_path / "file"
    outside.write_text("outside")
    (root / "file").write_text("inside")
    (root / "absolute").symlink_to(outside)
    (root / "relative").symlink_to("../file")
    (root / "top").symlink_to("/")
    assert read("/absolute") == "ENOENT"
    assert {read(path) for path in ("relative", "/../file", "/top/../top/file")} == {"inside"}


def test_only_regular_files_are_opened(read, tmp_path):
    os.mkfifo(tmp_path / "root/fifo")
    (tmp_path / "root/loop").symlink_to("loop")
    assert [read(path) for path in ("/fifo", "/", "/loop", "/a\0b")] == [
        *("EINVAL", "EINVAL", "ELOOP", "ENOENT")
    ]
    assert read("/dev/zero", Path("/")) == "EINVAL"


def test_the_servers_own_secrets_are_not_reached_through_proc(read):
    assert read("/proc/self/environ", Path("/")) in ("EINVAL", "ELOOP")
    assert read(f"/proc/{os.getpid()}/root{__file__}", Path("/")) == "ELOOP"
    assert read(__file__, Path("/")).startswith('"""Opening')


def test_the_walk_agrees_with_the_kernel_in_a_maze_and_leaks_nothing(tmp_path, monkeypatch):
    chance = random.Random(5)

    def any_path():
        names = chance.choices(["d", "d", "e", "l", "m", "..", ".", ""], k=chance.randrange(4))
        return chance.choice(["", "/"]) + "/".join([*names, chance.choice(["f", "f", "d", "l"])])

    for folder in ("", "d", "e", "d/d", "d/e", "e/d"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "f").write_text(f"in /{folder}")
        for link in "lm":
            (tmp_path / folder / link).symlink_to(any_path())
    root, paths = Root(bytes(tmp_path)), [any_path().encode() for _ in range(2000)]
    paths += [b"/f/", b"/f/.", b"/f/.."]
    by_kernel = [outcome(root, path) for path in paths]
    monkeypatch.setattr(roots, "_resolve", refuse)
    assert [outcome(root, path) for path in paths] == by_kernel
    assert {"in /", "in /d/e", "ENOENT", "ENOTDIR", "EINVAL"} <= set(by_kernel)
    still_open = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert not [path for path in still_open if path.startswith(str(tmp_path))]
