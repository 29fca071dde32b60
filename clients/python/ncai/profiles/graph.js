"use strict";
const ROW = 20, LEAST_WIDTH = 0.5, LEAST_TEXT_WIDTH = 24, CHARACTER_WIDTH = 7;
const [graph, search, reset, matched, details] =
  ["graph", "search", "reset", "matched", "details"].map((id) => document.getElementById(id));
const data = JSON.parse(document.getElementById("data").textContent);
const labels = data.labels.map(([name, kind, module]) => ({ name, kind, module, matches: false }));
const boxes = data.boxes.map(([label, depth, start, samples]) =>
  ({ label: labels[label], depth, start, samples, end: start + samples }));
const [root] = boxes;
const shown = new WeakMap();
let zoomed = root;

const share = (samples) => `${((100 * samples) / (root.samples || 1)).toFixed(1)}%`;

// By the name, so that a function has one colour wherever it is.
function shade(name) {
  let hash = 0;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 997;
  return hash / 997;
}

// Cut at its end, a method's name would be all package.
function caption({ name, kind }, pixels) {
  const fits = name.length * CHARACTER_WIDTH <= pixels;
  return fits || kind !== "managed" ? name : name.replace(/^(?:[a-z]\w*\.)+(?=[A-Z])/, "");
}

function describe({ label, samples }) {
  const place = label.module ? ` in ${label.module}` : "";
  const count = `${samples.toLocaleString("en")} sample${samples === 1 ? "" : "s"}`;
  return `${share(samples)}, ${count}: ${label.name}${place}`;
}

function draw() {
  const elements = document.createDocumentFragment(), pixels = graph.clientWidth;
  let deepest = 0;
  for (const box of boxes) {
    if (box !== root && (box.end <= zoomed.start || box.start >= zoomed.end)) continue;
    const outer = box.depth < zoomed.depth;
    const width = outer || box === zoomed ? 1 : box.samples / zoomed.samples;
    if (width * pixels < LEAST_WIDTH) continue;
    const element = document.createElement("div");
    element.className = box.label.kind;
    element.classList.toggle("outer", outer);
    element.classList.toggle("match", box.label.matches);
    element.style.left = `${width === 1 ? 0 : (100 * (box.start - zoomed.start)) / zoomed.samples}%`;
    element.style.width = `${100 * width}%`;
    element.style.bottom = `${ROW * box.depth}px`;
    element.style.setProperty("--shade", shade(box.label.name));
    element.title = describe(box);
    if (width * pixels >= LEAST_TEXT_WIDTH) element.textContent = caption(box.label, width * pixels);
    shown.set(element, box);
    elements.append(element);
    deepest = Math.max(deepest, box.depth);
  }
  graph.style.height = `${ROW * (deepest + 1)}px`;
  graph.replaceChildren(elements);
  reset.disabled = zoomed === root;
  tell();
}

function tell(box) {
  details.textContent = box ? describe(box)
    : root.samples ? "Click a function to zoom in. Escape resets."
    : "There are no samples: no thread ran for long enough.";
}

function find() {
  const wanted = search.value.toLowerCase();
  for (const label of labels) {
    label.matches = wanted !== "" && label !== root.label && label.name.toLowerCase().includes(wanted);
  }
  // A sample counts once, however many of its frames match.
  let samples = 0, counted = 0;
  for (const box of boxes) {
    if (box.label.matches && box.start >= counted) [samples, counted] = [samples + box.samples, box.end];
  }
  matched.textContent = wanted ? `${share(samples)} of samples match` : "";
  draw();
}

function zoom(box) {
  zoomed = box;
  draw();
}

graph.addEventListener("click", ({ target }) => shown.has(target) && zoom(shown.get(target)));
graph.addEventListener("mouseover", ({ target }) => tell(shown.get(target)));
graph.addEventListener("mouseleave", () => tell());
reset.addEventListener("click", () => zoom(root));
search.addEventListener("input", find);
addEventListener("resize", draw);
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "Escape") {
    search.value = "";
    zoomed = root;
    find();
  }
});
find();
