"""`python -m tests.servers` installs both servers, so that no test's time limit has to cover a download."""

from . import hdfs, s3

for server in (s3, hdfs):
    print(server.install())
