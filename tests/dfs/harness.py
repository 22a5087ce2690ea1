"""A cluster of real processes, with a view of the chunk files on its workers' disks."""

import io
import json
import random
import shutil
from collections import Counter

from aiomr.dfs.client import transfer
from aiomr.dfs.client.client import DfsClient
from aiomr.dfs.client.reader import chunks_of
from aiomr.dfs.paths import parse
from aiomr.net.address import Address
from aiomr.net.cluster_key import Key
from tests.cluster import Cluster, wait_until

CHUNK = 128 << 10
BRISK = 3  # seconds: the shortest time for which the store waits for a worker


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 16]))


def tree(top):
    """Each file's bytes, and None for each directory."""
    return {str(p.relative_to(top)): p.read_bytes() if p.is_file() else None for p in top.rglob("*")}


class Store(Cluster):
    client = None

    def __exit__(self, *_):
        if self.client:
            self.client.close()
        super().__exit__()

    def launch(self, workers, *flags, replicas=3, timeout=BRISK, chunk=CHUNK):
        self._flags = "--replicas", replicas, "--worker-timeout", timeout, "--chunk-size", chunk
        self.revive_coordinator(*flags)
        self.client = DfsClient(Address.parse(self.address), Key.find(create=False))
        self.start_workers(workers)
        self.wait_for_workers(workers)

    def revive_coordinator(self, *flags):
        return self.start_coordinator(*self._flags, "--dashboard", "off", *flags)

    def lose_coordinator_disk(self):
        self.coordinator.kill()
        shutil.rmtree(self.directory / "state")

    def wait_for_workers(self, count):
        wait_until(lambda: len(self.client.health().workers) == count, f"{count} workers in the store")

    def destroy(self, *names):
        """These workers go at once, with their disks."""
        for name in names:
            self.workers[name].kill()
        for name in names:
            del self.workers[name]
            wait_until(lambda name=name: _remove(self.work_dir(name)), "its disk to go")

    def fs(self, *arguments, **options):
        return self.run("fs", *arguments, **options)

    def fsck(self, *flags, expect=0):
        return json.loads(self.fs("fsck", "--json", *flags, expect=expect).stdout)

    def put(self, path, data):
        """Gives the ids of its chunks."""
        transfer.put(self.client, io.BytesIO(data), parse(path), replace=True)
        return self.chunks_of(path)

    def append(self, path, data):
        transfer.append(self.client, [io.BytesIO(data)], parse(path))

    def read(self, path):
        return b"".join(transfer.pieces(self.client, path, self.client.stat(parse(path))))

    def names(self):
        return ["/".join(entry.path) for entry in self.client.entries((), recursive=True)]

    def chunks_of(self, path):
        located = self.client.locate([self.client.stat(parse(path)).id])
        return [chunk.id for chunk in chunks_of(located.layouts[0], located.peers)]

    def files(self, worker, pattern="*"):
        return sorted(self.work_dir(worker).glob(f"chunks/*/{pattern}"))

    def copies(self, chunk):
        """Its file on each worker that has one."""
        return {worker: path for worker in self.workers for path in self.files(worker, chunk)}

    def census(self):
        """How many workers have a file of each name."""
        return Counter(path.name for worker in self.workers for path in self.files(worker))

    def wait_for_exactly(self, chunks, copies):
        """Until disks and coordinator agree on so many copies of each of these, and nothing else."""

        def settled():
            health = self.client.health()
            reported = sum(worker.chunks for worker in health.workers)
            calm = reported == len(chunks) * copies and not health.copying and not health.damaged
            return calm and self.census() == dict.fromkeys(chunks, copies)

        wait_until(settled, f"{copies} copies of each chunk, and nothing else")


def _remove(directory):
    shutil.rmtree(directory, ignore_errors=True)  # a task may outlive its worker by a moment
    return not directory.exists()
