// A job's attempts, built up from its journal's events.

import { interpret, plain } from "./terminal.js";

export const MAX_ATTEMPTS = 250000;
const SLOW_FACTOR = 3; // how many times longer than its peers a straggler takes, for its size
const SLOW_SECONDS = 1;
const MAX_GIST = 300;

const median = values => Float64Array.from(values).sort()[(values.length - 1) >> 1];

export class History {
  attempts = [];
  workers = new Map(); // each name's lanes: lists of attempts that do not overlap
  partitions = new Map(); // for each reducer, an attempt that knows the size of its input
  cut = false; // attempts past the limit were left out
  #open = new Map();
  #splits = [];
  #accepted = new Set();

  add(event) {
    if (event.type === "submitted") this.#splits = event.splits;
    else if (event.type === "started") this.#start(event);
    else if (event.type === "ended") this.#end(event);
    else if (event.type === "epoch") this.partitions.clear();
  }

  #start({ name, kind, index, worker, backup, time }) {
    if (this.attempts.length >= MAX_ATTEMPTS) return void (this.cut = true);
    const task = `${kind}-${index}`;
    const attempt = { name, task, kind, index, worker, backup, start: time, end: null, verdict: "running" };
    attempt.rerun = !backup && this.#accepted.has(task);
    if (kind === "map") attempt.bytes = this.#splits[index];
    if (backup) attempt.original = [...this.#open.values()].find(other => other.task === task);
    if (attempt.original) attempt.original.backedUp = true;
    if (!this.workers.has(worker)) this.workers.set(worker, []);
    const lanes = this.workers.get(worker);
    const lane = lanes.find(lane => lane.at(-1).end !== null);
    if (lane) lane.push(attempt);
    else lanes.push([attempt]);
    this.attempts.push(attempt);
    this.#open.set(name, attempt);
  }

  #end({ type, time, ...outcome }) {
    const attempt = this.#open.get(outcome.name);
    if (!attempt) return;
    this.#open.delete(attempt.name);
    Object.assign(attempt, outcome, { end: time });
    if (attempt.verdict !== "accepted") return;
    this.#accepted.add(attempt.task);
    if (attempt.kind === "reduce") this.partitions.set(attempt.index, attempt);
  }

  // Give each attempt its `seconds` and its `category`, which may depend on its peers.
  classify(now, progress) {
    for (const attempt of this.attempts) {
      const [done, total] = progress[attempt.name] ?? [0, 0];
      attempt.seconds = (attempt.end ?? now) - attempt.start;
      attempt.fraction = attempt.end === null ? total && done / total : 1;
      if (total && attempt.kind === "reduce") {
        attempt.read = total;
        this.partitions.set(attempt.index, attempt);
      }
    }
    const expected = { map: this.#pace("map", "bytes"), reduce: this.#pace("reduce", "read") };
    for (const attempt of this.attempts) {
      const late = attempt.seconds > Math.max(SLOW_SECONDS, SLOW_FACTOR * expected[attempt.kind]?.(attempt));
      attempt.straggler = late || attempt.backedUp;
      attempt.category = category(attempt);
    }
  }

  // How long an attempt should take, going by the accepted ones. A merely larger task is no straggler.
  #pace(kind, measure) {
    const peers = this.attempts.filter(attempt => attempt.kind === kind && attempt.verdict === "accepted" && !attempt.cached);
    const seconds = median(peers.map(peer => peer.seconds));
    const rate = median(peers.map(peer => peer.seconds / Math.max(peer[measure], 1)));
    return attempt => Math.max(seconds, rate * attempt[measure]); // NaN if its size is not known yet
  }
}

function category({ verdict, kind, straggler, backup, cached }) {
  if (verdict === "failed" || verdict === "lost") return verdict;
  if (backup) return "backup";
  if (straggler) return "straggler";
  if (["killed", "outrun", "declined"].includes(verdict)) return "stopped";
  if (cached) return "cached";
  return kind === "map" || kind === "reduce" ? kind : "closing";
}

export const isNotable = attempt =>
  attempt.rerun || ["failed", "lost", "backup", "straggler"].includes(attempt.category);

export function story({ verdict, cause, why, backup, original, straggler, rerun, cached }) {
  const outcome = {
    running: "Running.",
    accepted: cached ? "Taken from the cache." : "Accepted.",
    failed: `Failed (${cause}): ${gist(why ?? "")}`,
    lost: `Lost: ${why}.`,
    declined: `Declined: ${why}.`,
  };
  return [
    backup && (original ? `A backup for ${original.name}.` : "A backup."),
    straggler && "A straggler.",
    rerun && "Run again, since its output was lost.",
    outcome[verdict] ?? `Stopped: ${why}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

// An error's type and message, which follow the last frame of its traceback and may have several lines.
function gist(error) {
  const lines = error.trim().split("\n").map(line => plain(interpret(line)));
  const frame = lines.findLastIndex(line => /^ {2}File "/.test(line));
  const start = lines.findIndex((line, at) => at > frame && /^\S/.test(line));
  const text = lines.slice(Math.max(start, 0)).join(" ").replace(/\s+/g, " ");
  return text.length > MAX_GIST ? `${text.slice(0, MAX_GIST)}…` : text;
}
