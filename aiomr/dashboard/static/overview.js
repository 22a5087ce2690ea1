// The cluster at a glance: jobs, workers and the store.

import { badge, h, heading, meter, region, table } from "./dom.js";
import { count, date, duration, plural, size } from "./format.js";
import { named, progress } from "./listing.js";

export function overview() {
  document.title = "aiomr";
  const tiles = region("div.tiles", drawTiles);
  const running = region("section.card.running-jobs", drawRunning);
  const workers = region("section.card.workers", drawWorkers);
  const store = region("section.card.store", drawStore);
  const past = region("section.card.past-jobs", drawPast);
  return {
    element: h("div.view", tiles, running, workers, store, past),
    path: () => "api/cluster?",
    take(cluster) {
      const live = cluster.jobs.filter(job => job.state === "running");
      tiles.show(live.length + cluster.waiting.length, cluster.workers, cluster.address, cluster.version);
      running.show(live, cluster.waiting, cluster.now);
      workers.show(cluster.workers, cluster.worker_command);
      store.show(cluster.store);
      past.show(cluster.jobs.filter(job => job.state !== "running"));
    },
  };
}

const tile = (label, figure, note) => h("div.card.tile", h("h2", label), h("b", figure), h("p.muted", note));
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);

function drawTiles(running, workers, address, version) {
  const slots = sum(workers, worker => worker.info.slots);
  const hosts = new Set(workers.map(worker => worker.info.host)).size;
  return [
    tile("Running", plural(running, "job"), `on ${address}, aiomr ${version}`),
    tile("Workers", count(workers.length), `on ${plural(hosts, "host")}`),
    tile("Busy slots", count(sum(workers, worker => worker.running)), `of ${count(slots)}`),
  ];
}

function drawRunning(jobs, waiting, now) {
  const rows = [
    ...waiting.map(({ name, since }) => [[h("span.name", name), h("div.warning", "waiting for a worker")], "", "", "", "", duration(now - since)]),
    ...jobs.map(job => [named(job), h("code", job.id), job.owner, progress(job.maps, "map"), progress(job.reduces, "reduce"), duration(now - job.submitted)]),
  ];
  return [
    heading("Running jobs"),
    rows.length
      ? table(["Job", "Id", "Owner", "Map", "Reduce", "Time.number"], rows, [...waiting.map(job => job.since), ...jobs.map(job => job.id)])
      : h("p.muted", "None. Start one with ", h("code", "aiomr submit"), "."),
  ];
}

function drawPast(jobs) {
  const rows = jobs.map(job => [
    named(job),
    h("code", job.id),
    job.owner,
    badge(job.state),
    date(job.submitted),
    tasks(job.stats),
    duration(job.ended - job.submitted),
  ]);
  const columns = ["Job", "Id", "Owner", "State", "Submitted", "Tasks.number", "Time.number"];
  return jobs.length > 0 && [heading("Past jobs"), table(columns, rows, jobs.map(job => job.id))];
}

function tasks({ map_tasks = 0, reduce_tasks = 0, cached_maps = 0, cached_reduces = 0 }) {
  const cached = cached_maps + cached_reduces;
  return count(map_tasks + reduce_tasks) + (cached ? ` (${count(cached)} cached)` : "");
}

function drawWorkers(workers, command) {
  const rows = workers.map(({ info, state, running }) => [
    h("span.name", info.name),
    info.host,
    h("code", info.address),
    h(state === "working" ? "span" : "span.warning", state),
    h("span.progress", meter(running / info.slots, "used"), `${running}/${info.slots}`),
    size(info.memory),
  ]);
  return [
    heading("Workers"),
    workers.length
      ? table(["Name", "Host", "Address", "State", "Busy slots", "Memory a slot.number"], rows, workers.map(w => w.info.name))
      : h("p.warning", "None, so jobs will wait. Start one with: ", h("code.command", command)),
  ];
}

function drawStore(store) {
  const troubles = [
    store.missing > 0 && h("span.badge.failed", `✕ ${plural(store.missing, "chunk")} missing`),
    store.short > 0 && h("span.badge.advice", `${plural(store.short, "chunk")} short of replicas`),
    store.damaged > 0 && h("span.badge.advice", plural(store.damaged, "damaged replica")),
  ].filter(Boolean);
  const rows = store.workers.map(({ peer: [, name], chunks, bytes, free, capacity, leaving }) => [
    [h("span.name", name), leaving && h("span.badge.advice", "leaving")],
    count(chunks),
    size(bytes),
    h("span.progress", meter(capacity && 1 - free / capacity, "used"), `${size(free)} free`),
  ]);
  const facts = [
    `${plural(store.files, "file")}, ${size(store.bytes)} in ${plural(store.chunks, "chunk")}.`,
    `Replicas: ${store.replicas}${store.wanted < store.replicas ? ", once there are that many workers" : ""}.`,
    store.copying > 0 && `Copying ${plural(store.copying, "chunk")}.`,
    store.awaited > 0 && `Waiting for ${plural(store.awaited, "worker")} to come back.`,
  ];
  return [
    heading("Store", troubles.length ? troubles : h("span.badge.succeeded", "✓ healthy")),
    h("p.muted", facts.filter(Boolean).join(" ")),
    troubles.length > 0 && h("p", h("code", "aiomr fs fsck"), " names the files."),
    rows.length > 0 && table(["Worker", "Chunks.number", "Size.number", "Disk"], rows),
  ];
}
