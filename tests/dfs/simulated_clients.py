"""The simulator's clients. Each is a generator, which yields wherever others may overtake it."""

from aiomr.dfs import protocol as m
from aiomr.dfs.access import ALL_BITS, ModeChange
from aiomr.protocol.users import User
from aiomr.units import MiB
from tests.dfs import model

CHUNK = 64 * MiB
USERS = model.SUPERUSER, User("ann", ("crew",)), User("ben", ("shore", "crew")), User("cy")
MODES = 0o777, 0o777, 0o1777, 0o775, 0o770, 0o755, 0o733, 0o711, 0o700, 0o644, 0o577
LOGS = ("log",), ("a", "log")


class Client:
    def __init__(self, simulation):
        self.simulation, self.random = simulation, simulation.random
        self.connection = next(simulation.numbers)
        self.user = self.random.choice(USERS)
        kinds = {self.put: 5, self.change: 3, self.set_access: simulation.narrowing, self.look: 1}
        kinds[self.append] = simulation.appending
        self.work = self.random.choices(list(kinds), list(kinds.values()))[0]()

    def token(self):
        return f"k{next(self.simulation.numbers)}"

    def new_path(self):
        return tuple(self.random.choices("abcde", k=self.random.choice([1, 2, 2, 3])))

    def likely_path(self):
        return (
            self.random.choice(list(self.simulation.tree)) if self.random.random() < 0.7 else self.new_path()
        )

    def change(self):
        token, path, other = self.token(), self.new_path(), self.likely_path()
        rename = m.Rename(token, other, path, self.random.random() < 0.7, True)
        yield from self.ask(
            self.random.choice([m.MakeDirectories(token, path), m.Remove(token, other), rename, rename])
        )

    def set_access(self):
        draw, mode = self.random, self.random.choice(MODES)
        change = draw.choice(
            [{"mode": ModeChange(ALL_BITS, mode, mode)}] * 3
            + [{"owner": draw.choice(USERS).name}, {"group": draw.choice(["crew", "shore"])}]
        )
        yield from self.ask(m.SetAccess(self.token(), self.likely_path(), draw.random() < 0.3, **change))

    def look(self):
        path = self.likely_path()
        node = self.simulation.tree.get(path)
        yield from self.ask(m.Locate([node.file], 0, 1) if node and node.file else m.List(path))
        yield from self.ask(m.Stat(self.likely_path()))

    def put(self):
        names = self.random.choice([[()], [()], [("x",), ("y",)]])
        destination = m.Destination(self.new_path(), len(names) > 1, True, self.random.random() < 0.7)
        yield from self.upload(destination, names, [0, 1000, CHUNK, 2 * CHUNK + 1, 4 * CHUNK])

    def append(self):
        path = self.random.choice([*LOGS, LOGS[0], self.likely_path() or LOGS[0]])
        sizes = [0, CHUNK // 3, CHUNK + 1, 5000, *[1000] * 10]
        for _ in range(self.random.randint(1, 6)):
            yield from self.upload(m.Destination(path, False, True, False, append=True), [()], sizes)

    def upload(self, destination, names, sizes):
        simulation = self.simulation
        items = [
            m.Item(name, f"f{next(simulation.numbers):024x}", self.random.choice(sizes)) for name in names
        ]
        files = [item.file for item in items]
        if isinstance((yield from self.ask(m.Begin(files, destination))), m.Error):
            return
        for chunk, size in (piece for item in items for piece in model.uploaded(item, CHUNK)):
            reply = yield from self.ask(m.Place(chunk, size))
            simulation.fill(chunk, ((chunk, size),))
            stored = False
            for peer in getattr(reply, "peers", ()):
                yield
                stored |= peer.id in simulation.workers and simulation.workers[peer.id].keep(chunk, size)
            if not stored:
                yield from self.ask(m.Abandon(files))
                return
        items = [m.Item(())] * destination.is_directory + items
        yield from self.ask(m.Commit(self.token(), destination, items, CHUNK, 0.0))

    def ask(self, request):
        for _ in range(50):
            yield
            reply = self.simulation.answer(request, self.user, self.connection)
            if self.simulation.faulty and self.random.random() < 0.15:
                self.simulation.seen["reply lost"] += 1
                if self.random.random() < 0.2:  # and it is long before the client asks again
                    yield from range(60)
            elif not isinstance(reply, m.RetryLater):
                return reply
        return m.Error("ETIMEDOUT", "")
