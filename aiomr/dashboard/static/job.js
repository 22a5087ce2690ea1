// One job, live or past.

import { badge, h, heading, meter, region, set, table } from "./dom.js";
import { count, date, duration, percent, plural, size } from "./format.js";
import { History, isNotable, story } from "./history.js";
import { Log } from "./log.js";
import { darkMode, swatch } from "./paint.js";
import { Partitions } from "./partitions.js";
import { Timeline } from "./timeline.js";

const MAX_NOTABLE = 200;
const MAX_ERRORS = 20;
const MISHAPS = {
  failed_attempts: "failed attempt",
  lost_attempts: "lost attempt",
  backup_attempts: "backup attempt",
  rerun_maps: "rerun map",
  skipped_records: "skipped record",
};

let redraw = () => {};
addEventListener("resize", () => redraw());
darkMode.addEventListener("change", () => redraw());

export function jobView(id) {
  const history = new History();
  const log = new Log();
  const pick = name => log.pick(name);
  const [timeline, partitions] = [new Timeline(history, pick), new Partitions(history)];
  const title = region("div.title", drawTitle);
  const about = region("p.muted.about", (output, submitted) => [h("code", id), ` · submitted ${date(submitted)} · output `, h("code", output)]);
  const failure = region("section.card.failure", (state, error) => error && [heading(state === "cancelled" ? "Cancelled" : "Why it failed"), h("pre", error)]);
  const findings = region("section.card.findings", drawFindings);
  const phases = region("div.tiles", drawPhases);
  const notable = region("section.card.notable", (attempts, total) => drawNotable(attempts, total, pick));
  const counters = region("section.card.counters", rows => rows.length > 0 && [heading("Counters"), table(["Name.name", "Value.number"], rows)]);
  const profile = region("section.card.profile", drawProfile);
  const errors = region("section.card.errors", drawErrors);
  const loading = h("p.muted", "Reading the job's history…");
  const body = set(h("div.view", timeline.element, h("div.pair", partitions.element, counters), notable, errors, profile, log.element), { hidden: true });
  const element = h("div.view", h("div", title, about), failure, findings, phases, loading, body);
  let [entry, line] = [0, 0];

  function draw({ job, now, progress, more }) {
    const ended = job.ended ?? now;
    document.title = `${job.name}: ${job.state}`;
    title.show(job.name, job.state, duration(ended - job.submitted), job.waiting_for, job.stats);
    about.show(job.output, job.submitted);
    failure.show(job.state, job.error);
    findings.show(job.diagnosis.findings ?? []);
    phases.show(job.maps, job.reduces, job.stats);
    if (more) return;
    [loading.hidden, body.hidden] = [true, false];
    history.classify(ended, progress);
    counters.show(job.counters);
    timeline.show(job.submitted, ended);
    partitions.show(job.reduces.tasks);
    const unusual = history.attempts.filter(isNotable);
    const rows = unusual.slice(0, MAX_NOTABLE).map(a => [a.name, a.category, a.worker, duration(a.seconds), story(a)]);
    notable.show(rows, unusual.length, darkMode.matches);
    errors.show([...Map.groupBy(unusual.filter(a => a.cause && a.why), a => a.why)].slice(0, MAX_ERRORS).map(summarise));
    profile.show(job.diagnosis.profile ?? [], job.diagnosis.task_seconds);
    log.show();
  }

  return {
    element,
    path: () => `api/jobs/${id}?entry=${entry}&line=${line}`,
    take(reply) {
      ({ entry, line } = reply);
      reply.events.forEach(event => history.add(event));
      reply.log.forEach(line => log.add(line));
      redraw = () => element.isConnected && draw(reply);
      redraw();
      return reply.job.ended !== null && !reply.more;
    },
  };
}

function drawTitle(name, state, took, waitingFor, stats) {
  const mishaps = Object.entries(MISHAPS).filter(([stat]) => stats[stat]);
  return [
    h("h1", name),
    badge(state),
    h("span.took", took),
    waitingFor && h("span.warning", `waiting for ${waitingFor}`),
    h("span.muted.mishaps", mishaps.map(([stat, noun]) => plural(stats[stat], noun)).join(" · ")),
  ];
}

function drawFindings(findings) {
  const items = findings.map(({ message, hint }) => h("li", h("b", message), h("div", hint)));
  return items.length > 0 && [heading("Diagnosis"), h("ul", items)];
}

function drawPhases(maps, reduces, stats) {
  const phase = (label, { tasks, done, running, fraction }, figures) =>
    h(`div.card.tile.${label.toLowerCase()}-phase`,
      heading(label, h("span.muted", `${count(done)} of ${plural(tasks, "task")}`, running > 0 && `, ${count(running)} running`)),
      h("span.progress", h("b", percent(fraction)), meter(fraction, label.toLowerCase())),
      h("p.muted", figures));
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

function drawNotable(attempts, total, pick) {
  const rows = attempts.map(([name, category, ...rest]) => [
    set(h("button.link", name), { title: "Show its lines of the log", onclick: () => pick(name) }),
    swatch(category),
    ...rest,
  ]);
  return total > 0 && [
    heading("Unusual attempts", total > rows.length && h("span.muted", `The first ${rows.length} of ${count(total)}`)),
    table(["Attempt", "Kind", "Worker", "Time.number", "What happened.story"], rows),
  ];
}

function summarise([message, attempts]) {
  const names = attempts.slice(0, 4).map(attempt => `${attempt.name} on ${attempt.worker}`).join(", ");
  return [attempts.length > 4 ? `${names} and ${count(attempts.length - 4)} more` : names, message];
}

function drawErrors(errors) {
  return errors.length > 0 && [
    heading("Errors", errors.length === MAX_ERRORS && h("span.muted", `The first ${MAX_ERRORS} that differ`)),
    errors.map(([who, message], at) => set(h("details", h("summary", who), h("pre", message)), { open: at < 2 })),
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
