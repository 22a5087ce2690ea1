"""Inputs on a web server, with and without range requests."""

import asyncio
import gzip
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aiohttp import test_utils, web

from aiomr import Input, Job, Parquet, UsageError
from aiomr.storage import Output, expand

LINES = [f"line {n}" for n in range(20_000)]


@pytest.fixture(params=["ranges", "no ranges"])
async def site(request, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(LINES))
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress("\n".join(LINES[:9]).encode()))
    pq.write_table(pa.table({"line": LINES}), tmp_path / "a.parquet", row_group_size=3000)
    if request.param == "no ranges":
        with ThreadingHTTPServer(
            ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
        ) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()
        return
    (app := web.Application()).router.add_static("/", tmp_path)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


async def test_a_job_reads_every_record_once(client, site):
    inputs = [f"{site}/a.txt", f"{site}/a.txt.gz?token=secret", Input(f"{site}/a.parquet", Parquet())]
    result = await client.run(Job(), inputs, split_size=100_000)
    assert [value for _, value in result] == LINES + LINES[:9] + [{"line": line} for line in LINES]
    assert result.stats["map_tasks"] > 3


async def test_refusals(site):
    with pytest.raises(UsageError, match="does not exist"):
        await asyncio.to_thread(expand, f"{site}/missing")
    with pytest.raises(UsageError, match="can only be read"):
        Output(f"{site}/out", "job").prepare()


@pytest.mark.parametrize(("status", "problem"), [(404, "does not exist"), (403, "403")])
async def test_an_error_shows_neither_the_query_nor_the_password(status, problem):
    async def refuse(request):
        return web.Response(status=status)

    (app := web.Application()).router.add_get("/a.txt", refuse)
    async with test_utils.TestServer(app) as server:
        url = f"http://me:hunter2@127.0.0.1:{server.port}/a.txt?token=hunter2"
        with pytest.raises(UsageError, match=problem) as caught:
            await asyncio.to_thread(expand, url)
    shown = "".join(traceback.format_exception(caught.value))
    assert "/a.txt" in shown and "hunter2" not in shown
