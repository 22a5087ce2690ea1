"""How often each word occurs.

`Sum` as the combiner adds up each map task's counts in memory, so a word crosses the network once a task.

    aiomr submit examples/wordcount.py [INPUT...]
"""

from words import words

from aiomr import Job, Sum


class WordCount(Job):
    inputs = "data/harbour.txt"
    combine = reduce = Sum

    def map(self, offset, line):
        for word in words(line):
            yield word, 1
