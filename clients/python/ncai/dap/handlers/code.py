"""Modules, sources, disassembly and memory."""

import base64
import binascii

from ncai.dap import disassembly
from ncai.dap.editor import Json, present
from ncai.dap.request import Refusal, Request, handles
from ncai.dap.workspace import Workspace
from ncai.errors import InvalidAddress
from ncai_protocol.limits import MEMORY_BYTES

_MOST_INSTRUCTIONS = 100_000


@handles("modules", "ModulesRequest")
async def modules(workspace: Workspace, request: Request) -> Json:
    start, count = request.arguments.count("startModule"), request.arguments.count("moduleCount")
    listed = (await workspace.debuggee.call("module.list"))["modules"]
    page = listed[start : start + count if count else None]
    return {"modules": [describe_module(each) for each in page], "totalModules": len(listed)}


def describe_module(module: Json) -> Json:
    described = {"id": module["module"], "name": module["name"], "path": module["path"]}
    if segments := module["segments"]:
        start = min(each["address"] for each in segments)
        end = max(each["address"] + each["size"] for each in segments)
        described["addressRange"] = f"{start:#x}-{end:#x}"
    return described


@handles("source", title="Fetching a source file")
async def source(workspace: Workspace, request: Request) -> Json:
    arguments = request.arguments
    file = workspace.sources.file(
        arguments.part("source") if "source" in arguments.raw else arguments
    )
    data = workspace.sources.read(file, workspace.debuggee.settings.source_roots)
    if data is not None:
        return {"content": data.decode(errors="replace")}
    result = await workspace.debuggee.call("source.read", file=file)
    if result.get("matches") is False:
        workspace.editor.say(f"{file} has changed since it was compiled", "important")
    return {"content": result["data"].decode(errors="replace")}


@handles("disassemble", "DisassembleRequest", title="Disassembling")
async def disassemble(workspace: Workspace, request: Request) -> Json:
    arguments = request.arguments
    offset, count = (
        arguments.get("instructionOffset", int) or 0,
        arguments.count("instructionCount"),
    )
    if abs(offset) + count > _MOST_INSTRUCTIONS:
        raise Refusal(f"at most {_MOST_INSTRUCTIONS} instructions can be disassembled at once")
    address = arguments.address("memoryReference")
    found = await disassembly.around(workspace.debuggee, address, offset, count)
    files = {each["file"] for each in found if "file" in each}
    sources = {file: workspace.source(file) for file in files}
    return {"instructions": [_instruction(workspace, each, sources) for each in found]}


def _instruction(workspace: Workspace, instruction: Json, sources: dict[str, Json]) -> Json:
    text, line = instruction.get("text", "??"), instruction.get("line")
    if "targetFunction" in instruction:
        text += f" <{instruction['targetFunction']}>"
    return present(
        {
            "address": hex(instruction["address"]),
            "instruction": text,
            "instructionBytes": instruction.get("bytes", b"").hex(" ") or None,
            "symbol": instruction.get("function"),
            "location": sources.get(instruction.get("file", "")),
            "line": workspace.editor.its_line(line) if line else None,
            "presentationHint": None if "text" in instruction else "invalid",
        }
    )


@handles("readMemory", "ReadMemoryRequest")
async def read_memory(workspace: Workspace, request: Request) -> Json:
    debuggee, address = workspace.debuggee, request.arguments.address("memoryReference")
    count = size = min(request.arguments.count("count"), MEMORY_BYTES, (1 << 64) - address)
    data, unreadable = b"", None
    while size and not data:
        try:
            data = (await debuggee.call("memory.read", address=address, size=size))["data"]
        except InvalidAddress as error:
            size = min(error.data.get("readable", 0), size - 1)
    if size < count:
        regions = (await debuggee.call("memory.map"))["regions"]
        later = (each["address"] for each in regions if each["address"] > address + size)
        unreadable = min(next(later, address + count), address + count) - address - size
    encoded = base64.b64encode(data).decode()
    return {"address": hex(address), "data": encoded, "unreadableBytes": unreadable}


@handles("writeMemory", "WriteMemoryRequest", changes=True)
async def write_memory(workspace: Workspace, request: Request) -> None:
    debuggee, address = workspace.debuggee, request.arguments.address("memoryReference")
    try:
        data = base64.b64decode(request.arguments.need("data", str), validate=True)
    except (binascii.Error, ValueError):
        raise Refusal("`data` must be base64") from None
    if data:
        await debuggee.call("memory.write", address=address, data=data)
        debuggee.forget()
    request.reply({"bytesWritten": len(data)})
    workspace.editor.invalidate("variables")
