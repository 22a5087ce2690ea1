"""SeaweedFS as an S3 server."""

import json
import os
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.servers.launch import Processes, free_ports, install_from_conda_forge, installed, locked

BUCKET, KEY, SECRET = "aiomr-test", "dummy-key", "dummy-secret"


@dataclass
class S3Server:
    endpoint: str
    url: str = f"s3://{BUCKET}"

    @property
    def env(self):
        """What a client or worker needs to reach this server, and no other."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def new_url(self):
        """A directory that no other test uses."""
        return f"{self.url}/{uuid.uuid4().hex}"

    def client(self):
        import boto3
        from botocore.config import Config

        return boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=self.endpoint, config=Config(retries={"total_max_attempts": 1})
        )


def install():
    return installed("seaweedfs-4.18", lambda home: install_from_conda_forge("seaweedfs=4.18", home / "env"))


@contextmanager
def running(directory):
    from botocore.exceptions import BotoCoreError, ClientError

    weed = install() / "env/bin/weed"
    (directory / "data").mkdir()
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with Processes(directory) as processes:
        with locked("ports"):
            free = free_ports(8)
            ports = {role: (free.pop(), free.pop()) for role in ("master", "volume", "filer", "s3")}
            for role, (_, grpc) in ports.items():  # SeaweedFS makes these whatever TMPDIR says
                processes.callback(Path(f"/tmp/seaweedfs-{role}-grpc-{grpc}.sock").unlink, missing_ok=True)
            env = {"HOME": str(directory), "TMPDIR": str(directory), "AWS_EC2_METADATA_DISABLED": "true"}
            env["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"  # one volume is enough
            processes.start("weed", [weed, "server", *_options(ports)], env)
            server = S3Server(f"http://127.0.0.1:{ports['s3'][0]}")
            client = server.client()
            not_yet = (BotoCoreError, ClientError)
            processes.wait_until(lambda: client.create_bucket(Bucket=BUCKET), not_yet)
            processes.wait_until(lambda: client.put_object(Bucket=BUCKET, Key="ready", Body=b"."), not_yet)
        client.put_object(Bucket=BUCKET, Key="warm/up", Body=b"up")  # a new server stalls once, for 15 s
        yield server


def _options(ports):
    options = {
        "dir": "data",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 4096,
        "volume.max": 100,
        "filer": "true",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.ip.bind": "127.0.0.1",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    for role, (http, grpc) in ports.items():
        options |= {f"{role}.port": http, f"{role}.port.grpc": grpc}
    return [f"-{name}={value}" for name, value in options.items()]
