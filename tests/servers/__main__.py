"""`python -m tests.servers` installs the servers and Chromium, so that no test waits for a download."""

from tests.dashboard import browser
from tests.servers import hdfs, s3

for server in (s3, hdfs, browser):
    print(server.install())
