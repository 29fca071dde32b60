"""One client's path mappings. A tracer knows only the paths of the build, which all clients share.

The schemas mark what is a source path with `x-source`: `path` for a whole one, and `ending` for
one that a client has given, which may be only the end of a path.
"""

import ntpath
import posixpath
import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgpack

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.framing import Buffer
from ncai_protocol.schema import Schema, contract

Parts = tuple[str, ...]
"""The names in a path. Those of an absolute POSIX path start with an empty one."""
Rewrite = Callable[[Any, "PathMappings"], None]

_WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\[^\\]")
_REMEMBERED = 1024


class _Mapping(NamedTuple):
    build: Parts
    client: Parts
    separator: str


class PathMappings:
    def __init__(self, given: Iterable[dict[str, str]]) -> None:
        self._by_build: dict[Parts, _Mapping] = {}
        for index, entry in enumerate(given):
            build, client = entry["build"], entry["client"]
            if not (client.startswith("/") or _WINDOWS.match(client)):
                raise _refusal(index, "client", f"the client's folder {client!r} is not absolute")
            separator = "\\" if _WINDOWS.match(client) and "\\" in client else "/"
            mapping = _Mapping(_posix_parts(build), _client_parts(client), separator)
            if self._by_build.setdefault(mapping.build, mapping) != mapping:
                raise _refusal(index, "build", f"the build folder {build!r} is mapped twice")
        self._longest_first = sorted(self._by_build.values(), key=lambda m: -len(m.client))
        self.to_client = lru_cache(_REMEMBERED)(self._to_client)

    def translate_params(self, method: str, params: dict[str, Any]) -> None:
        """Adds `paths`, which tells a tracer that the file is exactly one of these."""
        if "file" in params and _takes_a_file(method) and (paths := self._to_build(params["file"])):
            params["file"], params["paths"] = paths[0], paths

    def translate_result(self, method: str, payload: Buffer) -> Buffer:
        return self._rewritten(payload, _result_rewriter(method))

    def translate_event(self, payload: Buffer) -> Buffer:
        return self._rewritten(payload, _event_rewriter())

    def _rewritten(self, payload: Buffer, rewrite: Rewrite | None) -> Buffer:
        if rewrite is None:
            return payload
        value = msgpack.unpackb(payload)
        rewrite(value, self)
        return msgpack.packb(value)

    def _to_client(self, path: str) -> str:
        parts = _posix_parts(path)
        if (mapping := self._covering(parts)) is None:
            return path
        return mapping.separator.join(mapping.client + parts[len(mapping.build) :])

    def _to_build(self, path: str) -> list[str]:
        """Every path that this client would be shown as `path`; none if no mapping leads to it."""
        parts, found = _client_parts(path), []
        fold = str.casefold if _WINDOWS.match(path) else str
        for mapping in self._longest_first:
            head, rest = parts[: len(mapping.client)], parts[len(mapping.client) :]
            within = rest and [*map(fold, head)] == [*map(fold, mapping.client)]
            if within and self._covering(build := mapping.build + rest) is mapping:
                # The dot tells a whole relative path from the end of one, when it comes back.
                found.append("/".join(build if build[0] in ("", "..") else (".", *build)))
        # Another module may have been built in the client's own folder.
        if found and path.startswith("/") and self._covering(parts) is None:
            found.append("/".join(parts))
        return found

    def _covering(self, parts: Parts) -> _Mapping | None:
        for length in reversed(range(len(parts))):
            # Neither the root nor a parent is inside the folder `.`.
            if parts[length] in ("", ".."):
                break
            if mapping := self._by_build.get(parts[:length]):
                return mapping
        return None


def _posix_parts(path: str) -> Parts:
    names = [name for name in posixpath.normpath(path).split("/") if name not in ("", ".")]
    return ("", *names) if path.startswith("/") else tuple(names)


def _client_parts(path: str) -> Parts:
    if _WINDOWS.match(path):
        return tuple(ntpath.normpath(path).rstrip("\\").split("\\"))
    return _posix_parts(path)


def _refusal(index: int, field: str, problem: str) -> RpcError:
    return RpcError(Code.ILLEGAL_ARGUMENT, problem, path=["mappings", index, field])


@cache
def _takes_a_file(method: str) -> bool:
    return "x-source" in contract().methods[method].params["properties"]["file"]


@cache
def _result_rewriter(method: str) -> Rewrite | None:
    return _rewriter(contract().methods[method].result)


@cache
def _event_rewriter() -> Rewrite | None:
    return _rewriter(contract().types["Event"])


def _rewriter(schema: Schema) -> Rewrite | None:
    """A function that changes a value's source paths in place; None if it can have none."""
    schema = contract().resolve(schema)
    if "items" in schema:
        return _for_each(item) if (item := _rewriter(schema["items"])) else None
    fields = schema.get("properties", {})
    paths = {name: field["x-source"] for name, field in fields.items() if "x-source" in field}
    nested = {name: inner for name, field in fields.items() if (inner := _rewriter(field))}

    def rewrite(value: dict[str, Any], mappings: PathMappings) -> None:
        for name, kind in paths.items():
            if name in value and (kind == "path" or value[name].startswith(("/", "./", "../"))):
                value[name] = mappings.to_client(value[name])
        for name, inner in nested.items():
            if name in value:
                inner(value[name], mappings)

    return rewrite if paths or nested else None


def _for_each(rewrite: Rewrite) -> Rewrite:
    def rewrite_all(values: list[Any], mappings: PathMappings) -> None:
        for value in values:
            rewrite(value, mappings)

    return rewrite_all
