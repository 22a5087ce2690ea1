"""f(B|A) with *stripes*. The rows are those of relfreq.py.

A's stripe holds every word that follows A, so the total is at hand and no order needs inverting.

    aiomr submit examples/relfreq_stripes.py [INPUT...]
"""

from collections import Counter
from itertools import pairwise

from words import words

from aiomr import Job, Sum


class RelativeFrequencyStripes(Job):
    inputs = "data/harbour.txt"
    combine = Sum

    def map(self, offset, line):
        for a, b in pairwise(words(line)):
            yield a, {b: 1}

    def reduce(self, a, stripes):
        counts = Counter()
        for stripe in stripes:
            counts.update(stripe)
        marginal = counts.total()
        for b in sorted(counts):
            yield (a, b), counts[b] / marginal
