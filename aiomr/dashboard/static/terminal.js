// Shows printed text as a terminal would: in its colours, and overwritten after a carriage return.

import { h } from "./dom.js";

const COLOURS = ["muted", "failed", "reduce", "straggler", "link", "backup", "reduce", "muted"];
// A control sequence with its parameters and final letter, any other escape, or one character.
const TOKEN = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]?|[^]/gu;
const CONTROL = /[\0-\x08\x0b-\x1f\x7f]/;

// One line, as runs of [text, classes]. `pen` holds the style, which carries over to the stream's next line.
export function interpret(line, pen = {}) {
  if (!CONTROL.test(line)) return [[line, classes(pen)]];
  const cells = [];
  let column = 0;
  for (const [token, parameters, letter] of line.matchAll(TOKEN)) {
    if (letter === "m") restyle(pen, parameters.split(";").map(Number));
    else if (letter === "K") cells.length = Number(parameters) ? 0 : Math.min(column, cells.length);
    else if (token === "\r" || letter === "G") column = 0;
    else if (token === "\b") column = Math.max(0, column - 1);
    else if (!CONTROL.test(token)) cells[column++] = [token, classes(pen)];
  }
  const runs = [];
  for (const [character, style] of Array.from(cells, cell => cell ?? [" ", ""])) {
    if (runs.at(-1)?.[1] === style) runs.at(-1)[0] += character;
    else runs.push([character, style]);
  }
  return runs;
}

function restyle(pen, codes) {
  while (codes.length) {
    const code = codes.shift();
    if (code === 0) Object.assign(pen, { colour: null, bold: false });
    else if (code === 1 || code === 22) pen.bold = code === 1;
    else if (code === 38 || code === 48) codes.splice(0, codes[0] === 5 ? 2 : 4); // a colour of a larger palette
    else if ((code >= 30 && code <= 39) || (code >= 90 && code <= 97)) pen.colour = COLOURS[code % 10];
  }
}

const classes = ({ colour, bold }) => (colour ? `.ink-${colour}` : "") + (bold ? ".bold" : "");

export const plain = runs => runs.map(([text]) => text).join("");
export const styled = runs => runs.map(([text, style]) => (style ? h(`span${style}`, text) : text));

export function terminalText(text) {
  const pen = {};
  return text.split("\n").map((line, at) => [at > 0 && "\n", styled(interpret(line, pen))]);
}
