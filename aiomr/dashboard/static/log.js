// What a job's tasks printed, and the coordinator's notes on it.

import { h, heading, keyed, patch, set } from "./dom.js";
import { clock, count } from "./format.js";
import { interpret, plain, styled } from "./terminal.js";

const PAGE = 1000; // lines shown at first, and added by each request for earlier ones

export const logAddress = (id, filter) => `#${id}${filter && `?${new URLSearchParams({ log: filter })}`}`;

export class Log {
  #lines = [];
  #pens = new Map(); // by source
  #limit = PAGE;
  #first = 0; // the first of the matching lines that is shown
  #drawn = "";
  #filter = set(h("input"), { type: "search", placeholder: "Filter", ariaLabel: "Filter the log", oninput: () => this.#typed() });
  #note = h("span.muted");
  #earlier = set(h("button.earlier", "Show earlier lines"), { hidden: true, onclick: () => this.#showEarlier() });
  #body = set(h("div.log-lines"), { tabIndex: 0 });
  element = h("section.card.log", heading("Log", this.#note, this.#earlier, this.#filter), this.#body);

  constructor(id) {
    this.id = id;
  }

  add([, time, source, text]) {
    if (!this.#pens.has(source)) this.#pens.set(source, {});
    for (const line of text.replace(/\n$/, "").split("\n")) {
      const runs = interpret(line, this.#pens.get(source));
      this.#lines.push({ number: this.#lines.length, time, source: source || "coordinator", runs });
    }
  }

  // The address has changed.
  filter(text) {
    if (text === this.#filter.value) return;
    this.#filter.value = text;
    this.#refilter();
    if (text) this.element.scrollIntoView({ block: "nearest" });
  }

  // Lines leave at the top only while the reader follows the end, and has selected nothing.
  show(follows = this.#isAtEnd() && !this.#hasSelection()) {
    const wanted = this.#filter.value.trim();
    if (this.#drawn === (this.#drawn = `${this.#lines.length} ${this.#limit} ${wanted}`)) return;
    const pattern = matcher(wanted);
    const found = wanted ? this.#lines.filter(({ source, runs }) => pattern.test(`${source} ${plain(runs)}`)) : this.#lines;
    if (follows) this.#first = Math.max(0, found.length - this.#limit);
    const shown = found.slice(this.#first);
    this.#note.textContent = this.#first ? `The last ${count(shown.length)} of ${count(found.length)} lines` : "";
    this.#earlier.hidden = !this.#first;
    const nothing = !found.length && h("p.muted", wanted ? "No line matches." : "Nothing has been printed.");
    patch(this.#body, h("div", shown.map(draw), nothing));
    if (follows) this.#body.scrollTop = this.#body.scrollHeight;
  }

  #typed() {
    history.replaceState(null, "", logAddress(this.id, this.#filter.value));
    this.#refilter();
  }

  #refilter() {
    this.#limit = PAGE;
    this.show(true);
  }

  #showEarlier() {
    const height = this.#body.scrollHeight;
    this.#limit += PAGE;
    this.#first = Math.max(0, this.#first - PAGE);
    this.show(false);
    this.#body.scrollTop = this.#body.scrollHeight - height - this.#body.clientHeight / 2;
    if (this.#earlier.hidden) this.#body.focus();
  }

  #isAtEnd() {
    return this.#body.scrollTop + this.#body.clientHeight >= this.#body.scrollHeight - 4;
  }

  #hasSelection() {
    return !getSelection().isCollapsed && this.#body.contains(getSelection().anchorNode);
  }
}

// A number matches only whole, so that map-1 does not find map-10.
function matcher(text) {
  const literal = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(`${/^\d/.test(text) ? "(?<!\\d)" : ""}${literal}${/\d$/.test(text) ? "(?!\\d)" : ""}`, "i");
}

const draw = ({ number, time, source, runs }) =>
  keyed(number, h("div", h("span.muted", clock(time)), h("span.source", source), h("span", styled(runs))));
