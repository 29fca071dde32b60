"""The flame graph: one HTML page that needs nothing else.

Names reach the page only as JSON, and its script only ever sets them as text. The page's policy
lets no other script run, and nothing load.
"""

import base64
import hashlib
import html
import json
from importlib.resources import files

from ncai.profiles._stacks import Label, paths, summary
from ncai.types import Profile

_PAGE = """\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<header>
<div><h1>{title}</h1><p id="summary">{summary}</p></div>
<div id="tools">
<output id="matched"></output>
<input id="search" type="search" placeholder="Search ( / )" aria-label="Search">
<button id="reset" disabled>Reset zoom</button>
</div>
</header>
<main><noscript>The graph needs JavaScript.</noscript><div id="graph"></div></main>
<footer>
<span id="details"></span>
<span id="legend">{legend}</span>
</footer>
<script id="data" type="application/json">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def flame_graph(profile: Profile, *, title: str | None = None, threads: bool = False) -> str:
    """An HTML page with zoom and search. With `threads`, each thread's name has its own tower."""
    labels, boxes = _layout(profile, threads)
    # Without a `<`, nothing in it can end the element that holds it.
    data = json.dumps({"labels": labels, "boxes": boxes}, separators=(",", ":"))
    style, script = (
        files("ncai.profiles").joinpath(name).read_text("utf-8")
        for name in ("graph.css", "graph.js")
    )
    kinds = {label.kind for label in labels}
    return _PAGE.format(
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        title=html.escape(title or f"Process {profile.pid}"),
        summary=html.escape(summary(profile)),
        legend="".join(
            f'<span class="{kind}">{kind}</span>'
            for kind in ("native", "managed", "kernel")
            if kind in kinds
        ),
        data=data.replace("<", "\\u003c"),
        style=style,
        script=script,
    )


def _layout(profile: Profile, threads: bool) -> tuple[list[Label], list[list[int]]]:
    """Each box is its label, depth, first sample and samples. It comes before those it holds."""
    root = Label("all", "other")
    numbers = {root: 0}
    boxes = [[0, 0, 0, 0]]
    previous: tuple[Label, ...] = (root,)
    open_boxes, position = boxes[:], 0
    for callees, count in sorted(paths(profile, threads).items()):
        path = (root, *callees)
        pairs = enumerate(zip(path, previous, strict=False))
        shared = next((n for n, (a, b) in pairs if a != b), min(len(path), len(previous)))
        del open_boxes[shared:]
        for depth, label in enumerate(path[shared:], shared):
            boxes.append([numbers.setdefault(label, len(numbers)), depth, position, 0])
            open_boxes.append(boxes[-1])
        for box in open_boxes:
            box[3] += count
        previous, position = path, position + count
    return list(numbers), boxes


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
