"""The packed TypeScript client against a real server. The claims are in `scenarios/`."""

import hashlib
import json
import re
import shlex
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest
import trustme

from ncai_protocol.address import ExecAddress, TcpAddress, UnixAddress, parse_address
from support import cores, typescript
from support.programs import build
from support.server import PATIENCE, SERVE, Server, environment

# The first test to run installs and compiles, and the others wait for it.
pytestmark = pytest.mark.timeout(600)

TOKEN = "the-token"

SCENARIOS = [
    (file, name)
    for file in ("calls", "connections")
    for name in re.findall(
        r"^export async function (\w+)", (typescript.SCENARIOS / f"{file}.mts").read_text(), re.M
    )
]


@pytest.fixture(scope="module")
def rig():
    with tempfile.TemporaryDirectory(prefix="ncai-") as folder:

        def saved(blob, name):
            blob.write_to_path(path := f"{folder}/{name}.pem")
            return path

        authority = trustme.CA()
        ours, theirs = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.example")
        shown = ssl.PEM_cert_to_DER_cert(ours.cert_chain_pems[0].bytes().decode())
        files = {
            "fingerprint": hashlib.sha256(shown).hexdigest(),
            "ca": saved(authority.cert_pem, "ca"),
            "otherCa": saved(trustme.CA().cert_pem, "other"),
            "cert": saved(theirs.cert_chain_pems[0], "cert"),
            "key": saved(theirs.private_key_pem, "key"),
        }
        arguments = ["--tls-cert", saved(ours.private_key_and_cert_chain_pem, "server")]
        arguments += ["--tls-client-ca", files["ca"]]
        for address in (f"unix:{folder}/socket", "tcp://127.0.0.1:0", "tls://127.0.0.1:0"):
            arguments += ["--listen", address]
        with Server(arguments, Path(folder, "log"), {"NCAI_TOKEN": TOKEN}) as server:
            yield {address.partition(":")[0]: address for address in server.addresses} | {
                "exec": f"exec:{shlex.join(SERVE)} --stdio",
                "token": TOKEN,
                "tlsFiles": files,
                "core": str(cores.by_kernel(cores.install(Path(folder, "crash")), "fault")),
                "subject": build("subject", "-g"),
                "values": build("values", "-g", "-no-pie"),
            }


def node(*arguments, **variables):
    done = subprocess.run(
        ["node", *arguments],
        cwd=typescript.project(),
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=4 * PATIENCE,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


@pytest.mark.parametrize(("file", "scenario"), SCENARIOS)
def test_scenario(rig, socket_dir, file, scenario):
    setting = json.dumps(rig | {"folder": str(socket_dir)})
    assert node("run.mjs", file, scenario, RIG=setting) == "passed\n"


ADDRESSES = [
    *("unix:/run/a b:c", "unix:relative", "unix:///run/s", "unix:", "unix", "", "host:1"),
    *("tcp://localhost:0", "tcp://h:1/", "tcp://h", "tcp://:1", "tcp://h:65536", "tcp://h:1?ca=x"),
    *("tls://[::1]:65535", "tls://h:1?", "tls://h:1?ca=a%20b%&cert=c=d&key=+", "tls://h:1?ca="),
    *(
        "tls://h:1?ca=a&ca=b",
        "tls://h:1?fingerprnt=0",
        "tls://h:1?key=k",
        "tls://h:1?fingerprint=0",
    ),
    f"tls://h:1?fingerprint={':'.join(['AB'] * 32)}",
    *("exec: ", "exec:'a", 'exec:"a', "exec:a\\", "exec:ssh box 'ncai serve --stdio'"),
    r"""exec:a'b c'"d \"e\" \f \\"\ g '' "" #h $i é😀""",
    "exec:\ta\r\nb\\\nc ",
]


def as_python_reads(text):
    try:
        address = parse_address(text)
    except ValueError:
        return "TypeError"
    match address:
        case UnixAddress(path):
            return {"scheme": "unix", "path": path}
        case ExecAddress(argv):
            return {"scheme": "exec", "argv": list(argv)}
        case TcpAddress(host, port, tls=False):
            return {"scheme": "tcp", "host": host, "port": port}
    given = {name: getattr(address, name) for name in ("fingerprint", "ca", "cert", "key")}
    options = {name: value for name, value in given.items() if value}
    return {"scheme": "tls", "host": address.host, "port": address.port, "options": options}


def test_an_address_means_the_same_as_in_python():
    code = """
        const { parseAddress } = require("./node_modules/ncai/dist/address.js");
        console.log(JSON.stringify(JSON.parse(process.argv[1]).map((text) => {
            try { return { ...parseAddress(text), text: undefined }; }
            catch (error) { return error.message.startsWith("bad address") && error.name; }
        })));
    """
    read = json.loads(node("-e", code, json.dumps(ADDRESSES)))
    assert dict(zip(ADDRESSES, read, strict=True)) == {a: as_python_reads(a) for a in ADDRESSES}
