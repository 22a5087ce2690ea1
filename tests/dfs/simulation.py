"""The real namespace manager among simulated workers and clients, with every choice drawn from one seed.

Faults destroy a replica only while another good one is safe, so any loss is the manager's fault.
"""

import itertools
import random
from collections import Counter, defaultdict
from unittest import mock

import msgspec

from aiomr.dfs import limits
from aiomr.dfs import protocol as m
from aiomr.dfs.client.reader import chunks_of
from aiomr.dfs.namespace import backup, events
from aiomr.dfs.namespace.manager import NamespaceManager
from aiomr.dfs.namespace.records import (
    ClusterRecord,
    EraseRecord,
    ExtentRecord,
    FileRecord,
    NamespaceRecord,
    SaveRecord,
    TombstoneRecord,
)
from aiomr.dfs.paths import extent_of, is_merged
from aiomr.units import GiB
from tests.dfs import model
from tests.dfs.simulated_clients import CHUNK, Client
from tests.dfs.world import Session, Worker

MERGED_EXTENTS = 2, 5  # so that a short run has merges of merges
TIMEOUT = 3.0
STEPS = 2000


class Simulation:
    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        self.seen = Counter()  # the rare things that really happened
        self.now = 0.0
        self.replicas = draw.choice([1, 2, 2, 3, 3])
        self.hosts = draw.choice([1, 2, 3, 9])
        self.numbers = itertools.count(1)
        self.workers, self.sessions, self.clients = {}, [], []
        self.appending, self.narrowing = draw.choice([2, 10, 30]), draw.choice([0, 1, 6])
        self.journal, self.tree = {"c": ClusterRecord("c" * 24)}, model.EMPTY
        self.contents = {}  # for each chunk, the uploaded chunks that it is made of, with their sizes
        self.containers = defaultdict(set)  # the other way round
        self.deleted = set()  # files, ever
        self.done = set()  # tokens
        self.tombstones = set()  # ever, by any journal
        self.orphans = set()  # extents of which a restored journal knows nothing
        self.backup = None
        self.faulty = True
        self.start_coordinator()
        for _ in range(draw.randint(2, 6)):
            self.add_worker()

    def run(self):
        actions = {
            self.tick: 100,
            self.network: 600,
            self.client: 450,
            self.connect: 25,
            self.add_client: 25,
            self.rot: 20,
            self.scrub: 2,
            self.echo: 10,
            self.cut: 5,
            self.crash: 2,
            self.lose_disk: 2,
            self.wipe: 2,
            self.clone: 1,
            self.drain: 3,
            self.add_worker: 1.5,
            self.start_coordinator: 2,
            self.take_backup: 1,
            self.restore: 0.5,
        }
        weights = [weight * self.random.choice([0.3, 1, 1, 3]) for weight in actions.values()]
        for step, action in enumerate(self.random.choices(list(actions), weights, k=STEPS)):
            action()
            if step % 10 == 0:
                self.check_safety()
        self.heal()
        self.check_safety()
        self.check_convergence()
        return self.seen

    # The coordinator's shell.

    def start_coordinator(self):
        stored = msgspec.msgpack.encode(list(self.journal.values()))
        records = msgspec.msgpack.decode(stored, type=list[NamespaceRecord])
        self.manager = NamespaceManager(records, self.replicas, CHUNK, TIMEOUT, model.SUPERUSER.name)
        for session in self.sessions:
            session.heeded = False
        self.tell(events.DfsTick())
        assert model.listed_by(self.query) == model.as_listed(self.tree), "a restart changed the namespace"

    def query(self, request):
        reply, commands = self.manager.answer(request, model.SUPERUSER, 0, self.now)
        self.carry_out(commands)
        return reply

    def answer(self, request, user, connection):
        reply, commands = self.manager.answer(request, user, connection, self.now)
        self.carry_out(commands)
        if isinstance(request, m.Change) and request.token in self.done:
            assert reply == m.Ok(), "a repeated request got another answer"
            is_gone = isinstance(request, m.Commit) and request.items[-1].file in self.tombstones
            self.seen["repeated after its extent went"] += is_gone
        else:
            is_denied = isinstance(reply, m.Error) and reply.code == "EACCES"
            assert is_denied != model.permits(self.tree, request, user), (
                f"wrong permission: {request} {reply}"
            )
            self.seen["denied"] += is_denied
            if isinstance(request, m.Change) and not is_denied:
                self.apply(request, user, reply)
        if isinstance(request, m.Change):
            assert model.listed_by(self.query) == model.as_listed(self.tree), f"namespace is wrong: {request}"
        return reply

    def apply(self, request, user, reply):
        changed = model.apply(self.tree, request, user)
        if reply == m.Ok():
            self.tree = changed
            self.done.add(request.token)
            is_append = isinstance(request, m.Commit) and request.destination.append
            self.seen["Append" if is_append else type(request).__name__] += 1
        elif isinstance(reply, m.Error) and reply.code != "ESTALE":
            assert changed is None, f"{request} was refused: {reply}"

    def tell(self, event):
        self.carry_out(self.manager.handle(event, self.now))

    def carry_out(self, commands):
        for command in commands:
            match command:
                case SaveRecord(record):
                    before = self.journal.pop(record.id, None)
                    self.journal[record.id] = record
                    if isinstance(record, TombstoneRecord):
                        self.tombstones.add(record.id)
                        self.deleted.update([record.id] * isinstance(before, FileRecord))
                    elif isinstance(record, ExtentRecord) and is_merged(record.id):
                        self.seen["merged" if record.size == len(record.stored) else "merged in part"] += 1
                case EraseRecord(id):
                    self.journal.pop(id, None)
        for command in commands:
            if isinstance(command, events.Send):
                [session] = [s for s in self.sessions if s.heeded and s.worker.peer.id == command.worker]
                session.down.append(command.order)
                self.seen[type(command.order).__name__] += 1
                if isinstance(command.order, m.Release):
                    self.check_release(session.worker, command.order)

    def tick(self):
        self.now += 0.1 if self.random.random() < 0.9 else 1.0
        self.tell(events.DfsTick())

    def take_backup(self):
        lines = backup.encode(self.journal.values()).splitlines()[1:-1]
        self.backup = [msgspec.json.decode(line, type=NamespaceRecord) for line in lines], self.tree

    def restore(self):
        if self.backup:
            records, self.tree = self.backup
            self.journal = {r.id: r for r in backup.restored(records, f"{next(self.numbers):x}")}
            self.orphans = set(map(extent_of, self.contents)) - set(self.journal)
            # What has been merged since is needed again. No order outlasts the time that a restore takes.
            needed = {chunk for _, node in self.files() for chunk, _ in node.content}
            self.tombstones -= {extent_of(c) for chunk in needed for c in self.containers[chunk]}
            self.tombstones |= {record.id for record in records if isinstance(record, TombstoneRecord)}
            for worker in self.workers.values():
                worker.session, worker.harmed = None, set(self.contents)
            self.clients = []
            self.start_coordinator()
            self.seen["restore"] += 1

    # Workers.

    def add_worker(self, original=None):
        number = next(self.numbers)
        worker = Worker(number, f"h{number % self.hosts}", self.random.choice([200, 200, 400]) * GiB)
        if original:
            worker.copy_directory(original)
        self.workers[worker.peer.id] = worker
        self.connect(worker)

    def some_worker(self):
        return self.random.choice(list(self.workers.values()))

    def connect(self, worker=None):
        worker = worker or self.some_worker()
        if worker.session and worker.session.heeded:
            return worker.report(worker.space)
        for session in self.sessions:
            session.heeded &= session.worker is not worker
        worker.running, worker.session = True, Session(worker)
        self.sessions.append(worker.session)
        self.tell(events.ChunkServerJoined(worker.inventory()))

    def network(self):
        if self.sessions:
            self.advance(self.random.choice(self.sessions), self.random.randrange(3))

    def advance(self, session, what):
        worker, attended = session.worker, session.worker.session is session
        if what == 0 and session.heeded and session.up:
            self.tell(events.ChunkServerReported(worker.peer.id, session.up.popleft()))
        elif what == 1 and attended and session.down:
            self.obey(worker, session.down.popleft())
        elif what == 2 and attended and session.pending:
            order = session.pending.pop(self.random.randrange(len(session.pending)))
            worker.run_errand(order, self.workers, self.faulty and self.random.random() < 0.1)
        elif not attended and (not session.heeded or not self.faulty or self.random.random() < 0.2):
            self.sessions.remove(session)
            if session.heeded:
                self.tell(events.ChunkServerLost(worker.peer.id))

    def obey(self, worker, order):
        match order:
            case m.Copy() | m.Verify():
                worker.session.pending.append(order)
            case m.Merge(chunk, parts):
                self.fill(chunk, tuple(piece for part in parts for piece in self.contents[part.chunk]))
                worker.session.pending.append(order)
            case m.Delete(chunks):
                for chunk in chunks:
                    had = worker.has_good(chunk)
                    worker.drop(chunk)
                    if had and extent_of(chunk) not in self.tombstones:
                        assert self.good_copies(chunk), f"the last copy of {chunk} was deleted, uncondemned"
                        self.seen["surplus deleted"] += 1
                worker.report(m.Dropped(chunks))
            case m.Release():
                worker.session, worker.running, worker.leaving = None, False, False
                self.lose_disk(worker)

    def fill(self, chunk, content):
        assert self.contents.setdefault(chunk, content) == content, f"{chunk} has two meanings"
        for piece, _ in content:
            self.containers[piece].add(chunk)

    def drain(self):
        if (worker := self.some_worker()).running and not worker.leaving:
            worker.leaving, worker.harmed = True, set()
            worker.report(m.Leave())

    def scrub(self):
        if (worker := self.some_worker()).running:
            worker.scrub()

    # Faults.

    def cut(self):
        """One end of a session gives up, and the other does not know yet."""
        worker = self.some_worker()
        if worker.session and worker.session.heeded and self.random.random() < 0.5:
            worker.session.heeded = False
            self.tell(events.ChunkServerLost(worker.peer.id))
        else:
            worker.session = None

    def echo(self):
        """Reports that nobody waits for, as when a write was sent twice or a replication task timed out."""
        worker = self.some_worker()
        for chunk in self.random.sample(list(worker.chunks), min(len(worker.chunks), 5)):
            worker.report(worker.check(chunk))

    def crash(self):
        worker = self.some_worker()
        worker.session, worker.running, worker.leaving = None, False, False

    def rot(self):
        worker = self.some_worker()
        if worker.chunks and self.can_spare(worker, chunk := self.random.choice(list(worker.chunks))):
            worker.rotten.add(chunk)
            self.harm([chunk])
            self.seen["rot"] += 1

    def lose_disk(self, worker=None):
        worker = worker or self.some_worker()
        if len(self.workers) > 1 and all(self.can_spare(worker, chunk) for chunk in worker.chunks):
            self.harm(worker.chunks)
            self.seen["disk lost"] += bool(worker.chunks)
            worker.session, worker.running = None, False
            worker.chunks.clear(), worker.rotten.clear(), worker.wiped.clear(), worker.damaged.clear()
            if self.random.random() < 0.7:
                del self.workers[worker.peer.id]

    def wipe(self):
        """Files are deleted under a live worker, which reports nothing until it next looks."""
        worker = self.some_worker()
        wiped = {chunk for chunk in worker.chunks if self.can_spare(worker, chunk)}
        worker.rotten |= wiped
        worker.wiped |= wiped
        self.harm(wiped)
        self.seen["wipe"] += bool(wiped)

    def clone(self):
        """A new host starts from an image of another's disk, with replicas that nobody ordered."""
        if len(self.workers) < 8:
            self.add_worker(original := self.some_worker())
            self.seen["clone"] += bool(original.chunks)

    def harm(self, chunks):
        for worker in self.workers.values():
            worker.harmed.update(chunks)

    def can_spare(self, worker, chunk):
        """Not if word that this replica is good, or an order to delete the other, is on its way."""
        deleted = set()
        for session in self.sessions:
            if session.worker is worker and m.ChunkStored(chunk, worker.chunks[chunk]) in session.up:
                return False
            if any(isinstance(order, m.Delete) and chunk in order.chunks for order in session.down):
                deleted.add(session.worker)
        return extent_of(chunk) in self.tombstones or bool(set(self.good_copies(chunk)) - deleted - {worker})

    # Clients.

    def add_client(self):
        self.clients.append(Client(self))

    def client(self):
        if self.clients:
            client = self.random.choice(self.clients[:8])
            if (self.faulty and self.random.random() < 0.005) or next(client.work, "ended") == "ended":
                self.clients.remove(client)
                self.tell(events.ClientDisconnected(client.connection))

    # What must hold.

    def files(self):
        """A restore may bring back the names of files that were since deleted, but not their chunks."""
        return [
            (path, node) for path, node in self.tree.items() if node.file and node.file not in self.deleted
        ]

    def layouts(self, files):
        located = self.query(m.Locate(files, 0, 1000))
        return [list(chunks_of(layout, located.peers)) for layout in located.layouts]

    def acknowledged(self):
        return [
            chunk.id for layout in self.layouts([node.file for _, node in self.files()]) for chunk in layout
        ]

    def good_copies(self, chunk):
        return [worker for worker in self.workers.values() if worker.has_good(chunk)]

    def read(self, layout):
        content, position = [], 0
        for chunk in layout:
            offset = chunk.start
            assert chunk.size == sum(size for _, size in self.contents[chunk.id]), "a chunk has another size"
            for piece, size in self.contents[chunk.id]:
                if offset == position < chunk.valid_end:
                    content.append((piece, size))
                    position += size
                offset += size
            assert position == chunk.valid_end, "an offset has changed"
        return tuple(content)

    def check_release(self, worker, release):
        if release.stranded:
            staying = [
                s for s in self.sessions if s.heeded and s is s.worker.session and not s.worker.leaving
            ]
            assert not staying, "released with a last copy that another worker could take"
            self.seen["stranded"] += 1
            return
        for chunk in set(self.acknowledged()) - worker.harmed:
            known = chunk in self.manager.state.chunk_map.workers[worker.peer.id].chunks
            assert not known or self.good_copies(chunk) != [worker], "released with a last copy"

    def check_safety(self):
        nodes = [node for node in self.tree.values() if node.file]
        layouts = self.layouts([node.file for node in nodes])
        for node, layout in zip(nodes, layouts, strict=True):
            assert self.read(layout) == node.content, "a file has lost or repeated an append"
        good = set().union(*(worker.chunks.keys() - worker.rotten for worker in self.workers.values()))
        for chunk, _ in (piece for _, node in self.files() for piece in node.content):
            assert not good.isdisjoint(self.containers[chunk]), f"the acknowledged chunk {chunk} is lost"
        for session in (session for session in self.sessions if session.heeded):
            counted = self.manager.state.chunk_map.workers[session.worker.peer.id].chunks
            deleted = [c for order in session.down if isinstance(order, m.Delete) for c in order.chunks]
            assert not counted.keys() & deleted, "a copy that is about to be deleted is counted on"
        holders, health = self.manager.state.chunk_map.workers.values(), self.manager.health()
        for holder in holders:
            pending = [
                e for e in self.manager.state.replicator.pending.values() if holder in (e.worker, e.source)
            ]
            assert sum(task.weight for task in pending) < limits.MAX_LOAD + CHUNK, "not throttled"
        counts = [sum(c.id in holder.chunks for holder in holders) for layout in layouts for c in layout]
        short = sum(0 < count < health.wanted for count in counts)
        assert (health.chunks, health.missing, health.short) == (len(counts), counts.count(0), short)

    def heal(self):
        """Workers that are down come back, clients finish, and time passes until nothing more happens."""
        self.faulty, quiet = False, 0
        for _ in range(2000):
            orders = self.seen.total()
            for worker in list(self.workers.values()):
                self.connect(worker)
                worker.scrub()
            for session, what in itertools.product(list(self.sessions), [0, 1, 2] * 6):
                if session in self.sessions:
                    self.advance(session, what)
            for _ in range(20):
                self.client()
            self.now += 1
            self.tell(events.DfsTick())
            busy = self.clients or self.seen.total() > orders or any(s.up or s.down for s in self.sessions)
            quiet = 0 if busy else quiet + 1
            if quiet == 3 * TIMEOUT + 2:
                self.manager.state.time += limits.RESTART_UPLOAD_WAIT * bool(
                    self.manager.state.upload_tracker.uploads
                )
            if quiet > 3 * TIMEOUT + 4:
                return
        raise AssertionError("it never comes to rest")

    def check_convergence(self):
        workers = list(self.workers.values())
        wanted = min(self.replicas, len(workers))
        hosts = min(wanted, len({worker.peer.host for worker in workers}))
        layouts = self.layouts([node.file for node in self.tree.values() if node.file])
        listed = {extent_of(chunk.id) for layout in layouts for chunk in layout}
        for layout in (
            self.layouts([node.file for _, node in self.files()]) if not self.seen["restore"] else ()
        ):
            sizes = [chunk.size for chunk in layout[1:]]
            assert (1000,) * 4 not in zip(*(sizes[n:] for n in range(4)), strict=False), "not merged"
        for chunk in self.acknowledged():
            copies = self.good_copies(chunk)
            assert len(copies) == wanted, f"{chunk} ends with {len(copies)} copies, not {wanted}"
            assert len({worker.peer.host for worker in copies}) == hosts, f"{chunk} is on too few hosts"
        for worker in workers:
            assert not worker.leaving, "a drain never ended"
            held = {extent_of(chunk) for chunk in [*worker.chunks, *worker.damaged]}
            assert held <= listed | self.orphans, "garbage is left"
            assert not worker.damaged & set(self.acknowledged()), "a damaged copy is left"
            self.seen["unknown kept"] += bool(held & self.orphans)
        assert not self.manager.state.replicator.pending
        assert not any(
            holder.load or holder.deleting for holder in self.manager.state.chunk_map.workers.values()
        )


def simulate(seed):
    try:
        with mock.patch.object(limits, "MERGED_EXTENTS", MERGED_EXTENTS):
            return Simulation(seed).run()
    except Exception as error:
        error.add_note(f"Repeat with: scripts/store-simulate --first {seed} --seeds 1")
        raise
