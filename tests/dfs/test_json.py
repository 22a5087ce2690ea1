"""Scripts rely on the fields of `--json`, so renaming one in a message must not go unnoticed."""

import json

from tests.cluster import EXAMPLES

JOB = "id name state maps reduces counters stats waiting_for error diagnosis output submitted ended"
JOB += " description held_up_by running_stats is_workflow workflow step owner"
HEALTH = "files chunks bytes missing short damaged replicas wanted copying awaited workers"
FINDINGS = "troubles troubled_files unknown_chunks unknown_bytes failed_verification"


def test_the_fields(store):
    store.launch(1)
    store.run("submit", EXAMPLES / "wordcount.py", "-o", "aiomr://counts")
    [job], [worker] = store.json("jobs"), store.json("workers")
    [entry], use = (json.loads(store.fs(command, "--json").stdout) for command in ("ls", "df"))
    for found, fields in [
        (job, JOB),
        (store.json("status", job["id"]), JOB),
        (job["maps"], "tasks done running fraction seconds_left"),
        (worker, "id name host address slots memory gpus platform state running"),
        (entry, "url directory size written owner group mode"),
        (use, HEALTH),
        (use["workers"][0], "name host chunks bytes free capacity foreign_bytes leaving"),
        (store.fsck(), f"{HEALTH} {FINDINGS}"),
    ]:
        assert set(found) == set(fields.split())
