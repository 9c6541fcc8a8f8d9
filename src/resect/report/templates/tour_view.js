// A perspective view of an equirectangular video. WebGL may not read a video that was opened from disk, so the sphere
// is drawn on a plain canvas, in patches small enough for each to be affine.
const PATCH_COLUMNS = 144;
const PATCH_ROWS = 72;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];

/** A direction on the map, in the frame of a camera whose turn is the quaternion (w, x, y, z). */
function inCamera([w, ...axis], direction) {
  const once = cross(direction, axis);
  const twice = cross(once, axis);
  return direction.map((value, k) => value + 2 * (w * once[k] + twice[k]));
}

function sphereRay(column, row) {
  const longitude = (column / PATCH_COLUMNS - 0.5) * 2 * Math.PI;
  const latitude = (row / PATCH_ROWS - 0.5) * Math.PI;
  return [Math.cos(latitude) * Math.sin(longitude), Math.sin(latitude), Math.cos(latitude) * Math.cos(longitude)];
}

const patches = Array.from({ length: PATCH_COLUMNS * PATCH_ROWS }, (_, k) => {
  const [column, row] = [k % PATCH_COLUMNS, Math.floor(k / PATCH_COLUMNS)];
  const wider = row < PATCH_ROWS / 2 ? row + 1 : row; // the side nearer the equator, so that no gap is left
  const rays = [[0.5, row + 0.5], [0, wider], [1, wider], [0.5, row], [0.5, row + 1]];
  return { column, row, rays: rays.map(([across, down]) => sphereRay(column + across, down)) };
});
const picture = document.createElement("canvas");

function drawPanorama(canvas, video, turn, { heading, pitch, fov }) {
  [picture.width, picture.height] = [video.videoWidth, video.videoHeight];
  picture.getContext("2d").drawImage(video, 0, 0);
  const [width, height] = [(canvas.width = canvas.clientWidth), (canvas.height = canvas.clientHeight)];
  const context = canvas.getContext("2d");
  const ahead = inCamera(turn, [Math.cos(pitch) * Math.cos(heading), Math.cos(pitch) * Math.sin(heading), Math.sin(pitch)]);
  const right = inCamera(turn, [Math.sin(heading), -Math.cos(heading), 0]);
  const down = cross(ahead, right);
  const focal = Math.max(width, height) / 2 / Math.tan(fov / 2);
  const widest = Math.cos(Math.atan(Math.hypot(width, height) / 2 / focal) + 0.06);
  const project = (ray) => [right, down].map((axis) => (focal * dot(ray, axis)) / dot(ray, ahead));
  const [w, h] = [picture.width / PATCH_COLUMNS, picture.height / PATCH_ROWS];
  const pad = 0.08; // of a patch: neighbours overlap, which hides the joints
  for (const { column, row, rays } of patches) {
    if (dot(rays[0], ahead) < widest) continue;
    const [middle, left, far, top, bottom] = rays.map(project);
    const axes = [far[0] - left[0], far[1] - left[1], bottom[0] - top[0], bottom[1] - top[1]];
    context.setTransform(...axes, middle[0] + width / 2, middle[1] + height / 2);
    const side = 1 + 2 * pad;
    context.drawImage(picture, (column - pad) * w, (row - pad) * h, side * w, side * h, -side / 2, -side / 2, side, side);
  }
}
