"""The jobs that aiomr does record by record. Those by tables are in examples/."""

import re
from datetime import datetime

from logic import REQUEST, SESSION, duplicates, minhasher, sessions_of

from aiomr import Job, JSONLines, Parquet

match = re.compile(REQUEST).match


class Sessions(Job):
    output_format, sort_values = Parquet(keys=False), True

    def map(self, offset, line):
        if request := match(line):
            user, time, page, size = request.groups()
            yield user, (int(datetime.fromisoformat(time).timestamp()), page, int(size))

    def reduce(self, user, hits):
        for row in sessions_of(user, hits):
            yield None, dict(zip(SESSION, row, strict=True))


class Rollup(Job):
    input_format, output_format = Parquet(), Parquet(keys=False)

    def map(self, number, catch):
        yield catch["fish"], catch["kg"]

    def reduce(self, fish, weights):
        weights = list(weights)
        yield None, {"fish": fish, "catches": len(weights), "kg": sum(weights), "heaviest": max(weights)}


class Join(Job):
    """A boat comes before its catches, since it does so in the input."""

    input_format, output_format = Parquet(), Parquet(keys=False)

    def map(self, number, row):
        yield row["boat"], row

    def reduce(self, key, rows):
        boat = next(rows)
        for catch in rows:
            yield None, catch | boat


class Collisions(Job):
    input_format = JSONLines()

    def process_setup(self):
        self.bands = minhasher()

    def map(self, offset, document):
        for band in self.bands(document["text"]):
            yield band, document["id"]

    def reduce(self, band, ids):
        if len(ids := list(ids)) > 1:
            yield None, ids


class Originals(Job):
    input_format, output_format = JSONLines(), JSONLines(keys=False)
    copies: set

    def map(self, offset, document):
        if document["id"] not in self.copies:
            yield None, document


async def main(client, inputs, *, output: str):
    collisions = await client.run(Collisions(), inputs)
    await client.run(Originals(copies=duplicates(ids for _, ids in collisions)), inputs, output=output)
