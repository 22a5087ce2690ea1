"""Asks a web service about each line, many lines at once, within a rate limit and with retries.

It sends `GET URL?q=LINE` and writes the JSON of each answer. It needs: pip install aiolimiter tenacity

    aiomr submit examples/enrich.py NAMES.txt -p url=http://HOST/PATH -p rate=20
"""

import aiohttp
from aiolimiter import AsyncLimiter
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from aiomr import Job, JSONLines


def may_pass(error):
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status == 429 or error.status >= 500
    return isinstance(error, aiohttp.ClientError | TimeoutError)


class Enrich(Job):
    url: str
    rate: float = 50  # requests a second, for each slot
    concurrency: int = 32
    output_format = JSONLines()

    def process_setup(self):
        self.limiter = AsyncLimiter(1, 1 / self.rate)

    async def map_setup(self):
        self.session = aiohttp.ClientSession(raise_for_status=True, timeout=aiohttp.ClientTimeout(30))

    async def map(self, offset, line):
        waits, tries = wait_random_exponential(0.1, max=10), stop_after_attempt(8)
        async for attempt in AsyncRetrying(retry=retry_if_exception(may_pass), wait=waits, stop=tries):
            with attempt:
                async with self.limiter, self.session.get(self.url, params={"q": line}) as response:
                    answer = await response.json()
        yield line, answer

    async def map_cleanup(self):
        await self.session.close()
