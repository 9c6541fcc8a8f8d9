// The editor: the sculpture, its history, and the requests that solve and save it.

const byId = (id) => document.getElementById(id);
const unpacked = (text, Type) => {
  const characters = atob(text), bytes = new Uint8Array(characters.length);
  for (let k = 0; k < bytes.length; k++) bytes[k] = characters.charCodeAt(k);
  return new Type(bytes.buffer);
};

async function ask(name, body) {
  const response = await fetch(name, { method: "POST", body });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function say(id, text, failed = false) {
  byId(id).textContent = text;
  byId(id).classList.toggle("error", failed);
}

class Editor {
  sculpture = start.latest;
  selected = null;
  anchored = [];
  #saved = JSON.stringify(start.saved);
  #history = [...new Set([this.#saved, this.#text])];
  #at = this.#history.length - 1;
  #vertices = [];
  #shown = {};
  #solving = false;

  get #text() { return JSON.stringify(this.sculpture); }
  get unsaved() { return this.#text !== this.#saved; }

  heightNear([x, y]) {
    const vertices = this.#vertices;
    let least = Infinity, height = 0;
    for (let k = 0; k < vertices.length; k += 3) {
      const distance = Math.hypot(vertices[k] - x, this.sculpture.size[1] - vertices[k + 1] - y);
      if (distance < least) [least, height] = [distance, vertices[k + 2]];
    }
    return Math.round(height);
  }

  select(index) {
    this.selected = index;
    this.render();
  }

  add(constraint) {
    this.selected = this.sculpture.constraints.push(constraint) - 1;
    this.changed();
    return constraint;
  }

  remove() {
    if (this.selected === null) return;
    this.sculpture.constraints.splice(this.selected, 1);
    this.selected = null;
    this.commit();
  }

  // During a gesture. `commit` ends it, as one step to undo.
  changed() {
    this.render();
    this.#solve();
  }

  commit() {
    if (this.#text !== this.#history[this.#at]) this.#history.splice(++this.#at, Infinity, this.#text);
    this.changed();
  }

  travel(steps) {
    this.commit();
    if (!this.#history[this.#at + steps]) return;
    const count = this.sculpture.constraints.length;
    this.sculpture = JSON.parse(this.#history[this.#at += steps]);
    if (this.sculpture.constraints.length !== count) this.selected = null;
    this.changed();
  }

  // One request at a time, always for the newest state: a draft at once, and the finer mesh when the gesture is over.
  async #solve() {
    if (this.#solving) return;
    this.#solving = true;
    byId("surface").ariaBusy = true;
    try {
      while (this.#shown.text !== this.#text || (this.#shown.draft && this.#text === this.#history[this.#at])) {
        this.#shown = { text: this.#text, draft: this.#shown.text !== this.#text };
        this.#show(await ask(this.#shown.draft ? "draft" : "solve", this.#text));
      }
    } catch (error) {
      this.#shown = {};
      say("status", error instanceof TypeError ? "resect has stopped. Save downloads your constraints." : error.message, true);
    }
    byId("surface").ariaBusy = this.#solving = false;
  }

  #show(mesh) {
    const triangles = unpacked(mesh.triangles, Uint32Array), loose = mesh.anchored.length;
    this.#vertices = unpacked(mesh.vertices, Float32Array);
    this.anchored = this.sculpture.constraints.length ? mesh.anchored : [];
    surface?.show(this.#vertices, triangles);
    const note = this.anchored.length ? ` · ${loose} ${loose > 1 ? "pieces have" : "piece has"} no height` : "";
    const count = `${(triangles.length / 3).toLocaleString("en")} triangles`;
    say("status", surface ? count + note : `${count}. This browser has no WebGL 2 to show them.`, !surface);
    drawing.render();
  }

  // `action` is save or export. Returns whether it worked.
  async write(action) {
    drawing.finish();
    const text = this.#text;
    try {
      const name = await ask(action, text);
      this.#saved = text;
      this.render();
      say("saved", `${action === "save" ? "Saved" : "Saved, and wrote"} ${name}`);
      return true;
    } catch (error) {
      const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
      Object.assign(document.createElement("a"), { href, download: start.file }).click();
      say("saved", `Could not ${action} (${error.message}), so the constraints were downloaded.`, true);
      return false;
    }
  }

  render() {
    const chosen = this.sculpture.constraints[this.selected], isHeight = chosen?.kind === "height";
    byId("undo").disabled = this.#at === 0;
    byId("redo").disabled = this.#at === this.#history.length - 1;
    byId("delete").hidden = !chosen;
    byId("height-field").hidden = !isHeight;
    for (const input of isHeight ? heightInputs : []) {
      if (input.valueAsNumber !== chosen.height && input.value !== "" || input !== document.activeElement) input.value = chosen.height;
    }
    byId("resolution").value = this.sculpture.resolution;
    say("hint", isHeight ? "Higher is nearer to you." : TOOLS[drawing.tool].hint);
    say("saved", this.unsaved ? "Unsaved changes" : "");
    for (const button of byId("tools").children) button.ariaPressed = button.dataset.tool === drawing.tool;
    drawing.render();
  }
}

const editor = new Editor(), drawing = new Drawing(byId("photo"), editor);
const gl = byId("surface").getContext("webgl2");
const surface = gl && new SurfaceView(byId("surface"), gl, start.latest.size, document.querySelector("image").href.baseVal);
const heightInputs = [byId("height-slider"), byId("height")];

function useTool(name) {
  drawing.finish();
  drawing.tool = name;
  if (name !== "select") editor.selected = null;
  editor.render();
}

function undo() {
  if (!drawing.sketch) return editor.travel(-1);
  drawing.sketch = drawing.sketch.length > 1 ? drawing.sketch.slice(0, -1) : null;
  drawing.render();
}

for (const [name, { key, color, hint }] of Object.entries(TOOLS)) {
  const button = byId("tools").appendChild(document.createElement("button"));
  Object.assign(button, { title: `${hint} (${key.toUpperCase()})`, onclick: () => useTool(name) }).dataset.tool = name;
  if (color) button.appendChild(document.createElement("i")).style.background = color;
  button.append(name[0].toUpperCase() + name.slice(1));
}
const looks = document.querySelectorAll("[data-look]");
for (const button of looks) {
  button.onclick = () => {
    for (const other of looks) other.ariaPressed = other === button;
    if (surface) Object.assign(surface, { look: button.dataset.look }).redraw();
  };
}
const reach = Math.ceil(0.6 * Math.max(...start.latest.size));
Object.assign(byId("height-slider"), { min: -reach, max: reach });
for (const input of heightInputs) {
  input.oninput = () => {
    if (!Number.isFinite(input.valueAsNumber)) return;
    editor.sculpture.constraints[editor.selected].height = input.valueAsNumber;
    editor.changed();
  };
  input.onchange = () => editor.commit();
}
byId("resolution").onchange = (event) => {
  editor.sculpture.resolution = Number(event.target.value);
  editor.commit();
};
byId("undo").onclick = undo;
byId("redo").onclick = () => editor.travel(1);
byId("delete").onclick = () => editor.remove();
byId("save").onclick = () => editor.write("save");
byId("export").onclick = () => editor.write("export");
byId("done").onclick = async () => {
  drawing.finish();
  if (editor.unsaved && !await editor.write("save")) return;
  await ask("done").catch(() => {});  // it may have stopped already
  say("saved", "The editor has closed. You can close this tab.");
  document.querySelectorAll("button").forEach((button) => button.disabled = true);
  document.querySelector("main").inert = true;
};
onkeydown = (event) => {
  const key = event.key.toLowerCase(), command = event.ctrlKey || event.metaKey;
  const actions = command
    ? { s: () => editor.write("save"), y: () => editor.travel(1), z: event.shiftKey ? () => editor.travel(1) : undo }
    : {
      ...Object.fromEntries(Object.entries(TOOLS).map(([name, tool]) => [tool.key, () => useTool(name)])),
      enter: drawing.sketch && (() => drawing.finish()),
      escape: () => {
        drawing.sketch = null;
        editor.select(null);
      },
      delete: () => editor.remove(),
      backspace: drawing.sketch ? undo : () => editor.remove(),
    };
  if (!actions[key] || event.altKey || (!command && event.target === byId("height"))) return;
  event.preventDefault();
  actions[key]();
};
onbeforeunload = (event) => { if (editor.unsaved) event.preventDefault(); };
looks[0].click();
editor.changed();
