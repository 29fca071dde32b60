"""The flame graph in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from ncai.profiles import flame_graph
from ncai.types import Profile
from support.server import PATIENCE, environment

pytestmark = pytest.mark.heavy

HOSTILE = [
    "</script><script>document.title='broken'</script>",
    "<img src=x onerror=\"document.title='broken'\">",
    "<!--<script>",
    "operator<<(a&amp;b, \"c\", 'd') {data} ${e} \\",
]
UNPRINTABLE = "two\nlines\u2028\u202ebackwards"


def profile_of(stacks):
    names = list(dict.fromkeys(name for path in stacks for name in path))
    return Profile(
        {
            "pid": 7,
            "frequency": 99,
            "seconds": 1.0,
            "lost": 3,
            "truncated": 0,
            "kernel": True,
            "samples": sum(stacks.values()),
            "frames": [{"function": n, "moduleName": HOSTILE[1], "kind": "normal"} for n in names],
            "stacks": [
                {"threadName": "", "frames": [names.index(n) for n in path[::-1]], "samples": count}
                for path, count in stacks.items()
            ],
        }
    )


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is missing; run scripts/setup --all"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--disable-gpu"],
            env=environment(),
            timeout=PATIENCE * 1000,
        )
        expect.set_options(timeout=PATIENCE * 1000)
        yield browser.new_page(viewport={"width": 1232, "height": 600}, offline=True)
        browser.close()


def test_names_are_only_text_and_zoom_and_search_work(page, tmp_path):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    stacks = {("main", "parse", name): 10 for name in (*HOSTILE, UNPRINTABLE)}
    stacks |= {("main", "walk", "walk", "walk"): 25, ("main",): 25}
    path = tmp_path / "graph.html"
    path.write_text(flame_graph(profile_of(stacks), title=HOSTILE[0]), encoding="utf-8")
    page.goto(path.as_uri())
    boxes = page.locator("#graph div")

    def box(name):
        return boxes.get_by_text(name, exact=True).first

    def width(name):
        return box(name).bounding_box()["width"] / box("all").bounding_box()["width"]

    plain = ["all", "main", "parse", "walk", "walk", "walk", "two\\nlines\\u2028\\u202ebackwards"]
    assert sorted(boxes.all_text_contents()) == sorted(plain + HOSTILE)
    assert page.title() == page.locator("h1").text_content() == HOSTILE[0]
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    expect(page.locator("#summary")).to_contain_text("100 samples in 1.0 s at 99 Hz, 3 lost")
    assert [round(width(name), 2) for name in ("main", "parse", "walk")] == [1, 0.5, 0.25]

    box("parse").hover()
    expect(page.locator("#details")).to_have_text(f"50.0%, 50 samples: parse in {HOSTILE[1]}")
    box("parse").click()
    expect(boxes).to_have_count(8)
    assert [round(width(name), 2) for name in ("parse", HOSTILE[2])] == [1, 0.2]
    page.get_by_role("button", name="Reset zoom").click()
    expect(boxes).to_have_count(11)

    page.keyboard.press("/")
    page.keyboard.type("WALK")
    expect(page.locator("#matched")).to_have_text("25.0% of samples match")
    expect(page.locator(".match")).to_have_count(3)
    page.keyboard.press("Escape")
    expect(page.locator(".match")).to_have_count(0)

    for scheme, colour in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(23, 23, 26)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)
    assert (requests, complaints) == ([path.as_uri()], [])

    java = profile_of({("java.util.HashMap.resize",): 5, ("java.lang.Thread.run",): 95})
    for frame in java.raw["frames"]:
        del frame["moduleName"]
    path.write_text(flame_graph(java), encoding="utf-8")
    page.reload()
    expect(boxes).to_have_text(["all", "java.lang.Thread.run", "HashMap.resize"])

    path.write_text(flame_graph(profile_of({})), encoding="utf-8")
    page.reload()
    expect(page.locator("#details")).to_contain_text("There are no samples")
    assert complaints == []
