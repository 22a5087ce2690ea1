"""Each client, and each Result, keeps its own cluster's store."""

import asyncio

import pytest

import aiomr
from aiomr import Input, Job
from tests.dfs.harness import Store


class Upper(Job):
    def map(self, key, line):
        yield line.upper(), 1


class Keys(Job):
    side: Input = Input([])

    def map(self, key, value):
        yield key, [key for key, _ in self.side]


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    """Two clusters whose stores have different files under one name."""
    with Store(tmp_path_factory.mktemp("ebb")) as ebb, Store(tmp_path_factory.mktemp("flood")) as flood:
        for store, word in (ebb, b"ebb\n"), (flood, b"flood\n"):
            store.launch(1, replicas=1, timeout=60)
            store.put("tide", word)
        yield ebb.address, flood.address


async def test_two_clusters_work_at_once_and_an_inline_run_disturbs_neither(clusters):
    async with aiomr.connect(clusters[0]) as ebb, aiomr.connect(clusters[1]) as flood:
        results = await asyncio.gather(
            *(client.run(Upper(), "aiomr://tide", output="aiomr://both") for client in (ebb, flood))
        )
        assert list(aiomr.run(Upper(), [(0, "slack")], inline=True)) == [("SLACK", 1)]
        assert [list(result) for result in results] == [[("EBB", "1")], [("FLOOD", "1")]]


async def test_a_result_in_one_store_is_an_input_and_side_data_anywhere(clusters):
    async with aiomr.connect(clusters[0]) as ebb, aiomr.connect(clusters[1]) as flood:
        result = await ebb.run(Upper(), "aiomr://tide", output="aiomr://elsewhere")
        job = Keys(side=Input(result))
        assert list(await flood.run(job, result)) == [("EBB", ["EBB"])]
        assert list(aiomr.run(job, result, inline=True)) == [("EBB", ["EBB"])]


def test_an_input_read_by_itself_follows_the_latest_client(clusters):
    for address, word in zip(clusters, ["ebb", "flood"], strict=True):
        aiomr.run(Upper(), [], address=address)
        assert list(Input("aiomr://tide")) == [(0, word)]
