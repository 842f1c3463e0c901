"use strict";
// Text from the model reaches the page through `textContent` alone.

const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("model").textContent);
const canvas = byId("canvas"), scene = byId("scene"), details = byId("details");
const WIDTH = 180, HEIGHT = 54, ROW = 84;
const view = { x: 0, y: 0, scale: 1 };
let current = -1, boxElements = [], edgeElements = [], matches = [], cursor = -1;

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const amount = (value) => (typeof value === "number" ? value.toLocaleString("en") : value ?? "?");
const shortened = (text, most) => (text.length > most ? text.slice(0, most - 1) + "\u2026" : text);
const everyBox = model.graphs.flatMap((graph, g) => graph.boxes.map((box, b) => ({ box, g, b })));

// A box's cost is its multiply-accumulates, or its parameters where those counts are not known.
const measure = everyBox.some(({ box }) => typeof box.macs === "number" && box.macs) ? "macs" : "parameters";
const cost = (box) => (typeof box[measure] === "number" ? box[measure] : 0);
const mostCost = everyBox.reduce((most, { box }) => Math.max(most, cost(box)), 1);

// Drawing

function edgePath(graph, edge) {
  const points = [graph.boxes[edge.from].at, ...edge.via, graph.boxes[edge.to].at];
  let path = `M${points[0][0]},${points[0][1] * ROW + HEIGHT}`;
  for (let i = 1; i < points.length; i++) {
    const [fromX, fromRow] = points[i - 1], [x, row] = points[i], bend = (ROW - HEIGHT) / 2;
    path += `C${fromX},${fromRow * ROW + HEIGHT + bend} ${x},${row * ROW - bend} ${x},${row * ROW}`;
    if (i < points.length - 1) path += `v${HEIGHT}`;
  }
  return path;
}

function drawBox(box, number) {
  const severities = box.faults.map((fault) => model.faults[fault].severity);
  const mark = ["error", "warning"].find((severity) => severities.includes(severity)) ?? "";
  const group = add(scene, "g", {
    class: `box ${box.role} ${mark}`,
    transform: `translate(${box.at[0] - WIDTH / 2},${box.at[1] * ROW})`,
    "data-box": number,
  });
  const size = { width: WIDTH, height: HEIGHT, rx: box.role === "operator" ? 6 : HEIGHT / 2 };
  add(group, "rect", { class: "ring", x: -6, y: -6, width: WIDTH + 12, height: HEIGHT + 12, rx: size.rx + 6 });
  add(group, "rect", { class: "frame", ...size });
  if (cost(box)) add(group, "rect", { class: "heat", ...size, opacity: 0.08 + 0.72 * cost(box) / mostCost });
  const title = box.role === "operator" ? box.op : box.outputs[0].name;
  const top = box.caption ? 17 : 24;
  add(group, "text", { class: "op", x: WIDTH / 2, y: top }, shortened(title, 20));
  if (box.caption) add(group, "text", { class: "caption", x: WIDTH / 2, y: top + 15 }, shortened(box.caption, 32));
  add(group, "text", { x: WIDTH / 2, y: box.caption ? top + 29 : top + 15 }, shortened(box.outputs[0]?.type ?? "", 28));
  return group;
}

function showGraph(number) {
  if (number === current) return;
  const graph = model.graphs[(current = number)];
  byId("graphs").value = number;
  scene.replaceChildren();
  edgeElements = graph.edges.map((edge) => add(scene, "path", { class: "edge", d: edgePath(graph, edge) }));
  boxElements = graph.boxes.map(drawBox);
  markMatches();
  const top = graph.boxes.find((box) => box.at[1] === 0);
  setView(canvas.clientWidth / 2 - (top?.at[0] ?? 0), 24, 1);
}

// Panning and zooming

function setView(x, y, scale) {
  Object.assign(view, { x, y, scale });
  scene.setAttribute("transform", `translate(${x},${y}) scale(${scale})`);
  canvas.classList.toggle("far", scale < 0.3);
}

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = Math.min(Math.max(view.scale * factor, 0.002), 4), ratio = scale / view.scale;
  setView(x - (x - view.x) * ratio, y - (y - view.y) * ratio, scale);
}

function centreOn(x, y, scale) {
  setView(canvas.clientWidth / 2 - x * scale, canvas.clientHeight / 2 - y * scale, scale);
}

function fit() {
  const { x, y, width, height } = scene.getBBox();
  const scale = Math.min(canvas.clientWidth / (width + 80), canvas.clientHeight / (height + 80), 1.5);
  centreOn(x + width / 2, y + height / 2, scale);
}

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const unit = event.deltaMode ? 32 : 1, frame = canvas.getBoundingClientRect();
  if (event.ctrlKey || event.metaKey) {
    const factor = Math.exp(-Math.min(Math.max(event.deltaY * unit, -30), 30) / 100);
    zoom(factor, event.clientX - frame.left, event.clientY - frame.top);
  } else {
    setView(view.x - event.deltaX * unit, view.y - event.deltaY * unit, view.scale);
  }
}, { passive: false });

canvas.addEventListener("pointerdown", (down) => {
  const start = { ...view }, pressed = down.target.closest(".box");
  let dragged = false;
  canvas.setPointerCapture(down.pointerId);
  canvas.onpointermove = (move) => {
    const dx = move.clientX - down.clientX, dy = move.clientY - down.clientY;
    dragged ||= Math.hypot(dx, dy) > 4;
    if (dragged) setView(start.x + dx, start.y + dy, view.scale);
  };
  canvas.onpointerup = canvas.onpointercancel = () => {
    canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
    if (!dragged) choose(pressed ? Number(pressed.dataset.box) : -1);
  };
});

// Details

function facts(title, entries) {
  if (!entries.length) return;
  if (title) add(details, "h3", {}, title);
  const list = add(details, "dl");
  for (const [name, value] of entries) {
    add(list, "dt", {}, name);
    add(list, "dd", {}, Array.isArray(value) ? JSON.stringify(value) : String(value));
  }
}

function link(text, action) {
  const line = add(details, "p");
  add(line, action ? "a" : "span", action ? { href: "#" } : {}, text).onclick = (event) => {
    event.preventDefault();
    action?.();
  };
  return line;
}

function tensors(title, list = []) {
  if (list.length) add(details, "h3", {}, title);
  for (const tensor of list) {
    const makes = ({ box, g }) => g === current && box.outputs.some((y) => y.name === tensor?.name);
    const source = title === "Inputs" && everyBox.find(makes);
    const line = link(tensor ? tensor.name : "(left out)", source && (() => goTo(source)));
    add(line, "br");
    const inSignature = tensor?.signature_name && `"${tensor.signature_name}" in the signature`;
    add(line, "span", { class: "faint" }, [tensor?.type, tensor?.quantization?.text, inSignature].filter(Boolean).join(", "));
  }
}

function faults(numbers) {
  if (numbers.length) add(details, "h3", {}, "Faults");
  for (const number of numbers) {
    const { severity, text } = model.faults[number], place = everyBox.find(({ box }) => box.faults.includes(number));
    const element = add(details, "pre", { class: `${severity} ${place ? "linked" : ""}` }, text);
    if (place) element.onclick = () => goTo(place);
  }
}

function showSummary() {
  const { summary } = model, basis = summary.costs_at_batch_1 ? " at batch 1" : "";
  add(details, "h2", {}, byId("home").textContent);
  facts("", [
    ["Format", summary.format],
    ["Producer", summary.producer],
    ["Operators", amount(summary.operator_count)],
    ["Parameters", amount(summary.parameters)],
    ["MACs" + basis, amount(summary.macs)],
    ["Peak activation bytes" + basis, amount(summary.peak_activation_bytes)],
  ].filter(([, value]) => value));
  faults([...model.faults.keys()].slice(0, 200));
  tensors("Inputs", summary.inputs);
  tensors("Inputs with a default", summary.overridable_inputs);
  tensors("Outputs", summary.outputs);
  const costliest = everyBox.filter(({ box }) => cost(box)).sort((a, b) => cost(b.box) - cost(a.box)).slice(0, 5);
  if (costliest.length) add(details, "h3", {}, measure === "macs" ? "Most MACs" : "Most parameters");
  for (const place of costliest) link(`${place.box.op} #${place.box.index}: ${amount(cost(place.box))}`, () => goTo(place));
  facts("Operators", Object.entries(summary.operators));
  facts("Metadata", Object.entries(summary.metadata).map(([key, value]) => [key, shortened(value, 300)]));
}

function showBox(box) {
  add(details, "h2", {}, box.op);
  if (box.role === "operator") {
    const counts = [["Parameters", box.parameters], ["MACs", box.macs]].filter(([, value]) => value !== 0);
    facts("", [["Operator", box.index], ...(box.name ? [["Name", box.name]] : []),
      ...counts.map(([name, value]) => [name, amount(value)])]);
  }
  faults(box.faults);
  facts("Attributes", Object.entries(box.attributes ?? {}));
  if (box.subgraphs?.length) add(details, "h3", {}, "Subgraphs");
  for (const number of box.subgraphs ?? []) link(model.graphs[number].name, () => openGraph(number));
  tensors("Inputs", box.inputs);
  tensors(box.role === "operator" ? "Outputs" : "Tensor", box.outputs);
}

function choose(number) {
  const graph = model.graphs[current];
  boxElements.forEach((element, i) => element.classList.toggle("chosen", i === number));
  graph.edges.forEach((edge, i) => edgeElements[i].classList.toggle("chosen", [edge.from, edge.to].includes(number)));
  details.replaceChildren();
  if (number < 0) showSummary();
  else showBox(graph.boxes[number]);
}

function openGraph(number) {
  showGraph(number);
  choose(-1);
}

function goTo({ box, g, b }) {
  showGraph(g);
  centreOn(box.at[0], box.at[1] * ROW + HEIGHT / 2, Math.max(view.scale, 0.8));
  choose(b);
}

// Search

function markMatches() {
  const here = new Set(matches.filter(({ g }) => g === current).map(({ b }) => b));
  boxElements.forEach((element, i) => element.classList.toggle("match", here.has(i)));
}

function nextMatch(step) {
  cursor = matches.length ? (cursor + step + matches.length) % matches.length : -1;
  const none = byId("search").value ? "no match" : "";
  byId("matches").textContent = matches.length ? `${cursor + 1} of ${matches.length} (Enter for the next)` : none;
  if (matches.length) goTo(matches[cursor]);
}

byId("search").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  const has = (texts) => texts.some((text) => text?.toLowerCase().includes(wanted));
  const own = everyBox.filter(({ box }) => has([box.op, box.name, ...box.outputs.flatMap((y) => [y.name, y.signature_name])]));
  // A weight has no box of its own, so it is found by those that read it.
  const readers = () => everyBox.filter(({ box }) => has((box.inputs ?? []).map((x) => x?.name)));
  matches = !wanted ? [] : own.length ? own : readers();
  cursor = -1;
  markMatches();
  nextMatch(1);
});

document.addEventListener("keydown", (event) => {
  if (event.target === byId("search")) {
    if (event.key === "Enter") nextMatch(event.shiftKey ? -1 : 1);
  } else if (event.key === "/") {
    event.preventDefault();
    byId("search").select();
  }
});

// Start

document.title = byId("home").textContent = (model.summary.path ?? "model").split(/[\\/]/).pop();
model.graphs.forEach((graph, number) => add(byId("graphs"), "option", { value: number }, graph.name));
byId("graphs").hidden = model.graphs.length < 2;
byId("graphs").onchange = (event) => openGraph(Number(event.target.value));
byId("home").onclick = () => choose(-1);
byId("in").onclick = () => zoom(1.4);
byId("out").onclick = () => zoom(1 / 1.4);
byId("fit").onclick = fit;
openGraph(0);
