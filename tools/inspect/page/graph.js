// The two drawings: zoom, search, selection and details. A node's id is nN for box N of ops, or vN for input value N.
const PIXELS_A_POINT = 4 / 3;
const READABLE_ZOOM = 0.55;
const graphs = {};
let shown = null;
let matches = [];
let matchAt = -1;

function loadGraph(name) {
  const pane = byId(name);
  const { ops, values } = data[name];
  const graph = { name, pane, ops, values, drawing: pane.querySelector("svg"), nodes: new Map() };
  for (const title of pane.querySelectorAll("title")) title.remove();
  for (const element of pane.querySelectorAll(".node")) {
    const node = { element, ops: [], input: element.id[0] === "v" ? Number(element.id.slice(1)) : null };
    graph.nodes.set(element.id, node);
    element.addEventListener("click", () => (graph.zoom < READABLE_ZOOM ? reveal(node) : select(node)));
  }
  for (const element of pane.querySelectorAll("[id]")) element.removeAttribute("id"); // both drawings have the same
  for (const op of ops) {
    op.node = graph.nodes.get(`n${op.box}`);
    op.node.ops.push(op);
    for (const index of op.inputs) (values[index].readers ??= []).push(op);
  }
  pane.addEventListener("pointermove", (event) => {
    if (event.buttons === 1 && event.pointerType === "mouse") pane.scrollBy(-event.movementX, -event.movementY);
  });
  pane.addEventListener("scroll", moveMapView);
  new ResizeObserver(moveMapView).observe(pane);
  pane.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoomTo(graph.zoom * (event.deltaY < 0 ? 1.1 : 1 / 1.1));
  }, { passive: false });
  return graph;
}

// Keeps the middle of the view where it is.
function zoomTo(zoom) {
  const { pane, drawing } = shown;
  const x = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
  const y = (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight;
  shown.zoom = Math.max(0.02, Math.min(3, zoom));
  for (const side of ["width", "height"])
    drawing.setAttribute(side, drawing.viewBox.baseVal[side] * PIXELS_A_POINT * shown.zoom);
  pane.scrollTo(x * pane.scrollWidth - pane.clientWidth / 2, y * pane.scrollHeight - pane.clientHeight / 2);
  moveMapView();
}

const zoomToFit = (side, room) => (room - 26) / (shown.drawing.viewBox.baseVal[side] * PIXELS_A_POINT);

function show(name) {
  if (shown?.name === name) return;
  const layer = shown?.selected?.ops[0]?.layer;
  if (shown) select(null);
  for (const other of ["before", "after"]) {
    byId(other).hidden = other !== name;
    byId(`show-${other}`).setAttribute("aria-pressed", other === name);
  }
  shown = graphs[name] ??= loadGraph(name);
  if (!shown.zoom) {
    zoomTo(Math.max(READABLE_ZOOM, Math.min(1, zoomToFit("width", shown.pane.clientWidth))));
    shown.pane.scrollTo(0, 0);
  }
  drawMap();
  search();
  const same = shown.ops.find((op) => op.layer === layer);
  if (same) reveal(same.node, same);
}

function nodeOfValue(index) {
  const writer = shown.ops[shown.values[index].writer];
  return writer ? writer.node : shown.nodes.get(`v${index}`);
}

const inputsOf = (node) => node.ops.flatMap((op) => op.inputs);
const outputsOf = (node) => (node.input === null ? node.ops.flatMap((op) => op.outputs) : [node.input]);

// OP picks one of the ops that share the node's box.
function select(node, op = node?.ops.length === 1 ? node.ops[0] : null) {
  for (const element of shown.pane.querySelectorAll(".selected, .near")) element.classList.remove("selected", "near");
  shown.selected = node;
  byId("details").hidden = !node;
  if (!node) return;
  const readers = outputsOf(node).flatMap((index) => shown.values[index].readers ?? []);
  for (const near of [...inputsOf(node).map(nodeOfValue), ...readers.map((reader) => reader.node)])
    if (near && near !== node) near.element.classList.add("near");
  node.element.classList.add("selected");
  const close = html("button", { class: "close", "aria-label": "Close", click: () => select(null) }, "×");
  byId("details").replaceChildren(close, html("div", {}, describeNode(node, op)));
  byId("details").scrollTo(0, 0);
}

function reveal(node, op) {
  select(node, op);
  if (shown.zoom < READABLE_ZOOM) zoomTo(0.8);
  node.element.scrollIntoView({ block: "center", inline: "center" });
}

function revealOp(op) {
  show("after");
  reveal(op.node, op);
}

function linkTo(text, node, op) {
  const click = (event) => {
    event.preventDefault();
    reveal(node, op);
  };
  return node ? html("a", { href: "#", click }, text) : text;
}

const linkToOp = (op) => linkTo(`${op.type} ${op.layer}`, op.node, op);

function describeValue(index, isOutput) {
  const value = shown.values[index];
  const name = isOutput ? value.name : linkTo(value.name, nodeOfValue(index), shown.ops[value.writer]);
  const readers = isOutput ? [...new Set(value.readers)] : [];
  return html("div", { class: "value" },
    html("b", {}, name), ` ${value.shape} `, html("span", { class: `tag ${value.placement}` }, value.placement),
    isOutput && html("p", { class: "soft" }, value.why),
    readers.map((reader) => html("p", {}, "→ ", linkToOp(reader))));
}

function describeNode(node, op) {
  if (node.input !== null) return [html("h2", {}, "Input"), describeValue(node.input, true)];
  const { type } = node.ops[0];
  if (!op)
    return [html("h2", {}, counted(node.ops.length, node.ops.every((other) => other.type === type) ? `${type} op` : "op")),
            ...node.ops.map((member) => html("p", {}, linkToOp(member)))];
  return [
    html("h2", {}, `${op.type} ${op.layer}`),
    html("p", {}, html("span", { class: `tag ${op.role}` }, op.role), op.flops > 0 && ` ${flopsText(op.flops)}`),
    html("p", {}, op.attrs),
    op.role !== "collective" && html("p", { class: "soft" }, op.origin),
    op.inputs.length > 0 && html("h3", {}, "Reads"),
    ...op.inputs.map((index) => describeValue(index, false)),
    html("h3", {}, "Writes"),
    ...op.outputs.map((index) => describeValue(index, true)),
  ];
}

// An op is found by its type, its layer, what it writes, and the weights that it reads.
function namesOf(op) {
  const own = [...op.outputs, ...op.inputs.filter((index) => !nodeOfValue(index))];
  return [op.type, op.layer, ...own.map((index) => shown.values[index].name)];
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  const fits = (name) => name.toLowerCase().includes(query);
  matches = [];
  matchAt = -1;
  for (const node of shown.nodes.values()) {
    const op = node.ops.find((candidate) => namesOf(candidate).some(fits));
    const isMatch = query !== "" && (node.input === null ? op !== undefined : fits(shown.values[node.input].name));
    node.element.classList.toggle("match", isMatch);
    if (isMatch) matches.push({ node, op, order: shown.ops.indexOf(op) });
  }
  matches.sort((a, b) => a.order - b.order);
  shown.pane.classList.toggle("searching", query !== "");
  byId("matches").value = !query ? "" : matches.length ? `${matches.length} found; Enter steps` : "none found";
  matches[0]?.node.element.scrollIntoView({ block: "center", inline: "center" });
}

function stepThroughMatches(event) {
  if (event.key !== "Enter" || !matches.length) return;
  matchAt = event.shiftKey ? (matchAt < 1 ? matches.length : matchAt) - 1 : (matchAt + 1) % matches.length;
  byId("matches").value = `${matchAt + 1} of ${matches.length}`;
  reveal(matches[matchAt].node, matches[matchAt].op);
}

byId("show-before").disabled = !data.before;
byId("show-before").onclick = () => show("before");
byId("show-after").onclick = () => show("after");
byId("zoom-in").onclick = () => zoomTo(shown.zoom * 1.25);
byId("zoom-out").onclick = () => zoomTo(shown.zoom / 1.25);
byId("zoom-fit").onclick = () =>
  zoomTo(Math.min(1, zoomToFit("width", shown.pane.clientWidth), zoomToFit("height", shown.pane.clientHeight)));
byId("search").oninput = search;
byId("search").onkeydown = stepThroughMatches;
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") select(null);
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
show("after");
