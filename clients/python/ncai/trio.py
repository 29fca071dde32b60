"""The trio client of the ncai debug server, with the names of the blocking one in `ncai`.

async with ncai.trio.launch(["./server", "--once"]) as target:
    await target.break_at("parse_request")
    stop = await target.run()
    print(stop.frame.function, await stop.thread.registers())
"""

from ncai._trio.exports import *  # noqa: F403
from ncai._trio.exports import __all__ as __all__
