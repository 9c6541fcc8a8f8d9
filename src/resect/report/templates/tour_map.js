/** Fills the map, whose box is 100 wide and high. Returns the function from the tour's coordinates to the box's. */
function drawMap(svg, placeAt) {
  const corners = tour.map ? [[0, 0], tour.map.size] : tour.places;
  const [low, high] = [Math.min, Math.max].map((pick) =>
    [0, 1].map((axis) => corners.reduce((best, place) => pick(best, place[axis]), corners[0][axis])),
  );
  const scale = (tour.map ? 100 : 86) / (Math.max(high[0] - low[0], high[1] - low[1]) || 1);
  const inBox = ([x, y]) => [50 + (x - (low[0] + high[0]) / 2) * scale, 50 - (y - (low[1] + high[1]) / 2) * scale];

  function add(tag, attributes) {
    const shape = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    svg.insertBefore(shape, svg.lastElementChild);
  }

  function mark(kind, place) {
    const [cx, cy] = inBox(place);
    add("circle", { class: kind, cx, cy, r: 2 });
  }

  if (tour.map) add("image", { href: tour.map.url, width: 100, height: 100 });
  add("polyline", { points: tour.places.map(inBox).join(" ") });
  for (const passes of tour.junctions) if (passes.length) mark("junction", placeAt(passes[0]));
  for (const { place } of tour.sounds) if (place) mark("sound", place);
  return inBox;
}
