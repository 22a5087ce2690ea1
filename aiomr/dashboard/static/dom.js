// Building the page. A string only ever becomes a text node, so users' text stays text.

export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

export const set = Object.assign;

// An element that is redrawn only when its data changes, so that a selection or a focus in it lasts.
// It is hidden while `draw` gives nothing.
export function region(selector, draw) {
  const element = set(h(selector), { hidden: true });
  let drawn;
  element.show = (...data) => {
    const key = JSON.stringify(data);
    if (key === drawn) return;
    drawn = key;
    const content = h("div", draw(...data));
    element.hidden = !content.firstChild;
    element.replaceChildren(...content.childNodes);
  };
  return element;
}

export const heading = (title, ...notes) => h("div.heading", h("h2", title), notes);

// A column's name may be followed by its cells' classes: "Time.number".
export function table(columns, rows) {
  const names = columns.map(column => column.split(".")[0]);
  const cell = (tag, content, at) => h(tag + columns[at].slice(names[at].length), content);
  const row = (tag, cells) => h("tr", cells.map((content, at) => cell(tag, content, at)));
  return h("div.scroll", h("table", h("thead", row("th", names)), h("tbody", rows.map(r => row("td", r)))));
}

export function meter(fraction, kind) {
  const fill = h(`span.${kind}`);
  fill.style.width = `${100 * Math.min(fraction, 1)}%`;
  return set(h("span.meter", fill), { role: "progressbar", ariaLabel: kind, ariaValueNow: Math.floor(100 * fraction) });
}

const SIGNS = { running: "▶", succeeded: "✓", failed: "✕", cancelled: "■" };

export const badge = state => h(`span.badge.${state}`, `${SIGNS[state]} ${state}`);
