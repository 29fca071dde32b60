"""Where the user has said that debug files may be."""

import json
import os
from typing import NamedTuple

SYSTEM_FOLDER = b"/usr/lib/debug"


class Sources(NamedTuple):
    folders: tuple[bytes, ...] = ()
    """On the server's file system."""
    servers: tuple[str, ...] = ()
    """debuginfod URLs."""

    def encode(self) -> str:
        return json.dumps([[os.fsdecode(folder) for folder in self.folders], self.servers])

    @classmethod
    def decode(cls, text: str) -> "Sources":
        folders, servers = json.loads(text)
        return cls(tuple(map(os.fsencode, folders)), tuple(servers))
