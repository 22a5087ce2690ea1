"""`python -m tests.servers` installs all that the tests marked `servers` need, so that none waits for it."""

from concurrent.futures import ThreadPoolExecutor

from tests import namespaces
from tests.dashboard import browser
from tests.servers import azure, hdfs, host_programs, kubernetes, minio, model, other_python, s3, wheelhouse

# Those in one group use the same package manager, which runs one at a time.
GROUPS = (
    (s3, minio, other_python, kubernetes),
    (namespaces, hdfs, browser, host_programs),
    (azure, model, wheelhouse),
)

with ThreadPoolExecutor() as threads:
    for places in threads.map(lambda group: [server.install() for server in group], GROUPS):
        print(*filter(None, places), sep="\n")
