// Draws attempts. Each unusual category has its own sign and texture, so none depends on colour alone.

import { h } from "./dom.js";

export const CATEGORIES = {
  map: { label: "map" },
  reduce: { label: "reduce" },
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
    while (text.length > 2 && this.context.measureText(text).width > room) text = `${text.slice(0, -2)}…`;
    this.context.fillText(text, x, y);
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
  return h("span.category", canvas, CATEGORIES[category].label);
}

export const darkMode = matchMedia("(prefers-color-scheme: dark)");

// A tip that follows the pointer over a canvas. `describe(x, y)` gives its lines, or nothing.
export function withTip(canvas, describe) {
  const tip = Object.assign(h("div.tip"), { hidden: true });
  const show = event => {
    const lines = describe(event.offsetX, event.offsetY);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(h("b", lines[0]), ...lines.slice(1).filter(Boolean).map(line => h("div", line)));
    tip.style.left = `${Math.max(0, Math.min(event.offsetX + 12, canvas.clientWidth - tip.offsetWidth))}px`;
    tip.style.top = `${event.offsetY + 18}px`;
  };
  canvas.addEventListener("pointermove", show);
  canvas.addEventListener("pointerdown", show);
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  return h("div.chart", canvas, tip);
}
