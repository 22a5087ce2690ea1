"""The examples of tables, services and models, against answers that are worked out in other ways."""

import json
import os
import random
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cluster import EXAMPLES, aiomr, manifest, write_job
from tests.examples.table import TABLES

JOIN = "select boat, fish, kg, name, port from '{catches}' join '{boats}' using (boat)"
QUERIES = {
    "rollup.py": "select fish, count(*) catches, sum(kg) kg, max(kg) heaviest from '{catches}' group by 1",
    "join_broadcast.py": JOIN,
    "join_shuffle.py": JOIN,
}


def made_up(directory):
    draw = random.Random(0)
    boats = [{"boat": n, "name": f"b{n}", "port": draw.choice(["é", None])} for n in range(0, 900, 2)]
    catches = [
        {"boat": draw.choice([4, None, draw.randrange(999)]), "fish": f"f{draw.randrange(50)}", "kg": n}
        for n in range(20_000)
    ]
    boats += {"boat": None, "name": "no id"}, {"boat": 2**60, "name": "large id"}
    catches.append({"boat": 2**60 + 1, "fish": "f0", "kg": 1})
    for name, rows in ("boats", boats), ("catches", catches):
        pq.write_table(pa.Table.from_pylist(rows), directory / f"{name}.parquet", row_group_size=1000)
    return directory


@pytest.mark.parametrize("own_data", [True, False])
@pytest.mark.parametrize("example", TABLES, ids=str)
def test_they_match_a_query(shared_cluster, tmp_path, example, own_data):
    data = EXAMPLES / "data" if own_data else made_up(tmp_path)
    boats, catches = data / "boats.parquet", data / "catches.parquet"
    inputs = {
        "rollup.py": [catches, "--reducers", 3],
        "join_broadcast.py": [catches, "-p", f"boats={boats}"],
        "join_shuffle.py": [boats, catches, "--reducers", 3],
    }
    arguments = [] if own_data else [*inputs[example.target], "--split-size", "30KB"]
    shared_cluster.run("submit", example.path, *arguments, "-o", tmp_path / "out")
    expected = duckdb.sql(QUERIES[example.target].format(boats=boats, catches=catches))
    found = duckdb.read_parquet(f"{tmp_path}/out/part-*")
    assert found.columns == expected.columns
    assert Counter(found.fetchall()) == Counter(expected.fetchall()) != Counter()


@pytest.mark.parametrize("example", TABLES, ids=str)
def test_they_pass_the_check(example):
    assert " passes, on" in aiomr("check", *example.arguments).stdout


class Flaky(BaseHTTPRequestHandler):
    """Turns each question away twice, and knows nothing of one."""

    def do_GET(self):
        [question] = parse_qs(urlsplit(self.path).query)["q"]
        self.server.asked.append(question)
        tries = self.server.asked.count(question)
        self.send_response(404 if question == "unknown" else {1: 429, 2: 503}.get(tries, 200))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"upper": question.upper()}).encode())

    def log_message(self, *_):
        pass


def test_the_client_retries_what_may_pass_and_skips_the_rest(tmp_path):
    lines = [f"é & {n}=?" for n in range(40)]
    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"url=http://127.0.0.1:{server.server_port}/"
            flags = "-p", url, "-p", "rate=500", "--skip-bad-records", 1, "--slots", 1
            done = aiomr("submit", EXAMPLES / "enrich.py", "-", *flags, input="\n".join(["unknown", *lines]))
        finally:
            server.shutdown()
    expected = [{"key": line, "value": {"upper": line.upper()}} for line in lines]
    assert [*map(json.loads, done.stdout.splitlines())] == expected
    assert Counter(server.asked) == dict.fromkeys(lines, 3) | {"unknown": 1}


COUNTS_LOADS = """
    import os, sys
    sys.path.insert(0, {examples!r})
    import embed

    class Counted(embed.Embed):
        def process_setup(self):
            with open({log!r}, "a") as log:
                print(os.getpid(), file=log)
            super().process_setup()
"""


@pytest.mark.servers
def test_embeddings_are_the_published_ones_from_a_model_that_is_loaded_once_a_process(tmp_path):
    lines = ["This is an example sentence", "Each sentence is converted", "A far longer line. " * 99, ""] * 30
    (tmp_path / "text").write_text("\n".join(lines) + "\n")
    job = write_job(tmp_path, COUNTS_LOADS.format(examples=str(EXAMPLES), log=str(tmp_path / "loads")))
    flags = "-o", tmp_path / "out", "--slots", 2, "--split-size", "6KB", "--no-speculation"
    aiomr("submit", f"{job}:Counted", tmp_path / "text", *flags, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    table, loads = pq.read_table(tmp_path / "out"), (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads)) <= 2 < manifest(tmp_path / "out")["stats"]["map_tasks"]
    assert (table["line"].to_pylist(), table["embedding"].type) == (lines, pa.list_(pa.float32(), 384))
    # The model's authors publish the start of these two vectors.
    published = [0.0676569, 0.0634959, 0.0487131], [0.0864386, 0.1027626, 0.0053945]
    for at, start in enumerate(published):
        for vector in table["embedding"].to_pylist()[at::4]:
            assert vector[:3] == pytest.approx(start, abs=1e-5)
