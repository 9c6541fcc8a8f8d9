// Points and camera frusta, seen from an eye that orbits a target. z is up.

const VERTEX_SHADER = `#version 300 es
  layout(location = 0) in vec3 position;
  layout(location = 1) in vec3 color;
  uniform mat3 turn;
  uniform vec3 eye;
  uniform vec2 focal;
  uniform float size, near;
  out vec3 paint;
  void main() {
    vec3 seen = turn * (position - eye);
    gl_Position = vec4(seen.xy * focal, seen.z - 2.0 * near, seen.z);
    gl_PointSize = size;
    paint = color;
  }`;
const FRAGMENT_SHADER = `#version 300 es
  precision mediump float;
  in vec3 paint;
  out vec4 color;
  void main() { color = vec4(paint, 1); }`;
const FOCAL = 1.2;  // in units of the canvas's shorter side
const EDGES = [0, 1, 0, 2, 0, 3, 0, 4, 1, 2, 2, 3, 3, 4, 4, 1];

const $ = (selector) => document.querySelector(selector);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const plus = (a, b, times) => a.map((x, k) => x + times * b[k]);
const ask = (name, value) => fetch(name, { method: "POST", body: JSON.stringify(value) });
const canvas = $("canvas"), gl = canvas.getContext("webgl2", { antialias: false });
let orbit, selected = -1, count = 0, budget = 300000, frame = 0, rest = 0, dragged = 0;

function eyeFrame() {
  const [cy, sy, cp, sp] = [orbit.yaw, orbit.pitch].flatMap((angle) => [Math.cos(angle), Math.sin(angle)]);
  const axes = [[cy, -sy, 0], [sy * sp, cy * sp, cp], [sy * cp, cy * cp, -sp]];  // right, up, forward
  const focal = FOCAL * Math.min(canvas.clientWidth, canvas.clientHeight);
  return { axes, focal, eye: plus(orbit.target, axes[2], -orbit.distance) };
}

function corners([center, right, down, forward]) {
  const depth = data.depth * $("#camera-size").value, middle = plus(center, forward, depth);
  return [center, ...[[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([x, y]) => plus(plus(middle, right, x * depth), down, y * depth))];
}

// Where a point is drawn in the window, or null if it is behind the eye.
function onScreen(point, { axes, focal, eye }, box) {
  const [x, y, z] = axes.map((axis) => dot(axis, plus(point, eye, -1)));
  return z > 0 ? [box.left + box.width / 2 + focal * x / z, box.top + box.height / 2 - focal * y / z] : null;
}

function cameraAt(x, y) {
  const view = eyeFrame(), box = canvas.getBoundingClientRect();
  let best = -1, least = Infinity;
  data.cameras.forEach((camera, k) => {
    const spots = corners(camera).map((corner) => onScreen(corner, view, box));
    if (spots.includes(null)) return;
    const middle = [0, 1].map((axis) => spots.reduce((sum, spot) => sum + spot[axis], 0) / spots.length);
    const from = ([u, v]) => Math.hypot(u - middle[0], v - middle[1]), miss = from([x, y]);
    if (miss < Math.max(...spots.map(from)) + 8 && miss < least) [best, least] = [k, miss];
  });
  return best;
}

async function select(number) {
  selected = number;
  $("figure").hidden = number < 0;
  $("img").removeAttribute("src");
  $("figcaption").textContent = data.names[number] ?? "";
  redraw();
  if (number < 0 || data.points !== null) return;
  const answer = await ask("photo", number).then((reply) => reply.json(), () => ({ error: "resect view has stopped" }));
  if (number !== selected) return;
  if (answer.error) $("figcaption").textContent = `${data.names[number]}: ${answer.error}`;
  else $("img").src = answer;
}

function buildFrusta() {
  const lines = data.cameras.map(corners).flatMap((own) => EDGES.flatMap((k) => own[k]));
  gl.bindBuffer(gl.ARRAY_BUFFER, frusta);
  gl.bufferData(gl.ARRAY_BUFFER, new Float32Array(lines), gl.DYNAMIC_DRAW);
}

function draw(points) {
  const { axes, focal, eye } = eyeFrame(), uniform = (name) => gl.getUniformLocation(program, name);
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  gl.viewport(0, 0, width, height);
  gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
  gl.uniformMatrix3fv(uniform("turn"), true, axes.flat());
  gl.uniform3fv(uniform("eye"), eye);
  gl.uniform2f(uniform("focal"), 2 * focal / canvas.clientWidth, 2 * focal / canvas.clientHeight);
  gl.uniform1f(uniform("near"), orbit.distance / 200);
  gl.uniform1f(uniform("size"), $("#point-size").value * devicePixelRatio);
  gl.bindBuffer(gl.ARRAY_BUFFER, cloud);
  gl.vertexAttribPointer(0, 3, gl.FLOAT, false, 16, 0);
  gl.vertexAttribPointer(1, 3, gl.UNSIGNED_BYTE, true, 16, 12);
  gl.enableVertexAttribArray(1);
  gl.drawArrays(gl.POINTS, 0, points);
  gl.bindBuffer(gl.ARRAY_BUFFER, frusta);
  gl.vertexAttribPointer(0, 3, gl.FLOAT, false, 0, 0);
  gl.disableVertexAttribArray(1);
  gl.vertexAttrib3f(1, 0.35, 0.65, 1);
  gl.drawArrays(gl.LINES, 0, EDGES.length * data.cameras.length);
  gl.vertexAttrib3f(1, 1, 0.82, 0.25);
  if (selected >= 0) gl.drawArrays(gl.LINES, EDGES.length * selected, EDGES.length);
  canvas.dataset.drawn = points;
}

// While the view moves, only as many points are drawn as keep it fluent; at rest, all of them.
function redraw() {
  clearTimeout(rest);
  frame ||= requestAnimationFrame(() => {
    const start = performance.now(), points = Math.min(count, Math.round(budget));
    draw(points);
    gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));  // waits for the drawing
    budget = Math.max(30000, points * Math.min(2, 25 / (performance.now() - start)));
    frame = 0;
    if (points < count) rest = setTimeout(() => draw(count), 250);
  });
}

function look(yaw, pitch) {
  orbit = { yaw, pitch, distance: 2, target: [0, 0, 0] };
  redraw();
}

function listen() {
  const ahead = data.cameras.reduce((sum, camera) => plus(sum, camera[3], 1), [0, 0, 0]);
  $("#reset").onclick = () => look(Math.atan2(ahead[0], ahead[1]), 0.55);
  $("#top").onclick = () => look(0, Math.PI / 2);
  $("#point-size").oninput = redraw;
  $("#camera-size").oninput = () => { buildFrusta(); redraw(); };
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointerdown = (event) => { canvas.setPointerCapture(event.pointerId); dragged = 0; };
  canvas.onclick = (event) => dragged < 5 && select(cameraAt(event.clientX, event.clientY));
  canvas.onpointermove = ({ buttons, shiftKey, movementX, movementY }) => {
    if (!buttons) return;
    dragged += Math.hypot(movementX, movementY);
    if (buttons > 1 || shiftKey) {
      const { axes, focal } = eyeFrame(), step = orbit.distance / focal;
      orbit.target = plus(plus(orbit.target, axes[0], -movementX * step), axes[1], movementY * step);
    } else {
      orbit.yaw += movementX / 200;
      orbit.pitch = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, orbit.pitch + movementY / 200));
    }
    redraw();
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    orbit.distance = Math.max(1e-3, Math.min(100, orbit.distance * Math.exp(event.deltaY / 600)));
    redraw();
  };
  onkeydown = ({ key, target }) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key], all = data.names.length;
    if (key === "Escape") select(-1);
    else if (step && target.type !== "range") select((selected + step + all) % all);
  };
  $("#reset").click();
  new ResizeObserver(redraw).observe(canvas);
}

if (!gl) throw new Error($("#status").textContent = "This browser has no WebGL 2.");
{% include "webgl.js" %}
const program = useShaders(gl, VERTEX_SHADER, FRAGMENT_SHADER), cloud = gl.createBuffer(), frusta = gl.createBuffer();
gl.depthFunc(gl.LEQUAL);
gl.enableVertexAttribArray(0);
const bytes = data.points === null
  ? await (await ask("points", null)).arrayBuffer()
  : Uint8Array.from(atob(data.points), (letter) => letter.charCodeAt(0));
gl.bindBuffer(gl.ARRAY_BUFFER, cloud);
gl.bufferData(gl.ARRAY_BUFFER, bytes, gl.STATIC_DRAW);
count = bytes.byteLength / 16;
if (count < 20000) $("#point-size").value = 3;
buildFrusta();
listen();
