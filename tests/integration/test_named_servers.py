"""How a command or a script chooses its server: addresses, names, the environment and tokens."""

import codecs
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ncai
import ncai.trio
from ncai._destination import destination
from ncai_protocol.address import TcpAddress
from support.server import SERVE, environment
from support.sources import project
from support.subject import echoer, subject  # noqa: F401

# ruff: noqa: F811

RELEASED = Path(__file__).parents[1] / "released"
TOKEN = "sécret-" + "t" * 32
NO_PID = (1 << 22) + 1
TCP = ("--listen", "tcp://127.0.0.1:0")
SAVED_AS = [
    f"{TOKEN}\n".encode(),
    codecs.BOM_UTF8 + f"{TOKEN}\r\n".encode(),
    codecs.BOM_UTF16_LE + f"{TOKEN}\r\n".encode("utf-16-le"),
    codecs.BOM_UTF16_BE + f" {TOKEN} \r\n\r\n".encode("utf-16-be"),
]


@pytest.fixture(autouse=True)
def config(socket_dir, monkeypatch):
    """The config file's path. It does not exist yet."""
    for name in ("NCAI_CONFIG", "NCAI_SERVER", "NCAI_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(socket_dir))
    (socket_dir / "ncai").mkdir()
    return socket_dir / "ncai/config.toml"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return project(tmp_path_factory.mktemp("named"), built_in="/ci/job")


def run(*arguments, **env):
    command = [sys.executable, "-m", "ncai", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(**env))


def complaint(done, status):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    return done.stderr


def test_the_released_config_file_still_opens(server, socket_dir, program, monkeypatch):
    file = Path(shutil.copy(RELEASED / "config-1.toml", socket_dir))
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    (socket_dir / "web1.token").write_bytes(SAVED_AS[0])
    monkeypatch.setenv("NCAI_CONFIG", str(file))
    monkeypatch.setenv("HOME", "/home/me")
    with ncai.launch([program], address="local") as target:
        target.break_at((socket_dir / "headers/twice.h", 2))
        files = [frame.file for frame in target.run().thread.stack()]
        assert files[:2] == [f"{socket_dir}/headers/twice.h", "/home/me/app/main.c"]
    web = destination("web1.example")
    assert web.address == TcpAddress("web1.example", 7400, tls=True, ca=f"{socket_dir}/ca.pem")
    assert (web.token, web.mappings) == (TOKEN, [{"build": ".", "client": "C:\\src\\app"}])
    assert destination("pod").address.argv[:3] == ("kubectl", "exec", "-i")


def test_a_command_takes_a_names_address_token_and_mappings(start_server, config, program):
    server = start_server(*TCP, env={"NCAI_TOKEN": TOKEN})
    config.with_name("token").write_bytes(SAVED_AS[2])
    config.with_name("wrong").write_text("wrong")
    config.write_text(
        f'[servers.prod]\naddress = "{server.address}"\ntoken-file = "token"\n'
        'path-mappings = { "/ci/job" = "/mirror" }\n'
    )
    with ncai.launch([program], address="prod") as target:
        target.break_at("first")
        target.run()
        done = run("stack", target.pid, NCAI_SERVER="prod", NCAI_TOKEN="the name's comes first")
    assert (done.returncode, done.stderr) == (0, "")
    assert " first at /mirror/util.c:2\n" in done.stdout
    wrong = run("stack", NO_PID, "--server", "prod", "--token-file", config.with_name("wrong"))
    assert "token" in complaint(wrong, 3)


def test_the_option_overrides_the_variable_which_errors_name(socket_dir, echoer):
    absent = f"unix:{socket_dir}/absent"
    assert "NCAI_SERVER" in complaint(run("stack", echoer.pid, NCAI_SERVER=absent), 3)
    through = f"exec:{shlex.join(SERVE)} --stdio"
    done = run("stack", echoer.pid, "--server", through, NCAI_SERVER=absent)
    assert done.stdout.startswith(f"Process {echoer.pid}:"), done.stderr


def test_mistakes_have_their_own_exit_statuses(config):
    assert "PID" in complaint(run("stack"), 2)
    assert "absent" in complaint(
        run("stack", NO_PID, "--token-file", config.with_name("absent")), 2
    )
    assert f"{config}, which does not exist" in complaint(
        run("stack", NO_PID, "--server", "prod"), 2
    )
    assert "no answer" in complaint(run("stack", NO_PID, "--server", "exec:true"), 3)


def test_only_connect_follows_the_variable(server, socket_dir, config, program, monkeypatch):
    config.write_text(f'servers.here.address = "{server.address}"')
    monkeypatch.setenv("NCAI_SERVER", "here")
    # A script's paths and pids are those of its own machine, unless it names a server.
    with ncai.launch([program]), ncai.connect() as client:
        assert client.session.list().sessions == []
        with ncai.launch([program], address="here") as target:
            assert [each.pid for each in client.session.list().sessions] == [target.pid]


def test_a_script_gives_its_own_mappings(server, config, program, tmp_path, monkeypatch):
    config.write_text(
        f'[servers.here]\naddress = "{server.address}"\npath-mappings."/ci/job/sub" = "/unused"'
    )
    monkeypatch.chdir(tmp_path)
    with ncai.launch([program], address="here", path_mappings={"/ci/job": Path("app")}) as target:
        target.break_at("second")
        assert target.run().frame.file == f"{tmp_path}/app/sub/util.c"


async def test_trio_takes_names_and_mappings_too(server, config, program):
    config.write_text(f'[servers.here]\naddress = "{server.address}"\npath-mappings."/ci" = "/a"')
    async with ncai.trio.launch([program], address="here") as target:
        await target.break_at("/a/job/util.c:2")
        assert (await target.run()).frame.file == "/a/job/util.c"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "which names none"),
        ('servers.b.address = "unix:b"\nservers.c.address = "unix:c"', "which names b, c"),
        ("version = 2\nnew = true", "needs a newer ncai"),
        ('version = "1"', "expected version = 1"),
        ("[server.a]", "unknown key 'server' at the top; did you mean servers"),
        ('[servers]\na = "unix:a"', r"a table of its own, \[servers.NAME\]"),
        ("[[servers]]", "a table of its own"),
        ("[servers.a]", "has no address"),
        ('[servers.a.com]\naddress = "unix:a"', r'needs quotes: \[servers."a.com"\]'),
        ('[servers."a:1"]\naddress = "unix:a"', "may hold only letters"),
        ("[servers.a]\naddress = unix:a", "line 2"),
        ("[servers.a]\naddress = 7400", "servers.a.address must be a string"),
        ('[servers.a]\naddress = "host:7400"', r"\[servers.a\]: bad address 'host:7400'"),
        ('+token_file = "t"', "did you mean token-file"),
        ('+token-file = ""', "token-file is empty"),
        ('+token-file = "absent"', "cannot read the token file .*ncai/absent"),
        ('+token-file = "C:\\Users\\me"', "single quotes"),
        ('+token-file = "C:\\code"', "single quotes"),
        ('+path-mappings."/b" = "C:\\temp"', "single quotes"),
        ('+path-mappings = ["/b", "/c"]', "must be a table"),
        ('+path-mappings = { lib.d = "/c" }', "both in quotes"),
        ("# caf\udce9", "saved as UTF-8"),
    ],
)
def test_each_mistake_in_the_file_is_named(config, text, cause):
    text = text.replace("+", '[servers.a]\naddress = "unix:a"\n')
    config.write_text(text, errors="surrogateescape")
    with pytest.raises(ValueError, match=cause) as raised:
        ncai.connect("a")
    assert str(config.parent) in str(raised.value)


def test_a_broken_config_file_does_not_stop_an_address_working(server, config):
    config.write_text("[")
    with ncai.connect(server.address) as client:
        assert client.hello.client_id


def test_a_token_file_works_on_both_sides_however_it_was_saved(start_server, config, monkeypatch):
    file = config.with_name("token")
    for for_the_server in SAVED_AS[1:3]:
        file.write_bytes(for_the_server)
        address = start_server(*TCP, "--token-file", str(file)).address
        config.write_text(f'[servers.a]\naddress = "{address}"\ntoken-file = "token"')
        ncai.connect(address, TOKEN).close()
        for saved in SAVED_AS:
            file.write_bytes(saved)
            ncai.connect("a").close()
    monkeypatch.setenv("NCAI_TOKEN", SAVED_AS[1].decode())
    ncai.connect(address).close()
    file.write_text(f"{TOKEN}\n{TOKEN}\n")
    with pytest.raises(ValueError, match="one line") as raised:
        ncai.connect("a")
    assert TOKEN not in str(raised.value)
