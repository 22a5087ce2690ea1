"""What transcripts do not show: refusals, limits, views and the journal's format."""

import msgspec
import pytest

from aiomr.job import MAX_COUNTERS
from aiomr.protocol import journal_entries, orders
from aiomr.protocol.journal_entries import JournalEntry
from aiomr.protocol.model import AttemptId, Failure, JobPlan, Progress, Report, WorkerInfo
from aiomr.scheduler import commands, events
from aiomr.scheduler.limits import MAX_FREE_RETRIES, MAX_MAPS, MAX_REDUCERS
from aiomr.scheduler.scheduler import Scheduler
from tests.scheduler.transcript import Player, parse


def begin(maps, reducers=0, slots=1):
    scheduler = Scheduler()
    scheduler.handle(events.WorkerJoined(WorkerInfo("a1", "a", "host", "host:1", slots, 0)), 5.0)
    return scheduler, scheduler.handle(
        events.JobSubmitted(JobPlan("j", "j", [9] * maps, reducers, "/x/out")), 5.0
    )


def run(answer, maps, reducers=0, slots=1):
    """The job's last status, when its latest attempt always ends first, as `answer` says."""
    scheduler, pending = begin(maps, reducers, slots)
    for _ in range(10_000):
        match pending.pop():
            case orders.Start(attempt=attempt):
                outcome = answer(attempt) if attempt.kind != "discard" else Report()
                pending += scheduler.handle(events.AttemptEnded("a1", attempt, outcome), 5.0)
            case commands.JobEnded(status):
                return status
    raise AssertionError("the job does not end")


@pytest.mark.parametrize(
    ("output", "refused"),
    [
        ("/x/out", True),
        ("/x/out/", True),
        ("/x/out/in", True),
        ("/x", True),
        ("/x/out2", False),
        ("/y", False),
    ],
)
def test_outputs_of_live_jobs_may_not_overlap(output, refused):
    scheduler, _ = begin(1)
    assert (scheduler.refusal(JobPlan("k", "k", [], 0, output)) is not None) == refused


def test_submitting_a_live_job_again_changes_nothing():
    scheduler, _ = begin(1)
    plan = JobPlan("j", "j", [9], 0, "/x/out")
    assert scheduler.refusal(plan) is None
    assert scheduler.handle(events.JobSubmitted(plan), 5.0) == []


def test_too_many_tasks_are_refused():
    refusal = Scheduler().refusal
    assert refusal(JobPlan("j", "j", [1] * MAX_MAPS, MAX_REDUCERS, "/out")) is None
    assert "--split-size" in refusal(JobPlan("j", "j", [1] * (MAX_MAPS + 1), 1, "/out"))
    assert "--reducers" in refusal(JobPlan("j", "j", [1], MAX_REDUCERS + 1, "/out"))


def test_the_limit_on_counters_is_for_the_whole_job():
    def answer(attempt):
        return Report({f"counter {attempt.index}": 1})

    assert len(run(answer, MAX_COUNTERS).counters) == MAX_COUNTERS
    assert "limit of 1,000 counters" in run(answer, MAX_COUNTERS + 1).error


def test_a_counter_too_large_for_a_message_fails_the_job():
    status = run(lambda _: Report({"n": 2**62}), maps=5)
    assert status.state == "failed" and "'n'" in status.error
    assert msgspec.msgpack.encode(status)


def test_float_counters_do_not_depend_on_who_finishes_first():
    def answer(attempt):
        return Report({"x": [1.0, 1e16, -1e16][attempt.index]})

    assert run(answer, maps=3, slots=1).counters == run(answer, maps=3, slots=3).counters == {"x": 0.0}


@pytest.mark.parametrize("cause", ["bad-run", "unreachable"])
def test_free_retries_are_capped_even_if_they_name_no_known_output(cause):
    failure = Failure(cause, "cannot read", [AttemptId("j", "map", 7, 7)])
    status = run(lambda attempt: failure if attempt.kind == "reduce" else Report(), maps=1, reducers=1)
    assert status.state == "failed" and status.stats["failed_attempts"] == MAX_FREE_RETRIES


def test_a_job_fails_if_publishing_does():
    status = run(lambda attempt: Failure("error", "read-only") if attempt.kind == "publish" else Report(), 1)
    assert status.state == "failed" and status.error.count("read-only") == 1


def test_progress_shows_in_the_views():
    scheduler, _ = begin(maps=2)
    attempt = AttemptId("j", "map", 0, 0)
    scheduler.handle(events.WorkerHeartbeat("a1", [Progress(attempt, 3, 6)]), 6.0)
    assert scheduler.running("j") == [Progress(attempt, 3, 6)]
    assert scheduler.status("j").maps.fraction == 0.25
    assert scheduler.status("other") is None and scheduler.running("other") == []


def test_a_stored_journal_still_restores():
    stored = b"""[
        {"type": "submitted",
         "plan": {"id": "j", "name": "n", "split_sizes": [1], "reducers": 1, "output": "/o"}},
        {"type": "started", "attempt": ["j", "map", 0, 0], "worker": "a"},
        {"type": "ended", "attempt": ["j", "map", 0, 0], "verdict": "accepted",
         "report": {"type": "Report", "counters": {"n": 1}, "digest": "x"}},
        {"type": "spoilt", "attempt": ["j", "map", 0, 0], "message": "checksum"},
        {"type": "epoch", "job": "j", "epoch": 1},
        {"type": "started", "attempt": ["j", "map", 0, 1], "worker": "a", "backup": false, "local": true},
        {"type": "ended", "attempt": ["j", "map", 0, 1], "verdict": "failed", "charge": "attempt",
         "failure": {"type": "Failure", "cause": "fatal", "message": "bad key"}},
        {"type": "step", "job": "j", "stats": {}},
        {"type": "stopped", "job": "j", "state": "failed", "error": "bad key"}
    ]"""
    journal = msgspec.json.decode(stored, type=list[JournalEntry])
    assert {type(entry) for entry in journal} == set(journal_entries.JournalEntry.__args__)
    scheduler = Scheduler()
    scheduler.restore(journal, 0.0)
    status = scheduler.status("j")
    assert (status.error, status.counters, status.stats["failed_attempts"]) == ("bad key", {"n": 1}, 1)


@pytest.mark.parametrize(("maps", "state"), [(56, "succeeded"), (57, "failed")])
def test_commit_messages_too_large_for_a_message_fail_the_job(maps, state):
    status = run(lambda _: Report(commit_message=bytes(1 << 20)), maps)
    assert (status.state, "too many parts" in status.error) == (state, state == "failed")


def test_the_time_left_goes_by_bytes_and_leaves_out_cached_tasks():
    player = Player()
    player.join("a")
    player.submit(sizes="9000,3000,1000")
    player.wait(1)
    attempt = parse("map-0.0")
    cached = Report(stats={"input_bytes": 9000, "cached_maps": 1})
    player._tell(events.AttemptEnded(player.runs_on[attempt], attempt, cached))
    player.runs("map-1.0", 100, of=3000)
    player.wait(1)
    assert player.scheduler.status("j").maps.seconds_left is None
    player.wait(19)
    assert player.scheduler.status("j").maps.seconds_left == pytest.approx(20, abs=3)
