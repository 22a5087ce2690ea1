"""`python -m tests.servers` installs all that the tests marked `servers` need, so that none waits for it."""

from tests.dashboard import browser
from tests.servers import azure, hdfs, minio, model, other_python, s3

for server in (s3, minio, azure, hdfs, browser, other_python, model):
    print(server.install())
