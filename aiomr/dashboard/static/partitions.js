// A chart of each reducer's input size.

import { h, heading, set } from "./dom.js";
import { count, plural, size } from "./format.js";
import { along, Painter, withTip } from "./paint.js";

const HEIGHT = 130;
const AXIS = 18;

export class Partitions {
  #canvas = set(h("canvas"), { role: "application", ariaLabel: "Pairs for each reducer. The arrow keys move between reducers." });
  #note = h("span.muted");
  #caption = h("p.muted.lines");
  #columns = []; // where there are more reducers than fit, each column shows the largest of its own

  constructor(history) {
    this.history = history;
    const chart = withTip(this.#canvas, {
      at: x => this.#columns[Math.floor(x / this.pitch)],
      describe,
      place: ({ index }) => [((index + 0.5) * this.#canvas.clientWidth) / this.reducers, HEIGHT - AXIS],
      move: (attempt, key) => {
        const known = [...history.partitions.values()].sort((a, b) => a.index - b.index);
        return along(known, known.findIndex(other => other.index === attempt?.index), key);
      },
    });
    this.element = h("section.card.partitions", heading("Partitions", this.#note), chart, this.#caption);
  }

  show(reducers) {
    const known = [...this.history.partitions.values()].sort((a, b) => a.read - b.read);
    this.element.hidden = !known.length;
    if (!known.length) return;
    const [largest, middle] = [known.at(-1), known[(known.length - 1) >> 1]];
    const soFar = known.length < reducers ? `, ${count(known.length)} of ${count(reducers)} so far` : "";
    this.#note.textContent = `Pairs for each reducer${soFar}`;
    const caption = `Median ${count(middle.read)}. Largest ${count(largest.read)}, on reducer ${largest.index}. ${topKey(largest)}`;
    if (this.#caption.textContent !== caption) this.#caption.textContent = caption;

    const width = this.#canvas.clientWidth;
    const columns = Math.min(reducers, Math.floor(width / 2));
    this.reducers = reducers;
    this.pitch = width / columns;
    this.#columns = [];
    for (const attempt of known) this.#columns[Math.floor((attempt.index * columns) / reducers)] = attempt;
    this.#draw(new Painter(this.#canvas, width, HEIGHT), width, largest, reducers);
  }

  #draw(painter, width, largest, reducers) {
    const floor = HEIGHT - AXIS;
    const thickness = Math.min(64, this.pitch > 4 ? 0.8 * this.pitch : this.pitch);
    painter.box(0, floor, width, 1, "line");
    this.#columns.forEach((attempt, at) => {
      const height = attempt.read && Math.max(1, (floor * attempt.read) / largest.read);
      const middle = (at + 0.5) * this.pitch;
      painter.box(middle - thickness / 2, floor - height, thickness, height, "reduce", attempt.wrote === undefined ? 0.45 : 1);
      if (this.pitch >= 22) painter.text(`${attempt.index}`, middle, floor + 11, "muted", { align: "center" });
    });
    if (this.pitch < 22) {
      painter.text("0", 0, floor + 11, "muted");
      painter.text(count(reducers - 1), width, floor + 11, "muted", { align: "right" });
    }
  }
}

const topKey = ({ topKey, topValues, read }) =>
  topValues > Math.max(1, read / 100) ? `Its largest key, ${topKey}, has ${count(topValues)} values.` : "";

const describe = attempt =>
  [`Reducer ${attempt.index}`, plural(attempt.read, "pair"), attempt.bytes && size(attempt.bytes), topKey(attempt)];
