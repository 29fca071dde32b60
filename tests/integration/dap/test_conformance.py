"""The adapter against what others have written: the specification, and a client."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import ValidationError

from ncai.dap.settings import NAMES
from support import node
from support.dap import EDITED, NEWER, check, edited, line
from support.server import environment

STOCK = Path(__file__).with_name("stock")


def test_microsofts_test_client_debugs_a_program():
    adapter = Path(sys.executable).with_name("ncai")
    command = ["node", node.project(STOCK) / "drive.js", adapter, edited(), EDITED]
    done = subprocess.run(
        [*command, str(line("inspect"))], capture_output=True, text=True, env=environment()
    )
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def test_what_the_schema_lacks_is_in_the_current_specification():
    types = node.project(STOCK) / "node_modules/@vscode/debugprotocol/lib/debugProtocol.d.ts"
    for name, fields in NEWER.items():
        body = re.search(rf"interface {name} {{(.*?)^\s*}}$", types.read_text(), re.S | re.M)[1]
        assert all(f"{field}?: {schema['type']};" in body for field, schema in fields.items())


@pytest.mark.parametrize("fault", [{"reason": None}, {"threadId": "1"}, {"threadID": 1}])
def test_the_check_of_every_message_can_fail(fault):
    event = {"seq": 1, "type": "event", "event": "stopped", "body": {"reason": "step"}}
    check(event)
    with pytest.raises(ValidationError):
        check(event | {"body": event["body"] | fault})


def test_the_manual_has_every_setting():
    manual = (node.ROOT / "docs/dap.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (launch|attach|both) \|", manual, re.M)
    for request, names in NAMES.items():
        assert {name for name, kind in rows if kind in (request, "both")} == set(names)
