// Every attempt as a bar on its worker's lanes. A canvas, since there may be very many.

import { h, heading, region, set } from "./dom.js";
import { count, duration, percent, plural, size } from "./format.js";
import { MAX_ATTEMPTS, story } from "./history.js";
import { along, CATEGORIES, darkMode, Painter, swatch, withTip } from "./paint.js";

const AXIS = 22;
const GAP = 10; // between workers
const MARGIN = 10;
const TITLE = 16;
const STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];

export class Timeline {
  #canvas = set(h("canvas"), { role: "application" });
  #legend = region("div.legend", categories => categories.map(swatch));
  #note = h("span.muted");
  #reset = set(h("button", "Show all"), { hidden: true, onclick: () => this.#zoomTo(null) });
  #zoom = null;
  #drag = null;
  #rows = []; // each lane, with its top

  constructor(history, onPick) {
    this.history = history;
    const chart = withTip(this.#canvas, {
      at: (x, y) => this.#at(x, y),
      describe,
      place: attempt => this.#place(attempt),
      move: (attempt, key) => this.#move(attempt, key),
      press: (attempt, key) => {
        if (key === "Enter") onPick(attempt.name);
        else if (key === "+") this.#zoomTo([attempt.start - attempt.seconds, attempt.start + Math.max(2 * attempt.seconds, 0.01)]);
        else if (key === "-") this.#zoomTo(null);
        return ["Enter", "+", "-"].includes(key);
      },
    });
    this.element = h("section.card.timeline", heading("Timeline", this.#note, this.#reset), chart, this.#legend);
    this.#canvas.onpointerdown = event => {
      this.#canvas.setPointerCapture(event.pointerId);
      this.#drag = [event.offsetX, event.offsetX];
    };
    this.#canvas.onpointermove = event => {
      if (!this.#drag) return;
      this.#drag[1] = event.offsetX;
      this.#draw();
    };
    this.#canvas.onpointercancel = () => (this.#drag = null);
    this.#canvas.onpointerup = event => {
      const [from, to] = (this.#drag ?? [0, 0]).sort((a, b) => a - b);
      const picked = this.#at(event.offsetX, event.offsetY);
      this.#drag = null;
      if (to - from > 5) this.#zoomTo([this.#time(from), Math.max(this.#time(to), this.#time(from) + 0.01)]);
      else if (picked) onPick(picked.name);
    };
  }

  show(began, ended) {
    const { attempts, workers, cut } = this.history;
    this.whole = [began, Math.max(ended, began + 0.01)];
    const summary = `${plural(attempts.length, "attempt")} on ${plural(workers.size, "worker")}`;
    this.#canvas.ariaLabel = `${summary}. The arrow keys move between attempts, Enter shows the log, and + and - zoom.`;
    this.#note.textContent = `${cut ? `The first ${count(MAX_ATTEMPTS)} attempts` : summary}. Drag to zoom.`;
    const used = new Set(attempts.map(attempt => attempt.category));
    this.#legend.show(Object.keys(CATEGORIES).filter(category => used.has(category)), darkMode.matches);
    this.element.hidden = !attempts.length;
    if (attempts.length) this.#draw();
  }

  #zoomTo(span) {
    this.#zoom = span;
    this.#reset.hidden = !span;
    this.#draw();
  }

  #x(time) {
    return this.left + (time - this.from) * this.scale;
  }

  #time(x) {
    return this.from + (Math.min(Math.max(x, this.left), this.right) - this.left) / this.scale;
  }

  #at(x, y) {
    const row = this.#rows.find(row => y >= row.top && y < row.top + this.pitch);
    const within = slack => row?.lane.find(a => x >= this.#x(a.start) - slack && x <= this.#x(a.start + a.seconds) + slack);
    return x >= this.left ? (within(0) ?? within(7)) : undefined;
  }

  #place(attempt) {
    const { top } = this.#rows.find(row => row.lane.includes(attempt));
    const middle = this.#x(attempt.start + attempt.seconds / 2);
    return [Math.min(Math.max(middle, this.left), this.right), top + this.pitch / 2];
  }

  // Left and right go along a lane, and up and down to the next lane's attempt that began nearest in time.
  #move(attempt, key) {
    const at = Math.max(0, this.#rows.findIndex(row => row.lane.includes(attempt)));
    const step = { ArrowUp: -1, ArrowDown: 1 }[key];
    const { lane } = this.#rows[at + (step ?? 0)] ?? this.#rows[at];
    if (!step || !attempt) return along(lane, lane.indexOf(attempt), key);
    const distance = other => Math.abs(other.start - attempt.start);
    return lane.reduce((nearest, other) => (distance(other) < distance(nearest) ? other : nearest));
  }

  #draw() {
    const width = this.#canvas.clientWidth;
    const workers = [...this.history.workers].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
    const lanes = workers.reduce((total, [, own]) => total + own.length, 0);
    const [from, to] = this.#zoom ?? this.whole;
    const longest = Math.max(...workers.map(([name]) => name.length));
    const title = 7.5 * longest + 16 > width / 4 ? TITLE : 0; // a long name stands above its lanes
    const left = title ? MARGIN : 7.5 * longest + 16;
    const right = width - MARGIN;
    const pitch = Math.max(3, Math.min(24, Math.floor(640 / lanes)));
    Object.assign(this, { from, left, right, pitch, scale: (right - left) / (to - from) });

    const bandHeight = own => title + Math.max(own.length * pitch, 12) + GAP;
    const height = workers.reduce((total, [, own]) => total + bandHeight(own), AXIS);
    const painter = new Painter(this.#canvas, width, height);
    this.#drawAxis(painter, to, height);
    this.#rows = [];
    let top = AXIS;
    for (const [name, own] of workers) {
      painter.box(0, top, width, 1, "line");
      painter.text(name, 0, top + (title ? title - 4 : bandHeight(own) / 2), "text", { font: "12px", room: title ? width : left - 8 });
      this.#rows.push(...own.map((lane, at) => ({ lane, top: top + title + GAP / 2 + at * pitch + 1 })));
      top += bandHeight(own);
    }
    this.#drawAttempts(painter);
    if (this.#drag) painter.box(this.#drag[0], AXIS, this.#drag[1] - this.#drag[0], height, "text", 0.15);
  }

  #drawAxis(painter, to, height) {
    const least = 80 / this.scale;
    const step = STEPS.find(step => step >= least) ?? 3600 * Math.ceil(least / 3600);
    const began = this.whole[0];
    for (let n = Math.ceil((this.from - began) / step); began + n * step <= to; n++) {
      const x = Math.round(this.#x(began + n * step));
      painter.box(x, AXIS - 4, 1, height, "line");
      const label = tick(n * step);
      if (x + 3 * label.length < this.right + MARGIN) painter.text(label, x, 8, "muted", { align: "center" });
    }
  }

  #drawAttempts(painter) {
    const height = this.pitch - (this.pitch > 8 ? 3 : 1);
    const marked = new Map();
    for (const { lane, top } of this.#rows) {
      let painted = 0; // plain bars within one pixel are drawn once
      for (const attempt of lane) {
        const start = Math.max(this.#x(attempt.start), this.left);
        const end = Math.min(this.#x(attempt.start + attempt.seconds), this.right);
        const { sign, hollow } = CATEGORIES[attempt.category];
        if (end < start || (!sign && end < painted)) continue;
        const [x, width] = [Math.floor(start), Math.max(1, Math.floor(end) - Math.floor(start) - (end - start > 4))];
        painted = x + width;
        painter.bar(attempt.category, x, top, width, height, attempt.fraction);
        if (sign) marked.set(attempt, { start, end, y: top + height / 2 });
        const label = sign ? attempt.name : attempt.task;
        const room = 6.2 * label.length + 6;
        if (height >= 13 && width > room + (sign ? 36 : 2)) {
          if (sign) painter.box(x + 2, top + 3, room, height - 6, "card");
          const pale = sign || hollow || attempt.fraction * width < room;
          painter.text(label, x + 5, top + height / 2 + 0.5, pale ? "text" : "on-bar");
        }
      }
    }
    for (const [attempt, { start, y }] of marked) {
      const original = marked.get(attempt.original);
      for (let at = Math.min(y, original?.y); at < Math.max(y, original?.y); at += 6) {
        painter.box(start - 1, at, 2, 3, "backup");
      }
    }
    for (const [attempt, { start, end, y }] of marked) painter.sign(attempt.category, Math.max(end - 11, (start + end) / 2), y);
  }
}

function tick(seconds) {
  seconds = Math.round(seconds * 100) / 100;
  const parts = [[Math.floor(seconds / 3600), "h"], [Math.floor(seconds / 60) % 60, "min"], [+(seconds % 60).toFixed(2), "s"]];
  return parts.filter(([n]) => n).map(part => part.join(" ")).join(" ") || "0";
}

function describe(attempt) {
  return [
    `${attempt.name} on ${attempt.worker}`,
    [duration(attempt.seconds), attempt.bytes && size(attempt.bytes), attempt.end === null && `${percent(attempt.fraction)} done`]
      .filter(Boolean)
      .join(", "),
    attempt.wrote !== undefined && `${count(attempt.read)} in, ${count(attempt.wrote)} out`,
    story(attempt),
  ];
}
