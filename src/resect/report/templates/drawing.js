const element = (id) => document.getElementById(id);
const map = element("map");
const LEAST_DRAG = 4; // screen pixels between the points of a stroke
let strokes = []; // a click is a stroke of one point
let last = null; // the pointer's event while it is down
let locked = false;

function show() {
  const points = strokes.flat();
  element("path").setAttribute("points", points.join(" "));
  element("start").setAttribute("points", points.length ? `${points[0]} ${points[0]}` : "");
  element("undo").disabled = element("clear").disabled = locked || !points.length;
  element("done").disabled = locked || points.length < 3;
}

function say(text, isError = false) {
  element("status").textContent = text;
  element("status").className = isError ? "error" : "";
}

function extend(event) {
  const place = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
  strokes.at(-1).push([place.x, place.y]);
  last = event;
  show();
}

map.onpointerdown = (event) => {
  if (locked || event.button) return;
  map.setPointerCapture(event.pointerId);
  strokes.push([]);
  extend(event);
};
map.onpointermove = (event) => {
  if (last && Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) >= LEAST_DRAG) extend(event);
};
map.onpointerup = map.onpointercancel = () => (last = null);

element("undo").onclick = () => {
  strokes.pop();
  last = null;
  show();
};
element("clear").onclick = () => {
  strokes = [];
  show();
};
onkeydown = (event) => {
  if (event.key === "z" && (event.ctrlKey || event.metaKey)) element("undo").click();
};

element("done").onclick = async () => {
  locked = true;
  show();
  say("Matching…");
  try {
    const response = await fetch("finish", { method: "POST", body: JSON.stringify(strokes.flat()) });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.error);
    element("fitted").setAttribute("points", answer.join(" "));
    say("The corrected trajectory is in blue. You can close this tab.");
  } catch (error) {
    locked = false;
    show();
    say(`Not matched: ${error.message}.`, true);
  }
};
show();
