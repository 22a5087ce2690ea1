"""The simulator's workers: disks that rot or are wiped, and sessions that either end may leave unnoticed."""

from collections import deque
from dataclasses import dataclass, field

from aiomr.dfs import protocol as m
from aiomr.units import GiB


@dataclass(eq=False)
class Session:
    worker: "Worker"
    up: deque = field(default_factory=deque)
    down: deque = field(default_factory=deque)
    heeded: bool = True  # by the coordinator
    pending: list = field(default_factory=list)


class Worker:
    def __init__(self, number, host, capacity):
        self.peer = m.Peer(f"w{number}", f"w{number}", host, "", "")
        self.space = m.Space(100 * GiB, capacity)
        self.chunks = {}  # with their sizes
        self.rotten = set()  # those of them that would fail a check
        self.wiped = set()  # those of the rotten ones whose files are gone altogether
        self.harmed = set()  # chunks of which any replica has been destroyed since it began to drain
        self.damaged = set()
        self.session = None
        self.running = True
        self.leaving = False

    def has_good(self, chunk):
        return chunk in self.chunks and chunk not in self.rotten

    def report(self, report):
        if self.session:
            self.session.up.append(report)

    def inventory(self):
        return m.Inventory(self.peer, self.space, dict(self.chunks), sorted(self.damaged), self.leaving)

    def keep(self, chunk, size):
        if not self.running or self.leaving:
            return False
        self.drop(chunk)
        self.chunks[chunk] = size
        self.report(m.ChunkStored(chunk, size))
        return True

    def drop(self, chunk):
        self.chunks.pop(chunk, None)
        self.rotten.discard(chunk)
        self.wiped.discard(chunk)
        self.damaged.discard(chunk)

    def check(self, chunk):
        if chunk in self.wiped:
            self.drop(chunk)
        elif chunk in self.rotten:
            self.drop(chunk)
            self.damaged.add(chunk)
        if chunk in self.chunks:
            return m.ChunkStored(chunk, self.chunks[chunk])
        return m.Damaged(chunk) if chunk in self.damaged else m.Dropped([chunk])

    def scrub(self):
        for chunk in sorted(self.rotten):
            self.report(self.check(chunk))

    def copy_directory(self, original):
        self.chunks, self.damaged = dict(original.chunks), set(original.damaged)
        self.rotten, self.wiped = set(original.rotten), set(original.wiped)

    def run_errand(self, order, workers, unlucky):
        if isinstance(order, m.Verify) and not unlucky:
            return self.report(self.check(order.chunk))
        parts = order.parts if isinstance(order, m.Merge) else [order]
        is_fetched = not unlucky and all(_fetch(part, workers) for part in parts)
        if not is_fetched or not self.keep(order.chunk, sum(part.size for part in parts)):
            self.report(m.CopyFailed(order.chunk, "bad luck"))
        return None


def _fetch(copy, workers):
    for source in (workers[peer.id] for peer in copy.sources if peer.id in workers):
        if source.running and copy.chunk in source.rotten:
            source.report(source.check(copy.chunk))
        if source.running and source.has_good(copy.chunk):
            return True
    return False
