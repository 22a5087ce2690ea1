// Building the page. A string only ever becomes a text node, so users' text stays text.

export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

export const set = Object.assign;

// An element with a key is the same element after an update, wherever it then stands among its siblings.
export function keyed(key, element) {
  element.dataset.key = key;
  return element;
}

// An element that is updated in place when its data changes. It is hidden while `draw` gives nothing.
export function region(selector, draw) {
  const element = set(h(selector), { hidden: true });
  let drawn;
  element.show = (...data) => {
    const key = JSON.stringify(data);
    if (key === drawn) return;
    drawn = key;
    const content = h("div", draw(...data));
    element.hidden = !content.firstChild;
    patch(element, content);
  };
  return element;
}

// Make the children of `live` like those of `fresh`. Nodes that stay keep their focus, selection and scrolling.
export function patch(live, fresh) {
  const [old, wanted] = [childrenByKey(live), childrenByKey(fresh)];
  for (const [key, node] of old) if (!wanted.has(key)) node.remove();
  let cursor = live.firstChild;
  for (const [key, model] of wanted) {
    const node = old.get(key) ?? model;
    if (node === cursor) cursor = cursor.nextSibling;
    else live.insertBefore(node, cursor);
    if (!node.isEqualNode(model)) update(node, model);
  }
}

function childrenByKey(parent) {
  const [children, counts] = [new Map(), new Map()];
  for (const node of parent.childNodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0]}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    children.set(`${kind} ${counts.get(kind)}`, node);
  }
  return children;
}

function update(node, model) {
  if (node.nodeType === Node.TEXT_NODE) return void (node.data = model.data);
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    if (name === "open" || node.getAttribute(name) === model.getAttribute(name)) continue; // the reader opens it
    if (name === "style") node.style.cssText = model.style.cssText; // the page's policy forbids the attribute
    else if (model.hasAttribute(name)) node.setAttribute(name, model.getAttribute(name));
    else node.removeAttribute(name);
  }
  patch(node, model);
}

export const heading = (title, ...notes) => h("div.heading", h("h2", title), notes);

// A column's name may be followed by its cells' classes: "Time.number". `keys` has one for each row.
export function table(columns, rows, keys = []) {
  const names = columns.map(column => column.split(".")[0]);
  const cell = (tag, content, at) => h(tag + columns[at].slice(names[at].length), content);
  const labelled = (content, at) => {
    const element = cell("td", h("div", content), at);
    element.dataset.label = names[at]; // shown where the screen is too narrow for columns
    return element;
  };
  const head = h("thead", h("tr", names.map((name, at) => cell("th", name, at))));
  const body = h("tbody", rows.map((cells, at) => keyed(keys[at] ?? at, h("tr", cells.map(labelled)))));
  return set(h("div.scroll", h("table", head, body)), { tabIndex: rows.length > 8 ? 0 : -1 });
}

export function meter(fraction, kind) {
  const fill = h(`span.${kind}`);
  fill.style.width = `${100 * Math.min(fraction, 1)}%`;
  return set(h("span.meter", fill), { role: "progressbar", ariaLabel: kind, ariaValueNow: Math.floor(100 * fraction) });
}

const SIGNS = { running: "▶", succeeded: "✓", failed: "✕", cancelled: "■" };

export const badge = state => h(`span.badge.${state}`, `${SIGNS[state]} ${state}`);
