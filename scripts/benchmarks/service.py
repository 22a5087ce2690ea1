"""An async map, against a slow service."""

import asyncio
from statistics import median

from aiohttp import web

from benchmarks.speed import HERE
from benchmarks.timing import AIOMR, timed


async def measure(runs, scratch, calls=1000):
    """The whole command, with one slot, against a service that takes 200 ms to answer."""

    async def answer(request):
        await asyncio.sleep(0.2)
        return web.json_response(request.query["q"])

    await (server := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    (scratch / "calls").write_text("call\n" * calls)
    job = f"{HERE}/shapes.py:Ask", scratch / "calls", "-p", f"url=http://127.0.0.1:{server.addresses[0][1]}/"
    command = [AIOMR, "submit", *job, "--slots", "1", "-o", scratch / "output"]
    times = [await asyncio.to_thread(timed, command, scratch / "output") for _ in range(runs)]
    assert (scratch / "output/part-00000").read_text() == "call\tcall\n" * calls
    await server.cleanup()
    print(f"{calls:,} calls of 200 ms, 100 at a time: {median(times):.2f} s")
