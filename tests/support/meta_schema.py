"""The OpenRPC meta-schema, fetched once from the npm registry into `.cache/`."""

import json
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from jsonschema import Draft7Validator
from referencing import Registry
from referencing.jsonschema import DRAFT7

_CACHE = Path(__file__).resolve().parents[2] / ".cache" / "meta-schemas"


def openrpc_validator() -> Draft7Validator:
    """It fetches no `$ref`: the one schema that the meta-schema names is registered here."""
    openrpc = _exported("@open-rpc/meta-schema@1.14.9", "openrpcDocument")
    json_schema = _exported("@json-schema-tools/meta-schema@1.8.0", "jsonSchema")
    resource = DRAFT7.create_resource(json_schema)
    uri = json_schema["$id"]
    registry = Registry().with_resources([(uri, resource), (uri.rstrip("/"), resource)])
    return Draft7Validator(openrpc, registry=registry)


def _exported(package: str, name: str) -> Any:
    """These packages hold their schema as one JSON literal in `index.js`."""
    cached = _CACHE / f"{package.lstrip('@').replace('/', '-')}.json"
    if not cached.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as directory:
            subprocess.run(["npm", "pack", "--silent", package], cwd=directory, check=True)
            with tarfile.open(next(Path(directory).glob("*.tgz"))) as archive:
                source = archive.extractfile("package/index.js").read().decode()
            start = source.index("{", source.index(f"exports.{name} = {{"))
            schema, _ = json.JSONDecoder().raw_decode(source, start)
            fresh = Path(directory, "schema.json")
            fresh.write_text(json.dumps(schema))
            fresh.replace(cached)
    return json.loads(cached.read_text())
