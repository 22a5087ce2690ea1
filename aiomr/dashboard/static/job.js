// What a job's page has besides its title and log.

import { h, heading, keyed, meter, region, set, table } from "./dom.js";
import { count, duration, percent, plural, size, timeLeft } from "./format.js";
import { History, isNotable, story } from "./history.js";
import { logAddress } from "./log.js";
import { darkMode, swatch } from "./paint.js";
import { Partitions } from "./partitions.js";
import { terminalText } from "./terminal.js";
import { Timeline } from "./timeline.js";

const MAX_NOTABLE = 200;
const MAX_ERRORS = 20;

export class JobBody {
  history = new History();
  #heldUp = region("section.card.held-up", text => text && h("p.warning", text));
  #findings = region("section.card.findings", drawFindings);
  #phases = region("div.tiles", drawPhases);
  #partitions = new Partitions(this.history);
  #counters = region("section.card.counters", drawCounters);
  #profile = region("section.card.profile", drawProfile);
  #errors = region("section.card.errors", drawErrors);
  #loading = h("p.muted", "Reading the job's history…");

  constructor(id) {
    this.timeline = new Timeline(this.history, name => (location.hash = logAddress(id, name)));
    this.notable = region("section.card.notable", (attempts, total) => drawNotable(attempts, total, id));
    const pair = h("div.pair", this.#partitions.element, this.#counters);
    this.details = set(h("div.view", this.timeline.element, pair, this.notable, this.#errors, this.#profile), { hidden: true });
    this.element = h("div.view", this.#heldUp, this.#findings, this.#phases, this.#loading, this.details);
  }

  show({ job, now, progress, more }) {
    const ended = job.ended ?? now;
    this.#heldUp.show(job.held_up_by);
    this.#findings.show(job.diagnosis.findings ?? []);
    this.#phases.show(job.maps, job.reduces, job.stats);
    if (more) return;
    [this.#loading.hidden, this.details.hidden] = [true, false];
    this.history.classify(ended, progress);
    this.#counters.show(job.counters);
    this.timeline.show(job.submitted, ended);
    this.#partitions.show(job.reduces.tasks);
    const unusual = this.history.attempts.filter(isNotable);
    const rows = unusual.slice(0, MAX_NOTABLE).map(a => [a.name, a.category, a.worker, duration(a.seconds), story(a)]);
    this.notable.show(rows, unusual.length, darkMode.matches);
    this.#errors.show([...Map.groupBy(unusual.filter(a => a.cause && a.why), a => a.why)].slice(0, MAX_ERRORS).map(summarise));
    this.#profile.show(job.diagnosis.profile ?? [], job.diagnosis.task_seconds);
  }
}

function drawCounters(rows) {
  return rows.length > 0 && [heading("Counters"), table(["Name.name", "Value.number"], rows, rows.map(([name]) => name))];
}

function drawFindings(findings) {
  const items = findings.map(({ message, hint }) => h("li", h("b", message), h("div", hint)));
  return items.length > 0 && [heading("Diagnosis"), h("ul", items)];
}

function drawPhases(maps, reduces, stats) {
  const phase = (label, status, figures) => {
    const { tasks, done, running, fraction } = status;
    const notes = [`${count(done)} of ${plural(tasks, "task")}`, running > 0 && `${count(running)} running`, timeLeft(status)];
    return h(`div.card.tile.${label.toLowerCase()}-phase`,
      heading(label, h("span.muted", notes.filter(Boolean).join(", "))),
      h("span.progress", h("b", percent(fraction)), meter(fraction, label.toLowerCase())),
      h("p.muted", figures));
  };
  const read = `${plural(stats.map_input_records, "record")} in (${size(stats.input_bytes)})`;
  const spills = stats.spills > 0 && `, ${plural(stats.spills, "spill")}`;
  return [
    phase("Map", maps, `${read}, ${plural(stats.map_output_records, "pair")} out`),
    reduces.tasks > 0 && [
      h("div.card.tile", heading("Shuffle"), h("b", size(stats.shuffle_bytes)), h("p.muted", plural(stats.shuffle_records, "pair"), spills)),
      phase("Reduce", reduces, `${plural(stats.reduce_input_groups, "key")} in, ${plural(stats.reduce_output_records, "pair")} out`),
    ],
  ];
}

function drawNotable(attempts, total, id) {
  const rows = attempts.map(([name, category, ...rest]) => [
    set(h("a", name), { title: "Show its lines of the log", href: logAddress(id, name) }),
    swatch(category),
    ...rest,
  ]);
  return total > 0 && [
    heading("Unusual attempts", total > rows.length && h("span.muted", `The first ${rows.length} of ${count(total)}`)),
    table(["Attempt", "Kind", "Worker", "Time.number", "What happened.story"], rows, attempts.map(([name]) => name)),
  ];
}

function summarise([message, attempts]) {
  const names = attempts.slice(0, 4).map(attempt => `${attempt.name} on ${attempt.worker}`).join(", ");
  return [attempts.length > 4 ? `${names} and ${count(attempts.length - 4)} more` : names, message];
}

function drawErrors(errors) {
  return errors.length > 0 && [
    heading("Errors", errors.length === MAX_ERRORS && h("span.muted", `The first ${MAX_ERRORS} that differ`)),
    errors.map(([who, message], at) => keyed(message, set(h("details", h("summary", who), h("pre", terminalText(message))), { open: at < 2 }))),
  ];
}

function drawProfile(functions, seconds) {
  const rows = functions.map(([name, file, line, calls, own, total]) => [
    h("code", name),
    set(h("span.muted", `${file.split("/").at(-1)}:${line}`), { title: file }),
    h("span.progress", meter(total / seconds, "used"), percent(total / seconds)),
    duration(total),
    duration(own),
    count(calls),
  ]);
  return rows.length > 0 && [
    heading("Profile", h("span.muted", `Of the ${duration(seconds)} that the accepted attempts took`)),
    table(["Function", "Where", "Share", "Total.number", "Own.number", "Calls.number"], rows),
  ];
}
