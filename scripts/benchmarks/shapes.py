"""Jobs of other shapes than the peers run, to show that none falls off a cliff."""

import random
from dataclasses import dataclass

from aiomr import CSV, Dataset, Identity, Job, JSONLines, Parquet, Sum


class NoCombiner(Job):
    def map(self, offset, line):
        for word in line.split():
            yield word, 1

    def reduce(self, word, counts):
        yield word, sum(counts)


class SalesFromJSON(Job):
    input_format = JSONLines()
    combine = reduce = Sum

    def map(self, _, order):
        yield order["shop"], int(order["cents"])


class SalesFromCSV(SalesFromJSON):
    input_format = CSV()


class DictValues(Job):
    """Every order crosses the shuffle whole."""

    input_format = JSONLines()

    def map(self, _, order):
        yield order["shop"], order

    def reduce(self, shop, orders):
        yield shop, sum(order["cents"] for order in orders)


@dataclass
class Sale:
    item: str
    cents: int


class ObjectValues(DictValues):
    def map(self, _, order):
        yield order["shop"], Sale(order["item"], order["cents"])

    def reduce(self, shop, sales):
        yield shop, sum(sale.cents for sale in sales)


class NestedSums(Job):
    input_format = JSONLines()
    combine = reduce = Sum

    def map(self, _, order):
        yield order["item"], {"orders": 1, "cents": {order["shop"]: order["cents"]}}


class ToJSON(Job):
    input_format = output_format = JSONLines()
    reduce = Identity

    def map(self, _, order):
        yield order["shop"], order


class ToCSV(ToJSON):
    output_format = CSV()


class OneHeavyKey(Job):
    """Each line says how many kilobytes to send. They are random, so that they do not compress."""

    def map(self, offset, line):
        draw = random.Random(offset).randbytes
        for _ in range(int(line)):
            yield "key", draw(1000)

    def reduce(self, key, values):
        yield key, sum(map(len, values))


class ToDataset(Job):
    input_format = JSONLines()
    output_format = Dataset(Parquet(keys=False), partition_by=["item"])

    def map(self, _, order):
        yield None, order


class Ask(Job):
    url: str
    concurrency = 100

    async def map_setup(self):
        import aiohttp

        self.session = aiohttp.ClientSession()

    async def map(self, offset, line):
        async with self.session.get(self.url, params={"q": line}) as response:
            yield line, await response.json()

    async def map_cleanup(self):
        await self.session.close()
