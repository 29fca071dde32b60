"""Watches, hovers and the debug console."""

from ncai.dap import values
from ncai.dap.editor import Json, present
from ncai.dap.handlers.variables import assign, tell_of_assignment
from ncai.dap.request import Request, handles
from ncai.dap.workspace import Workspace
from ncai.errors import BadExpression

_INPUT = ">"
_END_OF_INPUT = "^D"
_KINDS = {"member": "field", "function": "function"}


@handles("evaluate", "EvaluateForHovers", "ClipboardContext", title="Evaluating")
async def evaluate(workspace: Workspace, request: Request) -> None:
    arguments, debuggee = request.arguments, workspace.debuggee
    text, typed = arguments.need("expression", str), arguments.get("context", str) == "repl"
    if typed and text.startswith(_INPUT):
        line = text.removeprefix(_INPUT).removeprefix(" ")
        if line == _END_OF_INPUT:
            await debuggee.call("console.write", close=True)
        else:
            await debuggee.call("console.write", data=f"{line}\n".encode())
        return request.reply({"result": "", "variablesReference": 0})
    frame = workspace.handles.frame(arguments.get("frameId", int))
    as_hex, assigned = arguments.part("format").flag("hex"), False
    try:
        result = await debuggee.call("expression.evaluate", expression=text, **frame.params)
    except BadExpression as error:
        # The server's parser knows an assignment's `=` from one in a string or a comparison.
        at = error.data.get("position", len(text))
        if not typed or not text.startswith("=", at) or text.startswith("==", at):
            raise
        result, assigned = await assign(workspace, frame, text[:at], text[at + 1 :]), True
    fields = values.describe(workspace.handles, frame, result, as_hex=as_hex)
    body: Json = {"result": fields.pop("value"), **fields}
    request.reply(body)
    if assigned:
        tell_of_assignment(workspace, result)
    return None


@handles("completions", "CompletionsRequest", completionTriggerCharacters=[".", ">", "$"])
async def completions(workspace: Workspace, request: Request) -> Json:
    arguments, editor = request.arguments, workspace.editor
    lines = arguments.need("text", str).split("\n")
    row = arguments.get("line", int)
    index = min(max(0 if row is None else row - editor.first_line, 0), len(lines) - 1)
    column = max(arguments.need("column", int) - editor.first_column, 0)
    typed = _utf16(lines[index])[: 2 * column].decode("utf-16-le", "ignore")
    text = "\n".join([*lines[:index], typed])
    if text.startswith(_INPUT):
        return {"targets": []}
    frame = workspace.handles.frame(arguments.get("frameId", int))
    result = await workspace.debuggee.call("expression.complete", text=text, **frame.params)
    # An editor replaces this much before the cursor.
    length = len(_utf16(text[result["start"] :])) // 2
    targets = [
        present(
            {
                "label": each["name"],
                "type": _KINDS.get(each["kind"], "variable"),
                "detail": each.get("type"),
                "sortText": f"{rank:04}",
                "length": length,
            }
        )
        for rank, each in enumerate(result["completions"])
    ]
    return {"targets": targets}


def _utf16(text: str) -> bytes:
    """DAP counts columns in its units."""
    return text.encode("utf-16-le", "surrogatepass")
