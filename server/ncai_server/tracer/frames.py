"""Places in the target, as clients see them."""

from typing import Any

from ncai_server.control.loader import Loader
from ncai_server.control.thread import Thread


def top_frame(loader: Loader, thread: Thread) -> dict[str, Any]:
    context = thread.task.context
    frame = {
        "pc": context.pc,
        "kind": "normal",
        "synthesized": False,
        "inlined": False,
        "managedDepth": -1,
        "stackAddress": context.sp,
    }
    if module := loader.module_at(context.pc):
        frame["module"], frame["moduleName"] = module.id, module.name
        if place := module.place(context.pc):
            frame["function"] = place.name
    return frame
