"""Single-file .NET programs. `dotnet publish` would download the runtime to make one."""

import hashlib
import json
import struct

from support import dotnet

RELEASE = 10
_FORMAT, _ALIGNMENT = (6, 0), 64
_KINDS = {".dll": 1, ".deps.json": 3, ".runtimeconfig.json": 4}
# The host has these where its program's name goes, and just after the place of the manifest.
_NAME_MARK = hashlib.sha256(b"foobar").hexdigest().encode()
_MANIFEST_MARK = bytes.fromhex("8b1202b96a612038727b930214d7a032")


def self_contained(name, folder):
    """The path of a program that holds `name`.dll, the runtime and the framework."""
    version = dotnet.RELEASES[RELEASE]
    assemblies = [dotnet.assembly(name), *dotnet.framework(RELEASE).glob("*.dll")]
    listed = {"app/1": {"runtime": {each.name: {} for each in assemblies}}}
    libraries = {"app/1": {"type": "project", "serviceable": False, "sha512": ""}}
    needs = {"runtimeTarget": {"name": "net"}, "targets": {"net": listed}, "libraries": libraries}
    included = [{"name": "Microsoft.NETCore.App", "version": version}]
    files = {
        f"{name}.deps.json": json.dumps(needs).encode(),
        f"{name}.runtimeconfig.json": json.dumps(
            {"runtimeOptions": {"includedFrameworks": included}}
        ).encode(),
        **{each.name: each.read_bytes() for each in assemblies},
    }

    [host] = dotnet.home(RELEASE).glob(f"packs/*/{version}/runtimes/*/native/singlefilehost")
    title = f"{name}.dll".encode().ljust(len(_NAME_MARK), b"\0")
    program, entries = bytearray(host.read_bytes().replace(_NAME_MARK, title)), []
    for file, data in files.items():
        program += bytes(-len(program) % _ALIGNMENT)
        [kind] = [kind for ending, kind in _KINDS.items() if file.endswith(ending)]
        entries.append(struct.pack("<QQQB", len(program), len(data), 0, kind) + _text(file))
        program += data
    struct.pack_into("<Q", program, program.index(_MANIFEST_MARK) - 8, len(program))
    program += struct.pack("<III", *_FORMAT, len(entries)) + _text("bundle")
    program += entries[0][:16] + entries[1][:16] + bytes(8) + b"".join(entries)

    path = folder / name
    path.write_bytes(program)
    path.chmod(0o755)
    return path


def _text(text):
    return bytes([len(text)]) + text.encode()
