// The strip beside the drawing: the whole graph in small, with the part that is in view. Press on it to go there.
const mapView = svg("rect", { class: "view" });

// An element's place within the drawing, in percent.
function placeOnMap(element, whole = shown.drawing.getBoundingClientRect()) {
  const box = element.getBoundingClientRect();
  return { x: (100 * (box.x - whole.x)) / whole.width, width: (100 * box.width) / whole.width,
           y: (100 * (box.y - whole.y)) / whole.height, height: (100 * box.height) / whole.height };
}

function moveMapView() {
  fill(mapView, placeOnMap(shown.pane), []);
}

function drawMap() {
  byId("map").toggleAttribute("hidden", shown.nodes.size < 30);
  const whole = shown.drawing.getBoundingClientRect(), marks = [], collectives = [];
  for (const { element, ops } of shown.nodes.values()) {
    const place = placeOnMap(element, whole), role = ops[0]?.role;
    if (role === "collective") Object.assign(place, { x: Math.min(place.x, 76), width: 24, height: Math.max(place.height, 0.7) });
    (role === "collective" ? collectives : marks).push(svg("rect", { ...place, fill: ROLE_COLOURS[role] ?? "#9aa5b1" }));
  }
  byId("map").replaceChildren(svg("g", {}, marks, collectives), mapView);
  moveMapView();
}

function followPointer(event) {
  if (event.buttons !== 1) return;
  const map = byId("map").getBoundingClientRect(), { pane } = shown;
  pane.scrollTo(((event.clientX - map.x) / map.width) * pane.scrollWidth - pane.clientWidth / 2,
                ((event.clientY - map.y) / map.height) * pane.scrollHeight - pane.clientHeight / 2);
}

byId("map").onpointerdown = byId("map").onpointermove = followPointer;
