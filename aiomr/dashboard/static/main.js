// Chooses the view from the address, and keeps it up to date.

import { h } from "./dom.js";
import { entryView } from "./entry.js";
import { overview } from "./overview.js";

const INTERVAL = 1000;
const REQUEST_TIMEOUT = 10000;

const token = takeToken();
const main = document.querySelector("main");
const trouble = document.querySelector("#trouble");
let current;

// The browser keeps the token, so that it need not be in the address, and a link can be shared without it.
function takeToken() {
  const item = `aiomr token ${location.pathname}`;
  const given = new URLSearchParams(location.search).get("token");
  try {
    if (given === null) return localStorage.getItem(item) ?? "";
    localStorage.setItem(item, given);
    history.replaceState(null, "", location.pathname + location.hash);
  } catch {
    // Storage is turned off, so the token stays in the address.
  }
  return given ?? "";
}

// A view has an `element`, a `path()` to ask next, and a `take(reply)` that is true once nothing can change.
async function follow(view) {
  current = view;
  main.replaceChildren(view.element);
  for (let first = true; view === current; first = false) {
    const reply = first || !document.hidden ? await ask(view) : null;
    if (view !== current || (reply && view.take(reply))) return;
    if (!reply?.more) await new Promise(resolve => setTimeout(resolve, INTERVAL));
  }
}

async function ask(view) {
  try {
    // In the query, since a proxy in front may have its own use for the Authorization header.
    const response = await fetch(`${view.path()}&token=${encodeURIComponent(token)}`, {
      signal: AbortSignal.timeout(REQUEST_TIMEOUT),
    });
    if (response.status >= 500) throw new Error(response.statusText);
    const reply = await (response.ok ? response.json() : response.text());
    trouble.textContent = "";
    if (response.ok) return reply;
    if (view === current) {
      main.replaceChildren(h("section.card", h("p.lines", reply)));
      current = null;
    }
  } catch {
    trouble.textContent ||= "The coordinator is not answering. Trying again…";
  }
  return null;
}

// The address is #ID or #ID?log=FILTER, where ID may be only the start of an id.
function route() {
  const [, id, query] = location.hash.match(/^#([0-9a-f]{1,12})(?:\?(.*))?$/i) ?? [];
  if (!id || id !== current?.id) follow(id ? entryView(id) : overview());
  current.filterLog?.(new URLSearchParams(query).get("log") ?? "");
}

addEventListener("hashchange", route);
route();
