// The surface in 3D, which can be turned.

{% include "webgl.js" %}

const VERTEX_SHADER = `#version 300 es
  layout(location = 0) in vec3 position;
  layout(location = 1) in vec3 normal;
  uniform mat3 turn;
  uniform vec3 center, scale;
  uniform float lift;  // of the grid's lines, so that the surface does not hide them
  out vec3 facing;
  out vec2 uv;
  void main() {
    vec3 seen = turn * (position - center) * scale;
    facing = turn * normal;
    uv = position.xy / center.xy * vec2(0.5, -0.5) + vec2(0, 1);
    gl_Position = vec4(seen.xy, -seen.z - lift, 1.0 - 0.5 * seen.z);
  }`;

const FRAGMENT_SHADER = `#version 300 es
  precision highp float;
  uniform sampler2D photo;
  uniform vec4 paint;  // a colour, and how much of it covers the photo
  in vec3 facing;
  in vec2 uv;
  out vec4 color;
  void main() {
    float light = max(dot(normalize(gl_FrontFacing ? facing : -facing), normalize(vec3(-0.25, 0.5, 0.8))), 0.0);
    color = vec4(mix(texture(photo, uv).rgb * (0.7 + 0.4 * light), paint.rgb * (0.25 + 0.75 * light), paint.a), 1);
  }`;

function vertexNormals(vertices, triangles) {
  const normals = new Float32Array(vertices.length);
  for (let t = 0; t < triangles.length; t += 3) {
    const a = 3 * triangles[t], b = 3 * triangles[t + 1], c = 3 * triangles[t + 2];
    for (let axis = 0; axis < 3; axis++) {
      const i = (axis + 1) % 3, j = (axis + 2) % 3;
      const area = (vertices[b + i] - vertices[a + i]) * (vertices[c + j] - vertices[a + j])
        - (vertices[b + j] - vertices[a + j]) * (vertices[c + i] - vertices[a + i]);
      normals[a + axis] += area;
      normals[b + axis] += area;
      normals[c + axis] += area;
    }
  }
  return normals;
}

function edgesOf(triangles) {
  const edges = new Uint32Array(2 * triangles.length);
  for (let k = 0; k < triangles.length; k++) {
    edges[2 * k] = triangles[k];
    edges[2 * k + 1] = triangles[k % 3 === 2 ? k - 2 : k + 1];
  }
  return edges;
}

class SurfaceView {
  look = "photo";
  #yaw = 0.5;
  #pitch = 0.3;
  #zoom = 1;
  #triangles = null;
  #range = [0, 0];
  #frame = 0;

  constructor(canvas, gl, size, pictureUrl) {
    Object.assign(this, { canvas, gl, size, program: useShaders(gl, VERTEX_SHADER, FRAGMENT_SHADER) });
    this.buffers = Array.from({ length: 4 }, () => gl.createBuffer());
    const picture = Object.assign(new Image(), { src: pictureUrl });
    picture.onload = () => {
      gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGB, gl.RGB, gl.UNSIGNED_BYTE, picture);
      gl.generateMipmap(gl.TEXTURE_2D);
      for (const axis of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, axis, gl.CLAMP_TO_EDGE);
      this.redraw();
    };
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = (event) => {
      if (!event.buttons) return;
      this.#yaw += event.movementX / 150;
      this.#pitch = Math.max(-1.57, Math.min(1.57, this.#pitch + event.movementY / 150));
      this.redraw();
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.#zoom = Math.max(0.2, Math.min(12, this.#zoom * Math.exp(-event.deltaY / 600)));
      this.redraw();
    };
    new ResizeObserver(() => this.redraw()).observe(canvas);
  }

  show(vertices, triangles) {
    const { gl, buffers } = this;
    [vertices, vertexNormals(vertices, triangles)].forEach((values, slot) => {
      gl.bindBuffer(gl.ARRAY_BUFFER, buffers[slot]);
      gl.bufferData(gl.ARRAY_BUFFER, values, gl.DYNAMIC_DRAW);
      gl.enableVertexAttribArray(slot);
      gl.vertexAttribPointer(slot, 3, gl.FLOAT, false, 0, 0);
    });
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, buffers[2]);
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, triangles, gl.DYNAMIC_DRAW);
    let low = Infinity, high = -Infinity;
    for (let k = 2; k < vertices.length; k += 3) {
      low = Math.min(low, vertices[k]);
      high = Math.max(high, vertices[k]);
    }
    this.#range = [low, high];
    this.#triangles = triangles;
    this.redraw();
  }

  redraw() {
    cancelAnimationFrame(this.#frame);
    if (this.#triangles) this.#frame = requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    const { gl, canvas, size } = this, [low, high] = this.#range;
    const uniform = (name) => gl.getUniformLocation(this.program, name);
    const width = Math.round(canvas.clientWidth * devicePixelRatio), height = Math.round(canvas.clientHeight * devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    const [cy, sy, cp, sp] = [this.#yaw, this.#pitch].flatMap((angle) => [Math.cos(angle), Math.sin(angle)]);
    gl.uniformMatrix3fv(uniform("turn"), true, [cy, 0, sy, sp * sy, cp, -sp * cy, -cp * sy, sp, cp * cy]);
    gl.uniform3f(uniform("center"), size[0] / 2, size[1] / 2, (low + high) / 2);
    const across = Math.hypot(...size, high - low), fit = 2.15 * this.#zoom * Math.min(width, height) / across;
    gl.uniform3f(uniform("scale"), fit / width, fit / height, 1 / across);
    gl.uniform4f(uniform("paint"), 0.93, 0.88, 0.8, this.look === "photo" ? 0 : 1);
    gl.uniform1f(uniform("lift"), 0);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, this.buffers[2]);
    gl.drawElements(gl.TRIANGLES, this.#triangles.length, gl.UNSIGNED_INT, 0);
    if (this.look !== "grid") return;
    gl.uniform4f(uniform("paint"), 0.2, 0.3, 0.5, 1);
    gl.uniform1f(uniform("lift"), 0.002);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, this.buffers[3]);
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, edgesOf(this.#triangles), gl.DYNAMIC_DRAW);
    gl.drawElements(gl.LINES, 2 * this.#triangles.length, gl.UNSIGNED_INT, 0);
  }
}
