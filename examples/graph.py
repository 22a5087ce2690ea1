"""Read a graph, as bfs.py and pagerank.py do first. Each line is a node, then the nodes that it links to.

A node may have several lines, so a list of edges will do. It may also have none and appear only as a target,
so the map announces every target too.

    aiomr submit examples/graph.py [INPUT...]
"""

from aiomr import Job


class Graph(Job):
    inputs = "data/ferries.txt"

    def map(self, offset, line):
        if line.strip() and not line.startswith("#"):
            node, *links = line.split()
            yield node, links
            for target in links:
                yield target, []

    def reduce(self, node, lists):
        links = [target for targets in lists for target in targets]
        self.task.count("nodes")
        yield node, links
