"""Every sound example with its arguments, for any test that wants to run them all."""

from typing import NamedTuple

from tests.cluster import EXAMPLES


class Example(NamedTuple):
    """With no inputs named, an example reads its own under examples/data."""

    target: str  # FILE.py[:NAME]
    parameters: tuple[str, ...] = ()  # each NAME=VALUE

    @property
    def path(self):
        return str(EXAMPLES / self.target)

    @property
    def arguments(self):
        """What follows `aiomr submit` or `aiomr check`."""
        return [self.path, *(word for parameter in self.parameters for word in ("-p", parameter))]

    def __str__(self):
        return " ".join([self.target, *self.parameters])


SOUND = [
    Example("wordcount.py"),
    Example("wordcount_inmapper.py"),
    Example("wordcount_inmapper.py", ("limit=3",)),
    Example("mean.py"),
    Example("mean.py:V1"),
    Example("mean.py:V3"),
    Example("mean.py:V4"),
    Example("cooccur_pairs.py"),
    Example("cooccur_pairs.py", ("window=none",)),
    Example("cooccur_stripes.py"),
    Example("cooccur_stripes.py", ("window=none",)),
    Example("relfreq.py"),
    Example("relfreq_stripes.py"),
    Example("secondary_sort.py"),
    Example("sorted_bigrams.py"),
    Example("sort.py"),
    Example("inverted_index.py"),
    Example("join.py"),
    Example("pmi.py"),
    Example("graph.py"),
    Example("bfs.py"),
    Example("pagerank.py", ("iterations=3",)),  # each is two more jobs, in every test of this table
]

DATASETS = [Example("sessions.py"), Example("corpus.py")]  # which need an output directory

TABLES = [Example("rollup.py"), Example("join_broadcast.py"), Example("join_shuffle.py")]  # likewise

NEED_MORE = [Example("enrich.py"), Example("embed.py")]  # a service, and a model

UNSOUND = [Example("mean.py:V2"), Example("mean.py:ReducerAsCombiner")]
