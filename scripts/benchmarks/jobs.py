"""The jobs that are timed beside the peers. A word is whatever lies between white space."""

from itertools import pairwise

from aiomr import Identity, Job, Sum


class WordCount(Job):
    combine = reduce = Sum

    def map(self, offset, line):
        for word in line.split():
            yield word, 1


class Pairs(Job):
    partition_by = 1
    combine = Sum

    def map(self, offset, line):
        for a, b in pairwise(line.split()):
            yield (a, b), 1
            yield (a, None), 1

    def reduce(self, key, counts):
        if key[1] is None:
            self.marginal = sum(counts)
        else:
            yield key, sum(counts) / self.marginal


class PairsOwnCombiner(Pairs):
    def combine(self, key, counts):
        yield key, sum(counts)


class Stripes(Job):
    combine = Sum

    def map(self, offset, line):
        for a, b in pairwise(line.split()):
            yield a, {b: 1}

    def reduce(self, a, stripes):
        row = {}
        for stripe in stripes:
            for b, count in stripe.items():
                row[b] = row.get(b, 0) + count
        marginal = sum(row.values())
        for b in sorted(row):
            yield (a, b), row[b] / marginal


class Mean(Job):
    combine = Sum

    def map(self, offset, line):
        key, number = line.split("\t")
        yield key, (int(number), 1)

    def reduce(self, key, parts):
        total, count = map(sum, zip(*parts, strict=True))
        yield key, total / count


class Sort(Job):
    total_order = True
    reduce = Identity

    def map(self, offset, line):
        yield line[:10], line[10:]
