"""The manual's example."""

import json
import zlib


def pack(order, level=6):
    text = json.dumps(order)
    return zlib.compress(text.encode(), level)


for number in range(3):
    pack({"id": number, "items": ["tea", 2.5]})
