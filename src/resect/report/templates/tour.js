const element = (id) => document.getElementById(id);
const [video, view, map, slider] = ["video", "view", "map", "time"].map(element);
const [FIRST, LAST] = [tour.times[0], tour.times.at(-1)];
const LOOK_AHEAD = 1.5; // seconds after a junction, at which a branch's direction is taken
const STAY = 0.1; // how much better than going on, in the cosine of its angle, a branch must be
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The last pose at or before a time. */
function poseAt(time) {
  let [low, high] = [0, tour.times.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (tour.times[middle] <= time + 1e-3) low = middle;
    else high = middle - 1;
  }
  return low;
}
const placeAt = (time) => tour.places[poseAt(time)];
const courseAt = (time) => tour.courses[poseAt(time)];

// The heading is on the map. It turns with the path, so that the visitor keeps looking to the same side of it.
const look = { heading: courseAt(FIRST), pitch: 0, fov: Math.PI / 2 };
let time = FIRST;
let sense = 1; // or -1, along the video backwards
let playing = false;
let passed = null; // the junction just left, which is not offered again at once
let shown = FIRST; // the time of the frame on the screen

const inBox = drawMap(map, placeAt);
const sounds = tour.sounds.map((sound) => {
  const audio = document.body.appendChild(Object.assign(new Audio(sound.file), { loop: true }));
  return { ...sound, audio };
});

function draw() {
  const place = placeAt(time);
  element("here").setAttribute("transform", `translate(${inBox(place)}) rotate(${(-look.heading * 180) / Math.PI})`);
  slider.value = time;
  for (const sound of sounds) {
    const away = sound.place ? Math.hypot(place[0] - sound.place[0], place[1] - sound.place[1]) / sound.reach : 0;
    sound.audio.volume = sound.volume * clamp(1 - away, 0, 1) ** 2;
  }
  if (tour.panoramic && video.readyState >= video.HAVE_CURRENT_DATA) {
    drawPanorama(view, video, tour.turns[poseAt(shown)], look);
  }
}

function setPlaying(on) {
  playing = on;
  element("play").textContent = on ? "Pause" : "Play";
  // A pause that interrupts a start rejects it, which is no fault.
  if (on && sense > 0) video.play().catch(() => {});
  else video.pause();
  if (on) for (const { audio } of sounds) audio.play().catch(() => {});
}

function goTo(newTime, newSense) {
  [time, sense] = [clamp(newTime, FIRST, LAST), newSense];
  video.currentTime = time + 5e-4; // past rounding, into the frame
  look.heading = courseAt(time) + (sense < 0 ? Math.PI : 0);
  setPlaying(playing);
  draw();
}

/** How well leaving at a time, in a sense, agrees with where the visitor faces. */
function appeal(start, way) {
  const end = clamp(start + way * LOOK_AHEAD, FIRST, LAST);
  if (Math.abs(end - start) < LOOK_AHEAD / 3) return -Infinity;
  const [from, to] = [placeAt(start), placeAt(end)];
  return Math.cos(Math.atan2(to[1] - from[1], to[0] - from[0]) - look.heading);
}

/** Only a panorama can be walked backwards: an ordinary camera would face the wrong way. */
function takeJunction(passes, arrival) {
  let best = { start: arrival, way: sense, value: appeal(arrival, sense) + STAY };
  for (const start of passes) {
    for (const way of tour.panoramic ? [1, -1] : [1]) {
      if (appeal(start, way) > best.value) best = { start, way, value: appeal(start, way) };
    }
  }
  passed = best.start;
  if (best.start === arrival && best.way === sense) return;
  const heading = look.heading;
  goTo(best.start, best.way);
  if (tour.panoramic) look.heading = heading;
}

function advance(seconds) {
  const before = time;
  time = clamp(sense > 0 ? video.currentTime : time - seconds, FIRST, LAST);
  if (sense < 0 && !video.seeking) video.currentTime = time; // browsers play only forwards
  look.heading += courseAt(time) - courseAt(before);
  for (const passes of tour.junctions) {
    const arrival = passes.find((pass) => pass !== passed && (pass - before) * sense > 0 && (time - pass) * sense >= 0);
    if (arrival !== undefined) return takeJunction(passes, arrival);
  }
  if (Math.abs(time - passed) > LOOK_AHEAD / 3) passed = null;
  if (sense > 0 ? time >= LAST || video.ended : time <= FIRST) setPlaying(false);
}

let lastTick = 0;
function tick(now) {
  if (playing && !(sense > 0 && video.seeking)) {
    advance(Math.min((now - lastTick) / 1000, 0.25));
    if (!tour.panoramic) draw();
  }
  lastTick = now;
  requestAnimationFrame(tick);
}

// A frame is drawn with its own pose, or the view would shake.
function frameShown(_, { mediaTime }) {
  shown = mediaTime;
  draw();
  video.requestVideoFrameCallback(frameShown);
}

function turnBy(left, up) {
  look.heading += left;
  look.pitch = clamp(look.pitch + up, -1.5, 1.5);
  draw();
}

element("play").onclick = () => {
  if (!playing && tour.panoramic) sense = Math.cos(look.heading - courseAt(time)) < -0.5 ? -1 : 1;
  if (!playing && (sense > 0 ? time >= LAST : time <= FIRST)) goTo(FIRST, 1);
  setPlaying(!playing);
};
slider.oninput = () => goTo(slider.valueAsNumber, 1);
map.onclick = (event) => {
  const click = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
  const gaps = tour.places.map(inBox).map(([x, y]) => Math.hypot(x - click.x, y - click.y));
  goTo(tour.times[gaps.reduce((best, gap, k) => (gap < gaps[best] ? k : best), 0)], 1);
};

let grip = null;
view.onpointerdown = (event) => {
  view.setPointerCapture(event.pointerId);
  grip = event;
};
view.onpointermove = (event) => {
  if (!grip) return;
  const rate = look.fov / Math.max(view.clientWidth, view.clientHeight);
  turnBy((event.clientX - grip.clientX) * rate, (event.clientY - grip.clientY) * rate);
  grip = event;
};
view.onpointerup = view.onpointercancel = () => (grip = null);
view.onwheel = (event) => {
  look.fov = clamp(look.fov * Math.exp(event.deltaY / 1000), 0.5, 2);
  draw();
};
onkeydown = (event) => {
  const step = Math.PI / 24;
  const turn = { ArrowLeft: [step, 0], ArrowRight: [-step, 0], ArrowUp: [0, step], ArrowDown: [0, -step] }[event.key];
  if (turn) turnBy(...turn);
  else if (event.key === " ") element("play").click();
  else return;
  event.preventDefault();
};
onresize = video.onloadeddata = video.onseeked = draw;
video.onerror = () => (element("status").textContent = `The video ${decodeURIComponent(tour.video)} cannot be played.`);

Object.assign(slider, { min: FIRST, max: LAST });
video.src = tour.video;
video.requestVideoFrameCallback(frameShown);
goTo(FIRST, 1);
requestAnimationFrame(tick);
