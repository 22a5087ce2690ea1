"""The benchmark's inputs, each made on first use. The text is real English and the rest is seeded."""

import csv
import gzip
import json
import random
import shutil
import subprocess
import tempfile
from itertools import islice
from pathlib import Path

from benchmarks.modern import inputs as modern

DICTIONARIES = "gcide", "wn"  # Debian's dict-gcide and dict-wn: Webster's of 1913, and WordNet
ORDERS = 2_000_000


class Inputs:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def __getitem__(self, name):
        path = self.directory / name
        if not path.exists():
            draft = path.with_name(f".{name}")
            if name in _WRITERS:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    _WRITERS[name](self, file)
            else:
                shutil.rmtree(draft, ignore_errors=True)
                modern.WRITERS[name](self, draft)
            draft.rename(path)
        return path


def _text(_, file):
    with tempfile.TemporaryDirectory() as directory:
        for name in DICTIONARIES:
            fetch = f"apt-get download -qq dict-{name} && dpkg --extract dict-{name}_*.deb ."
            subprocess.run(fetch, shell=True, cwd=directory, check=True)
            packed = Path(directory, f"usr/share/dictd/{name}.dict.dz").read_bytes()
            file.write(gzip.decompress(packed).decode(errors="ignore"))


def _small_text(inputs, file):
    with inputs["text.txt"].open(encoding="utf-8") as text:
        file.writelines(islice(text, 5000, 7000))


def _tenfold_text(inputs, file):
    """Each copy spells "u" with its own digit, so every word that has one is new."""
    text = inputs["text.txt"].read_text(encoding="utf-8")
    file.writelines(text.replace("u", letter) for letter in "u123456789")


def _integers(_, file):
    draw = random.Random(1).randrange
    file.writelines(f"{'abc'[draw(3)]}\t{draw(1000)}\n" for _ in range(20_000_000))


def _records(count):
    def write(_, file):
        """Lines of 100 bytes, of which the first ten are the key."""
        draw = random.Random(2).randbytes
        file.writelines(f"{draw(5).hex()}{number:09}{draw(40).hex()}\n" for number in range(count))

    return write


def _orders():
    draw = random.Random(3).randrange
    for number in range(ORDERS):
        yield {
            "order": number,
            "shop": f"shop {draw(5000)}",
            "item": f"item {draw(200)}",
            "cents": draw(9999),
        }


def _orders_as_json(_, file):
    file.writelines(json.dumps(order) + "\n" for order in _orders())


def _orders_as_csv(_, file):
    writer = csv.DictWriter(file, next(_orders()))
    writer.writeheader()
    writer.writerows(_orders())


def _compressed_text(inputs, file):
    with inputs["text.txt"].open("rb") as text, gzip.open(file.buffer, "wb", compresslevel=6) as packed:
        shutil.copyfileobj(text, packed)


_WRITERS = {
    "text.txt": _text,
    "text.txt.gz": _compressed_text,
    "text-10.txt": _tenfold_text,
    "small.txt": _small_text,
    "ints.tsv": _integers,
    "records.txt": _records(5_000_000),
    "records-10.txt": _records(50_000_000),
    "orders.jsonl": _orders_as_json,
    "orders.csv": _orders_as_csv,
}
