"""Breadth-first search: how many links it takes to get from `source` to each node that can be reached.

Each job moves the frontier one link further, and passes the graph itself along for the next. A counter tells
`main` when nothing has changed. See graph.py for the input.

    aiomr submit examples/bfs.py [INPUT...] [-p source=1]
"""

from graph import Graph

from aiomr import Job, UsageError


class Start(Graph):
    source: str

    def reduce(self, node, lists):
        [(_, links)] = super().reduce(node, lists)
        if node == self.source:
            self.task.count("newly reached")
        yield node, (0 if node == self.source else None, links)


class Step(Job):
    frontier: int  # the distance of the nodes that were reached last

    def map(self, node, state):
        yield node, state
        distance, links = state
        if distance == self.frontier:
            for target in links:
                yield target, None  # a visit

    def reduce(self, node, messages):
        visited = False
        for message in messages:
            if message is None:
                visited = True
            else:
                distance, links = message
        if visited and distance is None:
            distance = self.frontier + 1
            self.task.count("newly reached")
        yield node, (distance, links)


class Distances(Job):
    def map(self, node, state):
        if state[0] is not None:
            yield node, state[0]


async def main(client, inputs, *, source: str = "1"):
    graph = await client.run(Start(source=source), inputs)
    if not graph.counters["newly reached"]:
        raise UsageError(f"The graph has no node {source!r}.", "Name one with -p source=NODE.")
    frontier = 0
    while graph.counters["newly reached"]:
        graph = await client.run(Step(frontier=frontier), graph)
        frontier += 1
    return await client.run(Distances(), graph)
