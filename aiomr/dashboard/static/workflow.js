// A workflow's steps, in order.

import { badge, h, heading, region, table } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { History } from "./history.js";
import { named, progress, sentence, steps } from "./listing.js";

export class WorkflowBody {
  history = new History(); // of a detached workflow's main
  #main = region("section.card.main-attempts", drawMain);
  #steps = region("section.card.workflow-steps", drawSteps);
  element = h("div.view", this.#main, this.#steps);

  show({ job, now, steps: listed }) {
    this.#main.show(this.history.attempts.map(({ worker, verdict, why }) => [worker, verdict, why]));
    this.#steps.show(job, listed, job.ended ?? now);
  }
}

function drawMain(attempts) {
  const told = attempts.map(([worker, verdict, why]) =>
    h("p", `Its main ${verdict === "running" ? "is running" : "ran"} on ${worker}${verdict === "lost" ? `, and was lost: ${why}` : ""}.`));
  return told.length > 0 && told;
}

function drawSteps(workflow, listed, now) {
  const ended = listed.filter(step => step.ended !== null).length;
  const dropped = Math.max(0, (workflow.stats.steps ?? 0) - ended);
  const whole = Math.max(now - workflow.submitted, 0.01);
  const rows = listed.map((step, at) => {
    const seconds = (step.ended ?? now) - step.submitted;
    const phase = step.maps.done < step.maps.tasks || !step.reduces.tasks ? "map" : "reduce";
    return [
      count(dropped + at + 1),
      named(step),
      step.ended === null ? progress(step[`${phase}s`], phase) : badge(step.state),
      span((step.submitted - workflow.submitted) / whole, seconds / whole),
      duration(seconds),
      sentence(step.cache),
    ];
  });
  const columns = ["Step", "Job", "State", "When", "Time.number", ...(listed.some(step => step.cache) ? ["Cache.story"] : [])];
  return [
    heading("Steps", h("span.muted", steps(workflow), ended < listed.length && ` ended, and ${count(listed.length - ended)} running`, dropped > 0 && `. The first ${count(dropped)} are no longer kept.`)),
    rows.length ? table(columns, rows.map(row => row.slice(0, columns.length)), listed.map(step => step.id)) : h("p.muted", "None yet."),
  ];
}

// Where a step lies in the workflow's time.
function span(start, length) {
  const bar = h("span.map");
  Object.assign(bar.style, { marginLeft: `min(${100 * start}%, 100% - 2px)`, width: `max(2px, ${100 * length}%)` });
  return Object.assign(h("span.meter.span", bar), { role: "img", ariaLabel: `From ${percent(start)} of the workflow's time` });
}
