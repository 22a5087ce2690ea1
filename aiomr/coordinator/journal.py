"""The coordinator's durable state: one SQLite file. Nothing written counts until `commit`."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from aiomr.errors import UsageError
from aiomr.protocol.journal_entries import JournalEntry
from aiomr.protocol.messages import JobListing, LogLine, Selection
from aiomr.protocol.model import JobStatus
from aiomr.units import MiB, format_size

if TYPE_CHECKING:  # an embedded cluster has no store
    from aiomr.dfs.namespace.records import EraseRecord, NamespaceRecord, SaveRecord

VERSION = 3
KEPT_JOBS = 200  # ended jobs whose history stays; a workflow with all its steps counts as one
HISTORY_LIMIT = 512 * MiB  # for their entries and logs together
KEPT_STEPS = 1000  # the same two limits for the ended steps of one workflow
STEPS_LIMIT = 64 * MiB
MAX_LISTED = 20_000  # the latest jobs, in one reply
MIN_KEPT_JOBS = 20  # however large they are, since clients may still be reading how they ended
WAL_LIMIT = 16 * MiB  # to which the write-ahead log shrinks after a large commit
LOG_LIMIT = 4 * MiB  # for each job
LOG_PAGE = 200  # lines

# Each script takes a journal from the version that is its index to the next.
_MIGRATIONS = (
    """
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
""",
    """
ALTER TABLE jobs ADD COLUMN is_workflow INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN workflow TEXT REFERENCES jobs ON DELETE CASCADE;
CREATE INDEX jobs_by_workflow ON jobs (workflow);
""",
    "",  # Version 3 adds extents and access to the store's records. Older records are read with defaults.
)

_HISTORY_SIZE = """
SELECT sum(logged + length(status) + (SELECT coalesce(sum(length(entry)), 0) FROM entries WHERE job = id))
FROM jobs WHERE id = :job OR workflow = :job
"""
_SELECTIONS: dict[Selection, str] = {
    "entries": "workflow ISNULL",
    "jobs": "NOT is_workflow",
    "prefix": "id >= :id AND id < :id || '~'",
    "steps": "workflow = :id",
}
# A workflow's log takes in its steps' logs.
_LOG_PAGE = f"""
SELECT number, time, source, text, job FROM log
WHERE job IN (SELECT :job UNION SELECT id FROM jobs WHERE workflow = :job) AND number > :after
ORDER BY number LIMIT {LOG_PAGE}
"""

_encode = msgspec.msgpack.Encoder().encode
_decode_status = msgspec.msgpack.Decoder(JobStatus).decode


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
        for reached, script in enumerate(_MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {reached}; COMMIT;")
        self._sizes: dict[str, int] = {}  # of the ended jobs' histories

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def add_job(self, status: JobStatus, output: str) -> None:
        self._db.execute(
            "INSERT INTO jobs (id, output, submitted, status, is_workflow, workflow) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (status.id, output, time.time(), _encode(status), status.is_workflow, status.workflow),
        )

    def end_job(self, status: JobStatus) -> None:
        self._db.execute(
            "UPDATE jobs SET ended = ?, status = ? WHERE id = ?", (time.time(), _encode(status), status.id)
        )
        for (step,) in self._db.execute("SELECT id FROM jobs WHERE workflow = ?", (status.id,)):
            self._sizes.pop(step, None)
        self._prune(status.workflow)

    def _prune(self, workflow: str | None) -> None:
        """Forget the oldest ended steps of this workflow or, with None, the oldest entries of the history."""
        kept, limit = (KEPT_STEPS, STEPS_LIMIT) if workflow else (KEPT_JOBS, HISTORY_LIMIT)
        ended = self._db.execute(
            "SELECT id FROM jobs WHERE ended NOTNULL AND workflow IS ? ORDER BY ended DESC", (workflow,)
        ).fetchall()
        total = 0
        for count, (job,) in enumerate(ended, 1):
            if job not in self._sizes:
                [self._sizes[job]] = self._db.execute(_HISTORY_SIZE, {"job": job}).fetchone()
            total += self._sizes[job]
            if count > kept or (total > limit and count > MIN_KEPT_JOBS):
                self._db.execute("DELETE FROM jobs WHERE id = ?", (job,))
                del self._sizes[job]

    def jobs(self, select: Selection, id: str = "") -> list[JobListing]:
        """Oldest first. The status of a live job is as it was submitted."""
        rows = self._db.execute(
            f"SELECT status, output, submitted, ended FROM jobs WHERE {_SELECTIONS[select]} "
            f"ORDER BY submitted DESC, rowid DESC LIMIT {MAX_LISTED}",
            {"id": id},
        )
        return [JobListing(_decode_status(status), *rest) for status, *rest in reversed(rows.fetchall())]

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

    def store_records(self) -> list["NamespaceRecord"]:
        """The store's namespace, oldest record first."""
        from aiomr.dfs.namespace.records import NamespaceRecord

        decode = msgspec.msgpack.Decoder(NamespaceRecord).decode
        return [decode(record) for (record,) in self._db.execute("SELECT record FROM store ORDER BY number")]

    def write_store(self, writes: Iterable["SaveRecord | EraseRecord"]) -> None:
        from aiomr.dfs.namespace.records import SaveRecord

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
        """At most LOG_PAGE lines. The source of a line from a workflow's step starts with the step's name."""
        rows = self._db.execute(_LOG_PAGE, {"job": job, "after": after}).fetchall()
        steps = {row[-1] for row in rows} - {job}
        names = {step: f"{self.jobs('prefix', step)[0].status.name} " for step in steps}
        return [
            LogLine(number, when, source and names.get(owner, "") + source, text)
            for number, when, source, text, owner in rows
        ]
