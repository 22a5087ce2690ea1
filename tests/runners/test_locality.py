import aiomr
from aiomr.storage import StorageContext, expand


class Where(aiomr.Job):
    def map_setup(self):
        yield self.task.index, self.task.worker

    def map(self, offset, line):
        pass


async def test_maps_run_where_their_chunks_are(cluster, tmp_path):
    cluster.start_coordinator("--replicas", 2, "--chunk-size", "128KiB")
    cluster.start_workers(6)
    (tmp_path / "in").write_text(("x" * 63 + "\n") * 2048 * 60)
    async with aiomr.connect(cluster.address) as client:
        cluster.run("fs", "put", tmp_path / "in", "aiomr://in")
        [file] = expand("aiomr://in", storage=StorageContext(cluster.address))
        result = await client.run(Where(), "aiomr://in")
        local = sum(worker in file.blocks[index].hosts for index, worker in result)
    print(f"{local} of {result.stats['map_tasks']} maps were local")
    assert {len(block.hosts) for block in file.blocks} == {2}
    assert (result.stats["map_tasks"], result.stats["map_input_records"]) == (60, 2048 * 60)
    assert result.stats["local_maps"] == local >= 57
