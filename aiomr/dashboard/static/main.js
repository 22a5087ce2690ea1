// Chooses the view from the address, and keeps it up to date.

import { h } from "./dom.js";
import { jobView } from "./job.js";
import { overview } from "./overview.js";

const INTERVAL = 1000;
const REQUEST_TIMEOUT = 10000;

const token = new URLSearchParams(location.search).get("token") ?? "";
const main = document.querySelector("main");
const trouble = document.querySelector("#trouble");
let current;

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
    const response = await fetch(`${view.path()}&token=${encodeURIComponent(token)}`, {
      signal: AbortSignal.timeout(REQUEST_TIMEOUT),
    });
    trouble.textContent = "";
    if (response.ok) return await response.json();
    const reason = await response.text();
    if (response.status >= 500) throw new Error(reason);
    if (view === current) {
      main.replaceChildren(h("section.card", h("p.lines", reason)));
      current = null;
    }
  } catch {
    trouble.textContent = "The coordinator is not answering. Trying again…";
  }
  return null;
}

function route() {
  const id = location.hash.match(/^#([0-9a-f]{12})$/)?.[1];
  follow(id ? jobView(id) : overview());
}

addEventListener("hashchange", route);
route();
