"""The seeded inputs of these jobs. Each function writes one file or directory."""

import gzip
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HITS, USERS, PAGES = 3_000_000, 200_000, 10_000
BOATS, FISH = 500_000, 1_000_000
DOCUMENTS, WORDS = 100_000, 200
FILES = 16


def logs(_, path):
    """A month of visits of about eight hits. One line in a thousand is no request."""
    draw, visits = np.random.default_rng(1), HITS // 8
    visit = np.sort(draw.integers(0, visits, HITS))
    clock = draw.exponential(120, HITS).astype(int).cumsum()
    seconds = draw.integers(0, 30 * 86400, visits)[visit] + clock - clock[np.searchsorted(visit, visit)]
    order = seconds.argsort(kind="stable")
    users, times = (
        _zipf(draw, USERS, visits)[visit][order],
        np.datetime64("2026-03-01T00:00:00") + seconds[order],
    )
    columns = users, times.astype(str), _zipf(draw, PAGES, HITS), draw.integers(200, 50_200, HITS)

    def line(user, time, page, size):
        if size % 1000 == 0:
            return "upstream timed out"
        address, url = (
            f"10.{user >> 16}.{user >> 8 & 255}.{user & 255}",
            f"/item/{page}" if page != 4 else "/logout",
        )
        browser = f"Mozilla/5.0 (X11; Linux x86_64) Firefox/{120 + user % 20}.0"
        return f'{address} - u{user} [{time}+00:00] "GET {url} HTTP/1.1" 200 {size} "-" "{browser}"'

    _write_lines(path, "log", list(map(line, *(column.tolist() for column in columns))))


def corpus(inputs, path):
    """Random lines of English. One document in five is an earlier one with up to three words changed."""
    with inputs["text.txt"].open(encoding="utf-8") as text:
        lines = [words for line in text if len(words := list(filter(str.isalpha, line.split()))) > 3]
    draw, texts = random.Random(1), []
    for _ in range(DOCUMENTS):
        if texts and draw.random() < 0.2:
            words = draw.choice(texts).copy()
            for _ in range(draw.randint(1, 3)):
                words[draw.randrange(len(words))] = draw.choice(draw.choice(lines))
        else:
            words = []
            while len(words) < WORDS:
                words += draw.choice(lines)
        texts.append(words)
    draw.shuffle(texts)
    _write_lines(
        path, "jsonl", [json.dumps({"id": id, "text": " ".join(words)}) for id, words in enumerate(texts)]
    )


def boats(_, path):
    draw = np.random.default_rng(2)
    names = [f"boat {number:x}" for number in draw.integers(0, 2**40, BOATS)]
    ports = [f"port {number}" for number in draw.integers(0, 200, BOATS)]
    pq.write_table(pa.table({"boat": draw.permutation(BOATS), "name": names, "port": ports}), path)


def catches(_, path):
    pq.write_table(_catches(5_000_000), path, 250_000)


def weights(_, path):
    pq.write_table(_catches(20_000_000).drop_columns("boat"), path, 250_000)


def _catches(rows):
    draw = np.random.default_rng(3)
    fish = pa.array([f"fish {number:011x}" for number in draw.integers(0, 2**44, FISH)])
    columns = (
        draw.integers(0, BOATS, rows),
        fish.take(draw.integers(0, FISH, rows)),
        draw.integers(0, 100_000, rows),
    )
    return pa.table(list(columns), ["boat", "fish", "kg"])


def _zipf(draw, distinct, count):
    weights = 1 / np.arange(1, distinct + 1)
    return draw.choice(distinct, count, p=weights / weights.sum())


def _write_lines(directory, ending, lines):
    directory.mkdir()
    for number in range(FILES):
        text = "\n".join([*lines[number::FILES], ""])
        (directory / f"{number:02}.{ending}.gz").write_bytes(gzip.compress(text.encode(), 6, mtime=0))


WRITERS = {
    "logs": logs,
    "corpus": corpus,
    "boats.parquet": boats,
    "catches.parquet": catches,
    "weights.parquet": weights,
}
