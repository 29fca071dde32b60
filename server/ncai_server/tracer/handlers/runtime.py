from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes import Inspection
from ncai_server.runtimes.interface import Mapping, MethodName, UnreadableError
from ncai_server.tracer.frames import describe_scopes
from ncai_server.tracer.managed import answers
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.request import Query, reads


@reads("runtime.list")
def list_runtimes(request: Query) -> Result:
    runtimes = []
    for look in _all(request):
        fields = {"name": look.runtime.name, "module": look.runtime.module.id}
        try:
            runtimes.append(fields | {"version": look.version()})
        except UnreadableError as error:
            runtimes.append(fields | {"version": "", "problem": error.message})
    return {"runtimes": runtimes}


@reads("runtime.findMethods")
def find_methods(request: Query) -> Result:
    name = request.params["name"]
    found = answers(inspections(request), lambda look: look.find_methods(name))
    return {"methods": [_describe_name(method) for methods in found for method in methods]}


@reads("runtime.methodInfo")
def method_info(request: Query) -> Result:
    look, name = _method(request)
    look.require_compiler()
    versions = look.versions(name.method)
    code = [
        {
            "address": version.address,
            "size": version.size,
            "compilation": version.compilation,
            "tier": version.tier,
            "current": version.current,
        }
        | ({} if version.entry_offset is None else {"entryOffset": version.entry_offset})
        for version in versions
    ]
    return _describe_name(name) | {"compiled": any(v.current for v in versions), "code": code}


@reads("runtime.resolve")
def resolve(request: Query) -> Result:
    address, looks = request.params["address"], inspections(request)
    for mapping in answers(looks, lambda look: look.resolve(address)):
        return _describe(mapping) | {"method": mapping.scopes[-1].method, "exact": mapping.exact}
    answers(looks, _compiles)
    stub = next(iter(answers(looks, lambda look: look.stub_name(address))), None)
    where = f"in the runtime's own code, {stub}, and " if stub else ""
    raise RpcError(Code.INVALID_ADDRESS, f"{address:#x} is {where}in no compiled method")


@reads("runtime.locate")
def locate(request: Query) -> Result:
    look, name = _method(request)
    look.require_compiler()
    return {"addresses": look.locate(name.method, request.params["offset"])}


@reads("runtime.codeMap")
def code_map(request: Query) -> Result:
    look, name = _method(request)
    look.require_compiler()
    entries = [
        _describe(each)
        | {"address": each.address}
        | _present(scopeOffset=each.scope_offset, objectOffset=each.object_offset)
        for each in look.code_map(name.method)
    ]
    return {"entries": entries}


@reads("runtime.instrumentationMap")
def instrumentation_map(request: Query) -> Result:
    look, name = _method(request)
    return {"entries": [each._asdict() for each in look.instrumentation_map(name.method)]}


def inspections(request: Query) -> list[Inspection]:
    if found := _all(request):
        return found
    raise RpcError(Code.NOT_AVAILABLE, "the process has no managed runtime that the server knows")


def _all(request: Query) -> list[Inspection]:
    request.subject.program.loader.current()
    return request.subject.program.runtimes.inspect()


def _method(request: Query) -> tuple[Inspection, MethodName]:
    number = request.params["method"]

    def named(look: Inspection) -> tuple[Inspection, MethodName] | None:
        return (look, name) if (name := look.method_name(number)) else None

    for found in answers(inspections(request), named):
        return found
    raise RpcError(Code.INVALID_METHOD, f"there is no method {number}; see runtime.findMethods")


def _compiles(look: Inspection) -> bool:
    look.require_compiler()
    return True


def _describe_name(name: MethodName) -> dict[str, Any]:
    return _present(**name._asdict())


def _describe(mapping: Mapping) -> dict[str, Any]:
    return {
        "compilation": mapping.compilation,
        "scopes": describe_scopes(mapping.scopes),
        "methodHandleCall": mapping.method_handle_call,
        "returnsObject": mapping.returns_object,
    }


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
