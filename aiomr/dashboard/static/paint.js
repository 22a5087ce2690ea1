// Draws attempts. Each unusual category has its own sign and texture, so none depends on colour alone.

import { h, keyed } from "./dom.js";

export const CATEGORIES = {
  map: { label: "map" },
  reduce: { label: "reduce" },
  cached: { label: "from the cache", hollow: true },
  closing: { label: "publish or clean up" },
  straggler: { label: "straggler", sign: "…", texture: "upright" },
  backup: { label: "backup", sign: "»", texture: "dotted" },
  failed: { label: "failed", sign: "×", texture: "slanted" },
  lost: { label: "lost", sign: "?", texture: "crossed" },
  stopped: { label: "stopped", hollow: true },
};

const TEXTURES = {
  upright: "M3 0v6",
  dotted: "M2 3h1.5",
  slanted: "M0 6L6 0",
  crossed: "M0 6L6 0M0 0L6 6",
};

export class Painter {
  #colours = new Map();
  #patterns = new Map();

  // Clears the canvas, and sizes it in CSS pixels.
  constructor(canvas, width, height) {
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    canvas.style.height = `${height}px`;
    this.context = canvas.getContext("2d");
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.textBaseline = "middle";
    this.style = getComputedStyle(document.body);
    this.family = this.style.fontFamily;
  }

  colour(name) {
    if (!this.#colours.has(name)) this.#colours.set(name, this.style.getPropertyValue(`--${name}`));
    return this.#colours.get(name);
  }

  box(x, y, width, height, colour, alpha = 1) {
    this.context.globalAlpha = alpha;
    this.context.fillStyle = this.colour(colour);
    this.context.fillRect(x, y, width, height);
    this.context.globalAlpha = 1;
  }

  text(text, x, y, colour, { align = "left", font = "11px", room = Infinity } = {}) {
    Object.assign(this.context, { font: `${font} ${this.family}`, textAlign: align, fillStyle: this.colour(colour) });
    let shown = text;
    for (let kept = text.length >> 1; kept > 0 && this.context.measureText(shown).width > room; kept--) {
      shown = `${text.slice(0, kept - 1)}…${text.slice(-kept)}`; // names of hosts differ at their ends
    }
    this.context.fillText(shown, x, y);
  }

  // A running attempt is pale beyond the `fraction` that it has done.
  bar(category, x, y, width, height, fraction = 1) {
    const { texture, hollow } = CATEGORIES[category];
    if (texture || hollow) {
      this.box(x, y, width, height, category, 0.18);
      if (texture) {
        this.context.fillStyle = this.#pattern(category);
        this.context.fillRect(x, y, width, height);
      }
      this.context.strokeStyle = this.colour(category);
      this.context.strokeRect(x + 0.5, y + 0.5, Math.max(width - 1, 0.1), height - 1);
    } else {
      if (fraction < 1) this.box(x, y, width, height, category, 0.45);
      this.box(x, y, width * fraction, height, category);
    }
  }

  // A sign has a fixed size, so that it shows on even the shortest attempt.
  sign(category, x, y) {
    const { context } = this;
    context.beginPath();
    context.arc(x, y, 7.5, 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: this.colour(category), strokeStyle: this.colour("card") });
    context.fill();
    context.stroke();
    const lift = CATEGORIES[category].sign === "…" ? 3 : 0;
    this.text(CATEGORIES[category].sign, x, y + 0.5 - lift, "card", { align: "center", font: "bold 12px" });
  }

  #pattern(category) {
    if (!this.#patterns.has(category)) {
      const tile = new OffscreenCanvas(6, 6).getContext("2d");
      Object.assign(tile, { strokeStyle: this.colour(category), lineWidth: 1.2, globalAlpha: 0.7 });
      tile.stroke(new Path2D(TEXTURES[CATEGORIES[category].texture]));
      this.#patterns.set(category, this.context.createPattern(tile.canvas, "repeat"));
    }
    return this.#patterns.get(category);
  }
}

export function swatch(category) {
  const canvas = h("canvas.swatch");
  const painter = new Painter(canvas, 32, 16);
  painter.bar(category, 0, 2, CATEGORIES[category].sign ? 24 : 32, 12);
  if (CATEGORIES[category].sign) painter.sign(category, 24, 8);
  return keyed(`${category} ${darkMode.matches}`, h("span.category", canvas, CATEGORIES[category].label));
}

export const darkMode = matchMedia("(prefers-color-scheme: dark)");

// A canvas with a tip, which follows the pointer or the arrow keys. `chart` has these methods:
// `at(x, y)` gives the item there, `describe(item)` the lines of its tip, `place(item)` its [x, y],
// `move(item, key)` the item that a key leads to, if any, and `press(item, key)` acts on any other key.
export function withTip(canvas, chart) {
  const tip = Object.assign(h("div.tip"), { hidden: true, ariaLive: "polite" });
  const marker = Object.assign(h("div.marker"), { hidden: true });
  let chosen;
  const show = (item, x, y, isMarked = false) => {
    [tip.hidden, marker.hidden] = [!item, !item || !isMarked];
    if (!item) return;
    const lines = chart.describe(item);
    tip.replaceChildren(h("b", lines[0]), ...lines.slice(1).filter(Boolean).map(line => h("div", line)));
    tip.style.left = `${Math.max(0, Math.min(x + 12, canvas.clientWidth - tip.offsetWidth))}px`;
    tip.style.top = `${y + 18}px`;
    Object.assign(marker.style, { left: `${x}px`, top: `${y}px` });
  };
  const point = ({ offsetX: x, offsetY: y }) => show(chart.at(x, y), x, y);
  const choose = item => (chosen = item) && show(item, ...chart.place(item), true);
  canvas.tabIndex = 0;
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerdown", point);
  canvas.addEventListener("pointerleave", () => show(null));
  canvas.addEventListener("blur", () => show(null));
  canvas.addEventListener("focus", () => canvas.matches(":focus-visible") && choose(chosen ?? chart.move(null, "Home")));
  canvas.addEventListener("keydown", event => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const next = chart.move(chosen, event.key);
    if (!next && !(chosen && chart.press?.(chosen, event.key))) return;
    event.preventDefault();
    choose(next ?? chosen);
  });
  return h("div.chart", canvas, marker, tip);
}

// The item of a list that a key leads to, from the one at index `at`.
export function along(items, at, key) {
  const index = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: items.length - 1 }[key];
  return items[Math.max(0, Math.min(index, items.length - 1))];
}
