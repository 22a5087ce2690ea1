"""How often two words occur near each other, with *stripes*: one key for each row of the matrix.

There are far fewer keys to sort than with pairs, but a word's whole row must fit in memory.

    aiomr submit examples/cooccur_stripes.py [INPUT...] [-p window=2]    (window=none is the whole line)
"""

from words import neighbourhoods

from aiomr import Job, Sum


class Stripes(Job):
    inputs = "data/harbour.txt"
    window: int | None = 2
    combine = reduce = Sum  # adds dicts key by key

    def map(self, offset, line):
        for word, neighbours in neighbourhoods(line, self.window):
            stripe = {}
            for neighbour in neighbours:
                stripe[neighbour] = stripe.get(neighbour, 0) + 1
            if stripe:
                yield word, stripe
