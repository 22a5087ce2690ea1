import json
from typing import NamedTuple

import msgspec
import urllib3

from aiomr.coordinator.journal import Journal
from aiomr.protocol.diagnosis import Evidence
from aiomr.protocol.journal_entries import EndedEntry, StartedEntry, SubmittedEntry
from aiomr.protocol.model import AttemptId, Failure, JobPlan, JobStatus, PhaseStatus, Report

PAST_JOB = "0123456789ab"


class Dashboard(NamedTuple):
    origin: str
    token: str

    @classmethod
    def of(cls, coordinator):
        return cls(*coordinator.wait_for(r"dashboard is at (http://\S+)/\?token=(\S+)\n").groups())

    @property
    def address(self):
        return self.origin.removeprefix("http://")

    @property
    def url(self):
        return f"{self.origin}/?token={self.token}"

    def request(self, path, method="GET", **headers):
        with urllib3.PoolManager(timeout=60, retries=False) as pool:
            return pool.request(method, self.origin + path, headers=headers)

    def get(self, path):
        return self.request(path, Authorization=f"Bearer {self.token}")

    def json(self, path):
        response = self.get(path)
        assert response.status == 200, response.data
        return json.loads(response.data)


def start(cluster, *flags, address="127.0.0.1:0"):
    return Dashboard.of(cluster.start_coordinator("--dashboard", address, *flags))


def write_past_job(cluster, maps, reducers, lines=0):
    """Put a large job in the journal before the coordinator starts. Every thousandth task failed once."""
    (state := cluster.directory / "state").mkdir()
    journal = Journal(state / "journal.db", sync=False)
    phases = (PhaseStatus(tasks, tasks, 0, 1.0) for tasks in (maps, reducers))
    status = JobStatus(PAST_JOB, "Large", "running", *phases, {}, {})
    journal.add_job(status, "out")
    journal.append(PAST_JOB, SubmittedEntry(JobPlan(PAST_JOB, "Large", [1000] * maps, reducers, "out")))
    for kind, tasks in ("map", maps), ("reduce", reducers):
        for index in range(tasks):
            fails = index % 1000 == 999
            for number in range(1 + fails):
                attempt = AttemptId(PAST_JOB, kind, index, number)
                journal.append(PAST_JOB, StartedEntry(attempt, f"w{index % 20}"))
                if number < fails:
                    journal.append(PAST_JOB, EndedEntry(attempt, "failed", failure=Failure("error", "Oops")))
                else:
                    report = Report(stats={f"{kind}_input_records": index}, details=Evidence(1, 0.1).encode())
                    journal.append(PAST_JOB, EndedEntry(attempt, "accepted", report))
    for line in range(lines):
        journal.log(PAST_JOB, "map-0.0 on w0", f"line {line}\n")
    journal.end_job(msgspec.structs.replace(status, state="succeeded"))
    journal.commit()
    journal.close()
