// What a job's tasks printed, and the coordinator's notes on it.

import { h, heading, set } from "./dom.js";
import { clock, count } from "./format.js";

const SHOWN = 1000; // the last lines that match

export class Log {
  #lines = [];
  #drawn = "";
  #filter = set(h("input"), { type: "search", placeholder: "Filter", ariaLabel: "Filter the log", oninput: () => this.show() });
  #note = h("span.muted");
  #body = set(h("div.log-lines"), { tabIndex: 0 });
  element = h("section.card.log", heading("Log", this.#note, this.#filter), this.#body);

  add([, time, source, text]) {
    for (const line of text.replace(/\n$/, "").split("\n")) {
      this.#lines.push({ time, source: source || "coordinator", line });
    }
  }

  pick(attempt) {
    this.#filter.value = `${attempt} `;
    this.show();
    this.element.scrollIntoView({ block: "nearest" });
  }

  show() {
    const wanted = this.#filter.value.toLowerCase();
    if (this.#drawn === (this.#drawn = `${this.#lines.length} ${wanted}`)) return;
    const matches = ({ source, line }) => `${source} ${line} `.toLowerCase().includes(wanted);
    const found = wanted ? this.#lines.filter(matches) : this.#lines;
    const body = this.#body;
    const atEnd = body.scrollTop + body.clientHeight >= body.scrollHeight - 4;
    this.#note.textContent = found.length > SHOWN ? `The last ${count(SHOWN)} of ${count(found.length)} lines` : "";
    body.replaceChildren(...found.slice(-SHOWN).map(draw));
    if (!found.length) body.append(h("p.muted", wanted ? "No line matches." : "Nothing has been printed."));
    if (atEnd) body.scrollTop = body.scrollHeight;
  }
}

const draw = ({ time, source, line }) => h("div", h("span.muted", clock(time)), h("span.source", source), h("span", line));
