"""What the VS Code extension tells users to write is what `ncai dap` reads."""

import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

from ncai.dap.settings import NAMES

ROOT = Path(__file__).parents[3]
MANIFEST = json.loads((ROOT / "clients/vscode/package.json").read_text())
[DEBUGGER] = MANIFEST["contributes"]["debuggers"]
SCHEMAS = DEBUGGER["configurationAttributes"]


def check(configuration):
    assert configuration["type"] == "ncai"
    own = {k: v for k, v in configuration.items() if k not in ("type", "request", "name")}
    jsonschema.validate(own, SCHEMAS[configuration["request"]] | {"additionalProperties": False})


@pytest.mark.parametrize("request_name", ["launch", "attach"])
def test_the_schema_has_the_adapter_s_settings_and_no_others(request_name):
    assert set(SCHEMAS[request_name]["properties"]) == set(NAMES[request_name])


def test_every_example_fits_the_schema(documented):
    examples = [snippet["body"] for snippet in DEBUGGER["configurationSnippets"]]
    examples += DEBUGGER["initialConfigurations"] + json.loads(documented("json"))["configurations"]
    for example in examples:
        check(example)


def test_the_extension_has_the_project_s_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert MANIFEST["version"] == version
    assert f"ncai-{version}.vsix" in (ROOT / "docs/editors.md").read_text()
