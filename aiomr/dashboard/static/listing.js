// The pieces with which a job or a workflow is shown, in a table's row or at the top of its page.

import { h, meter, set } from "./dom.js";
import { count, plural, timeLeft } from "./format.js";

const MISHAPS = {
  failed_attempts: "failed attempt",
  lost_attempts: "lost attempt",
  backup_attempts: "backup attempt",
  rerun_maps: "rerun map",
  skipped_records: "skipped record",
  skipped_files: "skipped file",
};

export const link = job => set(h("a.name", job.name), { href: `#${job.id}`, title: job.file });
export const sentence = text => text && `${text[0].toUpperCase()}${text.slice(1)}.`;
export const mishaps = stats => Object.entries(MISHAPS).filter(([stat]) => stats[stat]).map(([stat, noun]) => plural(stats[stat], noun));

export function steps({ stats: { steps = 0, cached_steps: cached } }) {
  return plural(steps, "step") + (cached ? `, ${count(cached)} from the cache` : "");
}

// Its name, with all that a glance at it should not miss.
export function named(job) {
  return [
    link(job),
    job.findings > 0 && h("span.badge.advice", plural(job.findings, "finding")),
    mishaps(job.stats).map(text => h("span.badge.advice.mishap", text)),
    job.is_workflow && h("div.muted.steps", job.step ? `Step ${count((job.stats.steps ?? 0) + 1)}: ${job.step}` : steps(job)),
    job.waiting_for && h("div.warning.waiting", `waiting for ${job.waiting_for}`),
    job.held_up_by && h("div.warning.held-up", job.held_up_by),
  ];
}

export function progress(phase, kind) {
  if (!phase.tasks) return h("span.muted", "none");
  const left = timeLeft(phase);
  return [h("span.progress", meter(phase.fraction, kind), `${count(phase.done)}/${count(phase.tasks)}`), left && h("div.muted", left)];
}
