// The side panel: the figures, the charts and the two tables.
const WIDTH = 400, HEIGHT = 140, LEFT = 54, RIGHT = 20, TOP = 16, BOTTOM = 20;
const CURVE_COLOURS = ["#3b82c4", "#d9730d", "#3a9a5b", "#7c3aed"];

// Round numbers from LOW to HIGH.
function ticks(low, high, least = 0) {
  const rough = (high - low) / 4, power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(least, [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rough) * power);
  const first = Math.ceil(low / step);
  return [0, 1, 2, 3, 4].map((i) => (first + i) * step).filter((tick) => tick <= high);
}

// Axes, and the functions x and y that place a point on them. X_TICKS pairs each place with its text.
function frame([left, right], xTicks, [low, high], yText) {
  high = high > low ? high : low + 1;
  const x = (value) => LEFT + ((value - left) / (right - left || 1)) * (WIDTH - LEFT - RIGHT);
  const y = (value) => HEIGHT - BOTTOM - ((value - low) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const chart = svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
    ticks(low, high).flatMap((tick) => [
      svg("line", { class: "grid", x1: LEFT, x2: WIDTH - RIGHT, y1: y(tick), y2: y(tick) }),
      svg("text", { x: LEFT - 8, y: y(tick) + 3, "text-anchor": "end" }, yText(tick)),
    ]),
    xTicks.map(([at, text]) => svg("text", { x: x(at), y: HEIGHT - 6, "text-anchor": "middle" }, text)));
  return { chart, x, y };
}

const keys = (entries) =>
  html("p", {}, entries.flatMap(([colour, text]) =>
    [html("span", { class: "key" }, html("i", { style: `background: ${colour}` }), text), " "]));

function addTo(id, ...elements) {
  byId(id).hidden = false;
  byId(id).append(...elements);
}

function drawBuckets() {
  const ops = data.after.ops.filter((op) => op.role === "collective");
  const all = data.plan.collectives;
  if (!all.length) return;
  const percents = [0, 25, 50, 75, 100].map((percent) => [percent / 100, `${percent}%`]);
  const sized = all[0].bytes !== null, size = (reduce) => (sized ? reduce.bytes : reduce.blobs.length);
  // Those that start together stand on each other.
  const heights = new Map();
  const bars = all.map((reduce) => {
    const base = heights.get(reduce.backward_done) ?? 0;
    heights.set(reduce.backward_done, base + size(reduce));
    return { reduce, base, top: base + size(reduce) };
  });
  const { chart, x, y } = frame([0, 1], percents, [0, largest([...heights.values()])],
    sized ? bytesText : (count) => counted(count, "blob"));
  let labelledTo = -Infinity;
  bars.forEach(({ reduce, base, top }, index) => {
    const middle = x(reduce.backward_done), width = reduce.mid_step ? 2 : 10, height = Math.max(3, y(base) - y(top));
    chart.append(svg("rect", {
      class: "mark", x: middle - width / 2, width, y: y(base) - height, height, click: () => revealOp(ops[index]),
      fill: reduce.mid_step ? "#1f2933" : ROLE_COLOURS.collective, stroke: reduce.mid_step ? "none" : "white",
    }, svg("title", {}, `${reduce.name}: ${bytesText(reduce.bytes)}, ${counted(reduce.blobs.length, "blob")}`)));
    if (!reduce.mid_step && top === heights.get(reduce.backward_done) && middle - labelledTo > 14) {
      chart.append(svg("text", { x: middle, y: y(top) - 4, "text-anchor": "middle" },
        reduce.name.match(/^bucket (\d+)$/)?.[1]));
      labelledTo = middle;
    }
  });
  const waits = all.filter((reduce) => reduce.mid_step).length;
  addTo("buckets", chart, keys([
    [ROLE_COLOURS.collective, "bucket, by the share of backward arithmetic done at its start"],
    ...(waits ? [["#1f2933", `${waits} in mid-step, which the batch waits for`]] : []),
  ]));
}

// The update's many small ops would take half of the width, so they get a tenth.
function drawMemory() {
  const ops = data.after.ops;
  if (!data.memory || !ops.length) return;
  const { state, buckets, live } = data.memory, fixed = state + buckets;
  const updates = ops.filter((op) => op.role === "update").length;
  const widths = ops.map((op) => (op.role === "update" ? Math.min(1, (ops.length - updates + 1) / 9 / updates) : 1));
  const total = widths.reduce((a, b) => a + b), peak = largest(live), peakOp = ops[live.indexOf(peak)];
  const { chart, x, y } = frame([0, total], [[0, "start"], [total, "end"]], [0, fixed + peak], bytesText);
  const band = (from, to, low, high, attributes, title) => svg("rect", {
    x: x(from), width: x(to) - x(from), y: y(high), height: Math.max(0, y(low) - y(high)),
    "shape-rendering": "crispEdges", ...attributes,
  }, svg("title", {}, title));
  chart.append(band(0, total, 0, state, { fill: "#9aa5b1" }, `state: ${bytesText(state)}`),
               band(0, total, state, fixed, { fill: "#f1a9c3" }, `buckets: ${bytesText(buckets)}`));
  let at = 0;
  ops.forEach((op, index) => {
    chart.append(band(at, (at += widths[index]), fixed, fixed + live[index],
      { class: "mark", fill: ROLE_COLOURS[op.role], click: () => revealOp(op) },
      `${op.type} ${op.layer}: ${bytesText(fixed + live[index])}`));
  });
  const testsNeedMore = data.plan.device_bytes > 1.001 * (fixed + peak);
  addTo("memory", chart,
    keys([["#9aa5b1", `state ${bytesText(state)}`], ["#f1a9c3", `buckets ${bytesText(buckets)}`],
          [ROLE_COLOURS.forward, "forward"], [ROLE_COLOURS.gradient, "backward"]]),
    html("p", { class: "soft" }, `Peak of ${bytesText(fixed + peak)} at ${peakOp.type} ${peakOp.layer}.`,
      testsNeedMore && ` A test pass needs ${bytesText(data.plan.device_bytes)}.`));
}

// A value that is not finite leaves a gap.
function drawCurves(metric, phases) {
  const curves = Object.entries(phases), points = curves.flatMap(([, curve]) => curve);
  const values = points.map(([, value]) => value).filter((value) => value !== null);
  const last = Math.max(1, largest(points.map(([update]) => update)));
  const short = (value) => (value === null ? "not finite" : String(Number(value.toPrecision(4))));
  const updates = ticks(0, last, 1).filter(Number.isInteger).map((tick) => [tick, tick.toLocaleString("en")]);
  const { chart, x, y } = frame([0, last], updates, [Math.min(0, smallest(values)), largest(values)], short);
  const colour = (index) => CURVE_COLOURS[index % CURVE_COLOURS.length];
  curves.forEach(([, curve], index) => {
    const path = curve.map(([update, value], i) =>
      value === null ? "" : `${i && curve[i - 1][1] !== null ? "L" : "M"}${x(update)},${y(value)}`);
    chart.append(svg("path", { class: "curve", d: path.join(""), stroke: colour(index) }));
    for (const [update, value] of curve.length <= 40 ? curve : [])
      if (value !== null)
        chart.append(svg("circle", { cx: x(update), cy: y(value), r: 2.5, fill: colour(index) },
          svg("title", {}, `${short(value)} after ${counted(update, "update")}`)));
  });
  addTo("curves", html("h3", {}, `${metric}, by update`), chart,
    keys(curves.map(([phase, curve], index) => [colour(index), `${phase}: ends at ${short(curve.at(-1)[1])}`])));
}

function fillText() {
  const plan = data.plan;
  document.title = byId("title").textContent = plan.net.split("/").slice(-2).join("/");
  byId("subtitle").textContent =
    `${plan.forward_only ? "Inference" : "Training"} on ${counted(plan.devices, "device")} × ` +
    `${counted(plan.shards, "shard")}. ${plan.devices * plan.shards > 1 ? "One replica is drawn." : ""}`;
  byId("missing").append(...plan.missing.map((reason) => html("li", {}, reason)));
  const moved = plan.device_bytes === null ? null : plan.collectives.reduce((sum, one) => sum + one.bytes, 0);
  const figures = [[String(plan.batch ?? "unknown"), "batch"], [flopsText(plan.device_flops), "work a device"],
                   [bytesText(plan.device_bytes), "memory a device"], [bytesText(moved), "reduced"]];
  byId("figures").append(...figures.map(([figure, caption]) => html("div", {}, html("b", {}, figure), caption)));
  const row = (heading, ...content) => html("tr", {}, html("td", {}, heading), html("td", {}, content));
  const HEADING_WIDTH = 13;
  for (const line of data.summary.trimEnd().split("\n").slice(1))
    byId("summary").append(row(line.slice(0, HEADING_WIDTH).trim(), line.slice(HEADING_WIDTH)));
  for (const [what, which, why] of data.findings)
    byId("findings").append(row(what, which, html("p", { class: "soft" }, why)));
}

fillText();
drawBuckets();
drawMemory();
for (const [metric, phases] of Object.entries(data.curves)) drawCurves(metric, phases);
