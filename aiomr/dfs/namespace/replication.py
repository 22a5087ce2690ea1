"""Re-replication and rebalancing: keeps each chunk's replicas right in number and place, a few at a time.

A chunk is moved by copying it, which leaves a surplus replica. A surplus replica is deleted only just after
another has been verified. Likewise, a draining worker leaves only once another replica of each of its chunks
has been verified.
"""

import itertools
from collections import OrderedDict, deque
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from aiomr.dfs import limits
from aiomr.dfs.namespace import replica_placement as placement
from aiomr.dfs.namespace.chunk_map import ChunkMap, ChunkServerState, hosts
from aiomr.dfs.paths import extent_of
from aiomr.dfs.protocol import ChunkOrder, Copy, Merge, Verify


class ReplicationTask(NamedTuple):
    """A Copy, a Merge or a Verify that has not been answered. A chunk has at most one."""

    worker: ChunkServerState
    source: ChunkServerState | None
    weight: int
    deadline: float


class Replicator:
    def __init__(
        self,
        chunk_map: ChunkMap,
        uploads: Container[str],
        merges: Container[str],
        send: Callable[[ChunkServerState, ChunkOrder], None],
        delete: Callable[[ChunkServerState, str], None],
    ) -> None:
        self.pending: dict[str, ReplicationTask] = {}
        self._chunk_map = chunk_map
        self._uploads = uploads
        self._merges = merges
        self._send = send
        self._delete = delete
        self._unreviewed: OrderedDict[str, None] = OrderedDict()
        # Indexed by the number of replicas on workers that are not draining, so the most urgent come first.
        # The last queue is for chunks with surplus replicas.
        self._queues: list[OrderedDict[str, None]] = [OrderedDict() for _ in range(chunk_map.replicas + 2)]
        self._failed: dict[str, set[str]] = {}  # the workers on which a chunk's tasks have failed
        self._backing_off: deque[tuple[float, str]] = deque()
        self._next_balance = 0.0

    def review_soon(self, chunks: Iterable[str]) -> None:
        self._unreviewed.update(dict.fromkeys(chunks))

    def review(self, chunk: str) -> None:
        """Queue the chunk if it needs anything."""
        for queue in self._queues:
            queue.pop(chunk, None)
        if chunk in self.pending:
            return
        if (urgency := self._urgency(chunk)) is not None:
            self._queues[urgency][chunk] = None
            return
        if extent_of(chunk) not in self._merges:
            self._failed.pop(chunk, None)
        if self._chunk_map.is_listed(chunk) and self._chunk_map.replicas_of(chunk):
            for worker in self._chunk_map.workers.values():
                if chunk in worker.damaged:
                    self._delete(worker, chunk)

    def confirmed(self, worker: ChunkServerState, chunk: str) -> None:
        """The worker has just verified its replica, so surplus ones may be deleted and draining ones go."""
        for holder in self._chunk_map.replicas_of(chunk):
            if holder.leaving and not worker.leaving:
                holder.successors[chunk] = worker
        while not worker.leaving and self._chunk_map.is_listed(chunk):
            staying = self._staying(chunk)
            if len(staying) <= self._chunk_map.replicas:
                return
            if (surplus := placement.replica_to_delete(staying)) is worker:
                return
            self._delete(surplus, chunk)

    def answered(self, worker: ChunkServerState, chunk: str) -> None:
        if (task := self.pending.get(chunk)) and task.worker is worker:
            self._end(chunk)
        self.review(chunk)

    def failed(self, worker: ChunkServerState, chunk: str, time: float) -> None:
        if (task := self.pending.get(chunk)) and task.worker is worker:
            self._end(chunk)
            self._failed.setdefault(chunk, set()).add(worker.peer.id)
            self._backing_off.append((time + limits.REPLICATION_RETRY, chunk))
            self._next_balance = time + limits.BALANCE_INTERVAL

    def lost(self, worker: ChunkServerState) -> None:
        for chunk in [chunk for chunk, task in self.pending.items() if task.worker is worker]:
            self.answered(worker, chunk)

    def tick(self, time: float, may_balance: bool) -> None:
        for chunk, task in list(self.pending.items()):
            if task.deadline <= time:
                self.failed(task.worker, chunk, time)
        while self._backing_off and self._backing_off[0][0] <= time:
            self.review(self._backing_off.popleft()[1])
        for _ in range(min(len(self._unreviewed), limits.REVIEWS_PER_TICK)):
            self.review(self._unreviewed.popitem(last=False)[0])
        self.dispatch(time, limits.LOOKAHEAD)
        if may_balance and not self.pending and not self._unreviewed and time >= self._next_balance:
            self._balance(time)

    def dispatch(self, time: float, lookahead: int) -> None:
        """Start as many tasks as the workers' load allows, for the chunks with the fewest replicas first."""
        for queue in self._queues:
            for chunk in list(itertools.islice(queue, lookahead)):
                if not self.has_free_worker():
                    return
                urgency = self._urgency(chunk)
                if urgency is None or self._queues[urgency] is not queue:
                    self.review(chunk)
                elif self._verify(chunk, time) if self._needs_verifying(chunk) else self._copy(chunk, time):
                    del queue[chunk]
                else:
                    queue.move_to_end(chunk)

    def has_free_worker(self) -> bool:
        return any(map(_is_free, self._chunk_map.staying()))

    def merge(self, chunk: str, parts: dict[str, int], time: float) -> bool:
        """Have a worker join these chunks, given with their sizes, into a new one. False if none can now."""
        replicas_of, size = self._chunk_map.replicas_of, sum(parts.values())
        if chunk in self.pending or not all(map(replicas_of, parts)):
            return False
        eligible = [worker for worker in self._chunk_map.workers.values() if _can_take(worker, chunk, size)]
        for target in placement.targets(chunk, list(filter(_is_free, self._untried(chunk, eligible))), [], 1):
            copies = [
                Copy(part, length, [w.peer for w in sorted(replicas_of(part), key=lambda w: w is not target)])
                for part, length in parts.items()
            ]
            target.scheduled += size
            self._start(chunk, target, None, size, time)
            self._send(target, Merge(chunk, copies))
        return chunk in self.pending

    def _staying(self, chunk: str) -> list[ChunkServerState]:
        return [worker for worker in self._chunk_map.replicas_of(chunk) if not worker.leaving]

    def _holds_up_drain(self, chunk: str) -> bool:
        holders = self._chunk_map.replicas_of(chunk)
        return any(worker.leaving and not worker.has_handed_over(chunk) for worker in holders)

    def _needs_verifying(self, chunk: str) -> bool:
        """If no worker that stays can verify its replica for a drain, a new copy is made instead."""
        staying = self._staying(chunk)
        if len(staying) > self._chunk_map.replicas:
            return True
        failed = self._failed.get(chunk, ())
        return self._holds_up_drain(chunk) and any(worker.peer.id not in failed for worker in staying)

    def _urgency(self, chunk: str) -> int | None:
        chunk_map = self._chunk_map
        holders, staying = chunk_map.replicas_of(chunk), self._staying(chunk)
        if not holders:
            return None
        if not chunk_map.is_listed(chunk):
            if (extent := extent_of(chunk)) in self._merges and len(holders) < chunk_map.wanted:
                return chunk_map.replicas
            is_wanted = extent in self._uploads or extent in self._merges
            return 0 if is_wanted and self._holds_up_drain(chunk) else None
        if len(staying) > chunk_map.replicas:
            return -1
        short = len(holders) < chunk_map.wanted or hosts(holders) < chunk_map.wanted_hosts
        if short or self._holds_up_drain(chunk):
            return len(staying)
        return None

    def _copy(self, chunk: str, time: float) -> bool:
        chunk_map = self._chunk_map
        holders = chunk_map.replicas_of(chunk)
        source = min(holders, key=lambda worker: worker.load)
        if not _is_free(source):
            return False
        eligible = [w for w in chunk_map.workers.values() if _can_take(w, chunk, source.chunks[chunk])]
        if len(holders) >= chunk_map.wanted and not self._holds_up_drain(chunk):  # but on too few hosts
            eligible = [worker for worker in eligible if hosts([worker, *holders]) > hosts(holders)]
        free = list(filter(_is_free, self._untried(chunk, eligible)))
        for target in placement.targets(chunk, free, holders, 1):
            self._start_copy(chunk, source, target, time)
        return chunk in self.pending

    def _verify(self, chunk: str, time: float) -> bool:
        retained = self._staying(chunk)
        if len(retained) > self._chunk_map.replicas:
            retained.remove(placement.replica_to_delete(retained))
        verifier = min(self._untried(chunk, retained), key=lambda worker: worker.load)
        if _is_free(verifier):
            self._start(chunk, verifier, None, verifier.chunks[chunk], time)
            self._send(verifier, Verify(chunk))
        return chunk in self.pending

    def _untried(self, chunk: str, workers: list[ChunkServerState]) -> list[ChunkServerState]:
        """The workers that have not failed on this chunk. Once all have, each gets another turn."""
        if untried := [worker for worker in workers if worker.peer.id not in self._failed.get(chunk, ())]:
            return untried
        self._failed.pop(chunk, None)
        return workers

    def _balance(self, time: float) -> None:
        for source, target in placement.uneven_pairs(self._chunk_map.staying()):
            if source.load or target.load:
                continue
            for chunk in placement.moves(self._chunk_map, source, target):
                if not _is_free(target):
                    break
                if chunk not in self.pending and _can_take(target, chunk, source.chunks[chunk]):
                    self._start_copy(chunk, source, target, time)
        if not self.pending:
            self._next_balance = time + limits.BALANCE_INTERVAL

    def _start_copy(
        self, chunk: str, source: ChunkServerState, target: ChunkServerState, time: float
    ) -> None:
        size = source.chunks[chunk]
        others = [worker.peer for worker in self._chunk_map.replicas_of(chunk) if worker is not source]
        target.scheduled += size
        self._start(chunk, target, source, size, time)
        self._send(target, Copy(chunk, size, [source.peer, *others]))

    def _start(
        self, chunk: str, worker: ChunkServerState, source: ChunkServerState | None, size: int, time: float
    ) -> None:
        task = ReplicationTask(
            worker, source, max(size, limits.MIN_WEIGHT), time + limits.REPLICATION_TIMEOUT
        )
        self.pending[chunk] = task
        for participant in filter(None, (worker, source)):
            participant.load += task.weight

    def _end(self, chunk: str) -> None:
        task = self.pending.pop(chunk)
        for participant in filter(None, (task.worker, task.source)):
            participant.load -= task.weight


def _is_free(worker: ChunkServerState) -> bool:
    return worker.load < limits.MAX_LOAD


def _can_take(worker: ChunkServerState, chunk: str, size: int) -> bool:
    return worker.has_room(size) and chunk not in worker.chunks and chunk not in worker.deleting
