"""The coordinator's durable state: one SQLite file. Nothing written counts until `commit`."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from aiomr.dfs.namespace.records import EraseRecord, NamespaceRecord, SaveRecord
from aiomr.errors import UsageError
from aiomr.protocol.journal_entries import JournalEntry
from aiomr.protocol.messages import JobListing, LogLine
from aiomr.protocol.model import JobStatus
from aiomr.units import MiB, format_size

VERSION = 1
KEPT_JOBS = 200  # ended jobs whose history stays
HISTORY_LIMIT = 512 * MiB  # for their entries and logs together
MIN_KEPT_JOBS = 20  # however large they are, since clients may still be reading how they ended
WAL_LIMIT = 16 * MiB  # to which the write-ahead log shrinks after a large commit
LOG_LIMIT = 4 * MiB  # for each job
LOG_PAGE = 200  # lines

_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, output TEXT NOT NULL, submitted REAL NOT NULL, ended REAL,
    status BLOB NOT NULL, logged INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE entries (
    number INTEGER PRIMARY KEY, job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    time REAL NOT NULL, entry BLOB NOT NULL
);
CREATE TABLE log (
    number INTEGER PRIMARY KEY, job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    time REAL NOT NULL, source TEXT NOT NULL, text TEXT NOT NULL
);
CREATE TABLE store (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, record BLOB NOT NULL);
CREATE INDEX entries_by_job ON entries (job);
CREATE INDEX log_by_job ON log (job);
PRAGMA user_version = {VERSION};
COMMIT;
"""

_HISTORY_SIZE = """
SELECT logged + length(status) + (SELECT coalesce(sum(length(entry)), 0) FROM entries WHERE job = :job)
FROM jobs WHERE id = :job
"""

_encode = msgspec.msgpack.Encoder().encode


class Journal:
    def __init__(self, path: Path, *, sync: bool = True) -> None:
        """Without `sync`, commits survive the process but not the machine. Raises sqlite3.Error."""
        self._db = sqlite3.connect(path)
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise UsageError(
                f"{path} has format {version}, from a later aiomr; this one reads up to {VERSION}.",
                "Upgrade aiomr, or choose another --state-dir.",
            )
        self._db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'OFF'}")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT}")
        self._db.execute("PRAGMA foreign_keys = ON")
        if version == 0:
            self._db.executescript(_SCHEMA)
        self._sizes: dict[str, int] = {}  # of the ended jobs' histories

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def add_job(self, status: JobStatus, output: str) -> None:
        self._db.execute(
            "INSERT INTO jobs (id, output, submitted, status) VALUES (?, ?, ?, ?)",
            (status.id, output, time.time(), _encode(status)),
        )

    def end_job(self, status: JobStatus) -> None:
        self._db.execute(
            "UPDATE jobs SET ended = ?, status = ? WHERE id = ?", (time.time(), _encode(status), status.id)
        )
        self._prune()

    def _prune(self) -> None:
        """Forget the oldest ended jobs, beyond KEPT_JOBS of them or HISTORY_LIMIT bytes."""
        ended = self._db.execute("SELECT id FROM jobs WHERE ended NOTNULL ORDER BY ended DESC").fetchall()
        total = 0
        for count, (job,) in enumerate(ended, 1):
            if job not in self._sizes:
                [self._sizes[job]] = self._db.execute(_HISTORY_SIZE, {"job": job}).fetchone()
            total += self._sizes[job]
            if count > KEPT_JOBS or (total > HISTORY_LIMIT and count > MIN_KEPT_JOBS):
                self._db.execute("DELETE FROM jobs WHERE id = ?", (job,))
                del self._sizes[job]

    def jobs(self, prefix: str = "") -> list[JobListing]:
        """Oldest first. The status of a live job is as it was submitted."""
        rows = self._db.execute(
            "SELECT status, output, submitted, ended FROM jobs WHERE id >= ? AND id < ? ORDER BY submitted",
            (prefix, prefix + "~"),
        )
        return [JobListing(msgspec.msgpack.decode(status, type=JobStatus), *rest) for status, *rest in rows]

    def append(self, job: str, entry: msgspec.Struct) -> None:
        self._db.execute(
            "INSERT INTO entries (job, time, entry) VALUES (?, ?, ?)", (job, time.time(), _encode(entry))
        )

    def live_entries(self) -> Iterator[JournalEntry]:
        """The entries of all unfinished jobs, in the order in which they were made."""
        decode = msgspec.msgpack.Decoder(JournalEntry).decode
        rows = self._db.execute(
            "SELECT entry FROM entries WHERE job IN (SELECT id FROM jobs WHERE ended ISNULL) ORDER BY number"
        )
        return (decode(entry) for (entry,) in rows)

    def history(self, job: str, after: int = 0) -> Iterator[tuple[int, float, JournalEntry]]:
        """A job's later entries, with their numbers and times, read only as far as they are wanted."""
        decode = msgspec.msgpack.Decoder(JournalEntry).decode
        rows = self._db.execute(
            "SELECT number, time, entry FROM entries WHERE job = ? AND number > ? ORDER BY number",
            (job, after),
        )
        return ((number, when, decode(entry)) for number, when, entry in rows)

    def store_records(self) -> list[NamespaceRecord]:
        """The store's namespace, oldest record first."""
        decode = msgspec.msgpack.Decoder(NamespaceRecord).decode
        return [decode(record) for (record,) in self._db.execute("SELECT record FROM store ORDER BY number")]

    def write_store(self, writes: Iterable[SaveRecord | EraseRecord]) -> None:
        for write in writes:
            if isinstance(write, SaveRecord):
                row = write.record.id, _encode(write.record)
                self._db.execute("INSERT OR REPLACE INTO store (id, record) VALUES (?, ?)", row)
            else:
                self._db.execute("DELETE FROM store WHERE id = ?", (write.id,))

    def log(self, job: str, source: str, text: str) -> None:
        row = self._db.execute("SELECT logged FROM jobs WHERE id = ?", (job,)).fetchone()
        if row is None or row[0] >= LOG_LIMIT:
            return
        logged = row[0] + len(source) + len(text.encode())
        if logged >= LOG_LIMIT:
            text += f"\n[the job's log is cut here, at {format_size(LOG_LIMIT)}]\n"
        self._db.execute("UPDATE jobs SET logged = ? WHERE id = ?", (logged, job))
        self._db.execute(
            "INSERT INTO log (job, time, source, text) VALUES (?, ?, ?, ?)", (job, time.time(), source, text)
        )

    def read_log(self, job: str, after: int = 0) -> list[LogLine]:
        """At most LOG_PAGE lines."""
        rows = self._db.execute(
            "SELECT number, time, source, text FROM log WHERE job = ? AND number > ? ORDER BY number LIMIT ?",
            (job, after, LOG_PAGE),
        )
        return [LogLine(*row) for row in rows]
