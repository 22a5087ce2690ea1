"""`python -m tests.servers` installs the servers and Chromium, so that no test waits for a download."""

from concurrent.futures import ThreadPoolExecutor

from tests.dashboard import browser

from . import hdfs, s3

with ThreadPoolExecutor(3) as pool:
    print(*pool.map(lambda server: server.install(), (s3, hdfs, browser)), sep="\n")
