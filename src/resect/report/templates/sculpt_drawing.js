// Drawing and moving constraints on the photo. It changes the editor's sculpture, and tells the editor so.

const SNAP = 9;  // screen pixels

class Drawing {
  tool = "height";
  sketch = null;  // the points of a line that is not finished
  #hover = null;
  #drag = null;

  constructor(svg, editor) {
    Object.assign(this, { svg, editor, size: editor.sculpture.size });
    const margin = 0.03 * Math.max(...this.size);
    this.whole = [-margin, -margin, this.size[0] + 2 * margin, this.size[1] + 2 * margin];
    this.box = this.whole;
    svg.onpointerdown = (event) => this.#press(event);
    svg.onpointermove = (event) => {
      this.#hover = this.#onPhoto(this.#place(event));
      this.#drag?.move(this.#place(event), event);
      if (this.sketch) this.render();
    };
    svg.onpointerup = svg.onpointercancel = () => {
      this.#drag?.release();
      this.#drag = null;
    };
    svg.oncontextmenu = (event) => event.preventDefault();
    svg.onwheel = (event) => {
      event.preventDefault();
      const [x, y] = this.#place(event), [left, top, width, height] = this.box;
      const scale = Math.max(Math.exp(event.deltaY / 500), this.whole[2] / 40 / width);
      const box = [x + (left - x) * scale, y + (top - y) * scale, width * scale, height * scale];
      this.box = box[2] < this.whole[2] ? box : this.whole;
      this.render();
    };
    new ResizeObserver(() => this.render()).observe(svg);
  }

  get #pixel() { return 1 / this.svg.getScreenCTM().a; }

  #place(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    return [x, y];
  }

  #onPhoto(point) { return point.map((value, axis) => Math.round(10 * Math.max(0, Math.min(this.size[axis], value))) / 10); }

  #near(a, b) { return Math.hypot(a[0] - b[0], a[1] - b[1]) < SNAP * this.#pixel; }

  #press(event) {
    const { editor } = this, place = this.#place(event), point = event.target.dataset.point;
    const index = Number(event.target.closest("[data-index]")?.dataset.index), hit = editor.sculpture.constraints[index];
    document.activeElement.blur();
    this.svg.setPointerCapture(event.pointerId);
    if (!event.button && hit && !this.sketch && (this.tool === "select" || hit.points.length === 1)) {
      editor.select(index);
      this.#drag = point === "tip" ? this.#aiming(hit) : this.#moving(hit, point, place);
    } else if (event.button || this.tool === "select") {
      if (!event.button) editor.select(null);
      this.#drag = this.#panning(place);
    } else if (this.tool === "normal") {
      this.#drag = this.#aiming(editor.add({ kind: "normal", points: [this.#onPhoto(place)], normal: [0, 0, 1] }));
    } else {
      this.#drag = this.#sketching(this.#onPhoto(place));
    }
  }

  #panning(from) {
    const move = ([x, y]) => {
      this.box = [this.box[0] + from[0] - x, this.box[1] + from[1] - y, this.box[2], this.box[3]];
      this.render();
    };
    return { move, release() {} };
  }

  #aiming(constraint) {
    const move = ([x, y]) => {
      const [[x0, y0]] = constraint.points, reach = Math.max(NEEDLE * this.#pixel, Math.hypot(x - x0, y - y0) / 0.985);
      const right = (x - x0) / reach, up = (y0 - y) / reach;
      constraint.normal = [right, up, Math.sqrt(1 - right * right - up * up)].map((value) => Number(value.toFixed(4)));
      this.editor.changed();
    };
    return { move, release: () => this.editor.commit() };
  }

  // One point, with any that lies on it, or else all of them.
  #moving(constraint, point, from) {
    const before = constraint.points;
    const move = ([x, y]) => {
      constraint.points = before.map((own) => point === undefined || String(own) === String(before[point])
        ? this.#onPhoto([own[0] + x - from[0], own[1] + y - from[1]]) : own);
      this.editor.changed();
    };
    return { move, release: () => this.editor.commit() };
  }

  // A drag is a whole line, unless clicks have begun one. A second click on the last point, or on the first, ends it.
  #sketching(from) {
    const begun = this.sketch !== null, repeated = begun && this.#near(from, this.sketch.at(-1));
    let dragged = false;
    this.editor.select(null);
    if (!repeated) this.sketch = [...(this.sketch ?? []), from];
    this.render();
    const move = (place) => {
      if ((dragged ||= !this.#near(from, place))) this.sketch?.push(this.#onPhoto(place));
    };
    const release = () => {
      const ended = this.#closes() || (dragged ? !begun : repeated);
      if (ended || this.tool === "height") this.finish();
    };
    return { move, release };
  }

  #closes() { return this.sketch?.length > 3 && this.#near(this.sketch[0], this.sketch.at(-1)); }

  finish() {
    if (!this.sketch) return;
    const kind = this.tool, { area } = TOOLS[kind], loop = this.#closes();
    const points = simplified(loop ? [...this.sketch.slice(0, -1), this.sketch[0]] : this.sketch, 0.7 * this.#pixel);
    if (area && loop) points.pop();
    this.sketch = null;
    if (kind === "height") this.editor.add({ kind, points, height: this.editor.heightNear(points[0]) });
    else if (points.length >= (area ? 3 : 2)) this.editor.add({ kind, points });
    this.editor.commit();
  }

  render() {
    this.svg.setAttribute("viewBox", this.box.join(" "));
    this.svg.dataset.tool = this.tool;
    const { sculpture, selected, anchored } = this.editor, pixel = this.#pixel;
    const marks = sculpture.constraints.map((constraint, index) => mark(constraint, index, index === selected, pixel));
    if (this.sketch) marks.push(mark({ kind: this.tool, points: [...this.sketch, this.#hover ?? this.sketch[0]] }, null, false, pixel));
    const notes = anchored.map(([x, y]) => label([x - 10 * pixel, y + 12 * pixel], "no height", pixel, { color: "#fff", "text-anchor": "middle" }));
    this.svg.querySelector("#marks").replaceChildren(...marks, ...notes);
  }
}
