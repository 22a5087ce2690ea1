"""The mean of each key's integers: three right ways, and two wrong ones for `aiomr check` to catch.

A combiner may run any number of times, on any stretch of a key's values. Means do not survive that, since a
mean of means is not the mean. Sums and counts do. Each input line is a key, a tab and an integer.

    aiomr submit examples/mean.py[:V1|V3|V4] [INPUT...]
    aiomr check examples/mean.py:V2
    aiomr check examples/mean.py:ReducerAsCombiner
"""

from collections import defaultdict

from aiomr import TSV, Job, Sum


class V1(Job):
    """No combiner: right, but every number crosses the network."""

    inputs = "data/weights.tsv"
    input_format = TSV()

    def map(self, key, text):
        yield key, int(text)

    def reduce(self, key, numbers):
        total = count = 0
        for number in numbers:
            total += number
            count += 1
        yield key, total / count


class ReducerAsCombiner(V1):
    """Wrong: it takes a mean of means."""

    combine = V1.reduce


class V2(V1):
    """Wrong: map yields numbers and reduce needs pairs, so it works only if combine runs exactly once."""

    def combine(self, key, numbers):
        numbers = list(numbers)
        yield key, (sum(numbers), len(numbers))

    def reduce(self, key, pairs):
        total = count = 0
        for subtotal, n in pairs:
            total += subtotal
            count += n
        yield key, total / count


class V3(V2):
    """Map yields (sum, count) pairs too, so the combiner gives what it takes."""

    combine = Sum  # adds tuples field by field

    def map(self, key, text):
        yield key, (int(text), 1)


class V4(V3):
    """In-mapper combining: the map task keeps the sums itself, so it needs memory for every key."""

    combine = None

    def map_setup(self):
        self.sums = defaultdict(lambda: [0, 0])

    def map(self, key, text):
        pair = self.sums[key]
        pair[0] += int(text)
        pair[1] += 1

    def map_cleanup(self):
        yield from self.sums.items()


async def main(client, inputs):
    """With no version named, run the one to copy."""
    return await client.run(V3(), inputs)
