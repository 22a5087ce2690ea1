"""PageRank: each node's share of a random walk's time, highest first. See graph.py for the input.

In each round a node divides its rank among its links. A *dangling* node has none, so its rank would leak
away. Each job therefore adds up that mass in a counter, and the next spreads it over all nodes.

    aiomr submit examples/pagerank.py [INPUT...] [-p iterations=15] [-p jump=0.15]
"""

from graph import Graph

from aiomr import Desc, Job


class Start(Job):
    nodes: int

    def map(self, node, links):
        if not links:
            self.task.count("dangling mass", 1 / self.nodes)
        yield node, (1 / self.nodes, links)


class Round(Job):
    nodes: int
    dangling: float
    jump: float

    def map(self, node, state):
        rank, links = state
        yield node, links  # the graph itself must reach the next round too
        for target in links:
            yield target, rank / len(links)

    def reduce(self, node, messages):
        received = self.dangling / self.nodes
        for message in messages:
            if isinstance(message, list):
                links = message
            else:
                received += message
        rank = self.jump / self.nodes + (1 - self.jump) * received
        if not links:
            self.task.count("dangling mass", rank)
        yield node, (rank, links)


class Ranking(Job):
    total_order = True

    def map(self, node, state):
        yield Desc(state[0]), node

    def reduce(self, rank, nodes):
        for node in nodes:
            yield node, rank


async def main(client, inputs, *, iterations: int = 15, jump: float = 0.15):
    graph = await client.run(Graph(), inputs)
    nodes = graph.counters["nodes"]
    graph = await client.run(Start(nodes=nodes), graph)
    for _ in range(iterations):
        dangling = graph.counters["dangling mass"]
        graph = await client.run(Round(nodes=nodes, dangling=dangling, jump=jump), graph)
    return await client.run(Ranking(), graph)
