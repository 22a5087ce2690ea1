// The page of one job or workflow, live or past. This part is what the two have in common.

import { badge, h, heading, region } from "./dom.js";
import { count, date, duration } from "./format.js";
import { JobBody } from "./job.js";
import { link, mishaps, sentence } from "./listing.js";
import { Log } from "./log.js";
import { darkMode } from "./paint.js";
import { terminalText } from "./terminal.js";
import { WorkflowBody } from "./workflow.js";

let redraw = () => {};
addEventListener("resize", () => redraw());
darkMode.addEventListener("change", () => redraw());

// `id` may be only the start of one.
export function entryView(id) {
  const log = new Log(id);
  const title = region("div.title", drawTitle);
  const about = region("dl.about", drawAbout);
  const failure = region("section.card.failure", drawFailure);
  const element = h("div.view", h("div", title, about), failure);
  let [entry, line, fullId, body] = [0, 0, id.toLowerCase(), null];

  function draw(reply) {
    const { job, now, workflow } = reply;
    document.title = `${job.name}: ${job.state}`;
    title.show(job.name, job.state, duration((job.ended ?? now) - job.submitted), job.waiting_for, mishaps(job.stats));
    about.show(job.id, job.owner, job.submitted, job.output, job.description, job.cache, workflow && { id: workflow.id, name: workflow.name, file: workflow.file });
    failure.show(job.state, job.error);
    body.show(reply);
    if (!reply.more) log.show();
  }

  return {
    id,
    element,
    path: () => `api/jobs/${fullId}?entry=${entry}&line=${line}`,
    filterLog: text => log.filter(text),
    take(reply) {
      [entry, line, fullId] = [reply.entry, reply.line, reply.job.id];
      if (!body) {
        body = reply.job.is_workflow ? new WorkflowBody() : new JobBody(id);
        element.append(body.element, log.element);
      }
      reply.events.forEach(event => body.history.add(event));
      reply.log.forEach(line => log.add(line));
      redraw = () => element.isConnected && draw(reply);
      redraw();
      return reply.job.ended !== null && !reply.more;
    },
  };
}

function drawTitle(name, state, took, waitingFor, mishaps) {
  return [
    h("h1", name),
    badge(state),
    h("span.took", took),
    waitingFor && h("span.warning", `waiting for ${waitingFor}`),
    h("span.muted.mishaps", mishaps.join(" · ")),
  ];
}

function drawAbout(id, owner, submitted, output, { file, inputs = [], input_count: total, parameters = {} }, cache, workflow) {
  const listed = items => items.map((item, at) => [at > 0 && ", ", h("code", item)]);
  const facts = {
    id: h("code", id),
    owner,
    submitted: date(submitted),
    workflow: workflow && link(workflow),
    file: file && h("code", file),
    inputs: inputs.length > 0 && [listed(inputs), total > inputs.length && ` and ${count(total - inputs.length)} more`],
    parameters: Object.keys(parameters).length > 0 && listed(Object.entries(parameters).map(pair => pair.join("="))),
    output: output && (/^\/|:\/\//.test(output) ? h("code", output) : output),
    cache: sentence(cache),
  };
  return Object.entries(facts).map(([name, fact]) => fact && h(`div.fact-${name}`, h("dt.muted", name), h("dd", fact)));
}

function drawFailure(state, error) {
  return error && [heading(state === "cancelled" ? "Cancelled" : "Why it failed"), h("pre", terminalText(error))];
}
