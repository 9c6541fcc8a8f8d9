// The kinds of constraint, and how they look on the photo.

const LINE = "Drag, or click corners and press Enter.";
const TOOLS = {
  select: { key: "v", hint: "Drag a mark or one of its points. Scroll to zoom; drag the photo to pan." },
  height: { key: "h", color: "#ffd23f", hint: "Click to pin a height, or drag a level line. Pin two, then raise one." },
  normal: { key: "n", color: "#5ee0ff", hint: "Drag from a point in the direction that the surface faces there." },
  tear: { key: "t", color: "#ff5d5d", hint: `An outline where the depth jumps. ${LINE} End at the start to close it.` },
  crease: { key: "c", color: "#ff9f43", hint: `A sharp fold. ${LINE}` },
  plane: { key: "p", color: "#6be585", area: true, hint: `Outline a flat region. ${LINE}` },
  curve: { key: "u", color: "#d394ff", hint: `A line along which the height changes evenly. ${LINE}` },
  detail: { key: "d", color: "#b8c4d9", area: true, hint: `Outline a region that needs a finer mesh. ${LINE}` },
};
const NEEDLE = 60;  // screen pixels, for a normal that lies in the photo's plane

function svgElement(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

// `pixel` is a screen pixel's size on the photo.
function label([x, y], text, pixel, attributes = {}) {
  return svgElement("text", { x: x + 10 * pixel, y: y - 8 * pixel, "font-size": 13 * pixel, ...attributes }, text);
}

function mark({ kind, points, height, normal }, index, selected, pixel) {
  const dot = ([cx, cy], radius, point) =>
    svgElement("circle", { cx, cy, r: radius * pixel, ...(index === null ? {} : { "data-point": point }) });
  let line = TOOLS[kind].area && index !== null ? [...points, points[0]] : points;
  if (normal) {
    const length = NEEDLE * pixel / Math.hypot(...normal);
    line = [points[0], [points[0][0] + normal[0] * length, points[0][1] - normal[1] * length]];
  }
  const group = svgElement(
    "g",
    { color: TOOLS[kind].color, class: `${kind} ${selected ? "selected" : ""}`, "data-index": index },
    ...["halo", TOOLS[kind].area ? "area" : "line", "reach"].map((part) => svgElement("polyline", { class: part, points: line.join(" ") })),
  );
  if (selected || points.length === 1) group.append(...points.map((point, k) => dot(point, points.length > 1 ? 4 : 6, k)));
  if (normal) group.append(dot(line[1], 4, "tip"));
  if (height !== undefined) group.append(label(points[0], Math.round(height), pixel));
  return group;
}

// Douglas and Peucker 1973.
function simplified(points, tolerance) {
  if (points.length < 3) return points;
  const [ax, ay] = points[0], dx = points.at(-1)[0] - ax, dy = points.at(-1)[1] - ay;
  const distances = points.map(([x, y]) => {
    const t = Math.max(0, Math.min(1, ((x - ax) * dx + (y - ay) * dy) / (dx * dx + dy * dy || 1)));
    return Math.hypot(x - ax - t * dx, y - ay - t * dy);
  });
  const furthest = distances.indexOf(Math.max(...distances));
  if (distances[furthest] <= tolerance) return [points[0], points.at(-1)];
  return [...simplified(points.slice(0, furthest + 1), tolerance).slice(0, -1), ...simplified(points.slice(furthest), tolerance)];
}
