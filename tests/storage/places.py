"""A scratch directory on each kind of storage, reached without the code under test."""

import json
import os
import posixpath
from urllib.parse import quote

import pytest
import urllib3

from aiomr.dfs.paths import parse
from aiomr.storage import Output
from tests.servers import gcs
from tests.servers.hdfs import USER
from tests.servers.s3 import BUCKET

OBJECT_STORES = "s3", "minio", "azure", "gcs"


def on_servers(*kinds, thorough=()):
    """Those that are also in `thorough` run only with AIOMR_TEST_THOROUGH."""
    marks = pytest.mark.servers, pytest.mark.thorough
    return [pytest.param(kind, marks=marks if kind in thorough else marks[0]) for kind in kinds]


def use_s3(monkeypatch, env):
    """Point this process, and those that it starts, at an S3 server. A value of None unsets a variable."""
    monkeypatch.setattr("aiomr.storage.schemes._backends", {})
    for name, value in ({"AWS_PROFILE": None, "AWS_SESSION_TOKEN": None} | env).items():
        monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)


class Place:
    """`put`, `get` and `delete` take names below `url`. `names` lists every file and `leftovers` all else."""

    url: str

    def __truediv__(self, name):
        return f"{self.url}/{name}"

    def contents(self, directory):
        prefix = f"{directory}/"
        return {name.removeprefix(prefix): self.get(name) for name in self.names() if name.startswith(prefix)}

    def parts(self, directory="out"):
        return [data for name, data in sorted(self.contents(directory).items()) if is_part(name)]

    def stage(self, job, parts, overwrite=False, directory="out"):
        """An output whose parts have been written, and those parts. They are a list, or a dict by name."""
        output = Output(self / directory, job)
        output.prepare(overwrite, [])
        named = parts if isinstance(parts, dict) else {f"part-{n:05d}": data for n, data in enumerate(parts)}
        return output, [write(output, name, data) for name, data in named.items()]

    def publish(self, job, parts, overwrite=False, directory="out"):
        output, written = self.stage(job, parts, overwrite, directory)
        output.publish(written, {})
        return output


def write(output, name, data, readable=False):
    with output.write_part(name, readable=readable) as (part, file):
        file.write(data)
    return part


def is_part(name):
    return name.rpartition("/")[2].startswith("part-") and not name.startswith("_")


def is_leftover(name):
    return "_aiomr-" in name or "_PUBLISHING" in name


class LocalPlace(Place):
    def __init__(self, path):
        path.mkdir()
        self.path, self.url = path, os.path.realpath(path)

    def put(self, name, data):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(data)

    def make_directory(self, name):
        (self.path / name).mkdir()

    def get(self, name):
        return (self.path / name).read_bytes()

    def delete(self, name):
        (self.path / name).unlink()

    def names(self):
        return sorted(str(path.relative_to(self.path)) for path in self.path.rglob("*") if path.is_file())

    def leftovers(self):
        return [path.name for path in self.path.glob(".*")]

    def lose_staged_parts(self):
        for path in self.path.glob(".*/part-*"):
            path.write_bytes(b"")


class StorePlace(Place):
    """Goes by the store's own client, which tests/dfs checks against the workers' disks."""

    def __init__(self, store):
        self.store, self.top = store, os.urandom(6).hex()
        self.url = f"aiomr://{self.top}"
        self.make_directory("")

    def put(self, name, data):
        self.store.put(self / name, data)

    def make_directory(self, name):
        self.store.client.make_directories(parse(self / name))

    def get(self, name):
        return self.store.read(self / name)

    def delete(self, name):
        self.store.client.remove(parse(self / name))

    def names(self):
        found = self.store.client.entries((self.top,), recursive=True)
        return sorted("/".join(entry.path) for entry in found if not entry.is_directory)

    def leftovers(self):
        return [name for entry in self.store.client.entries((self.top,)) if (name := entry.path[0])[0] == "."]

    def lose_staged_parts(self):
        for name in self.names():
            if name.startswith(".") and "/part-" in name:
                self.put(name, b"")


class S3Place(Place):
    def __init__(self, server, client):
        self.url, self.client = server.new_url(), client
        self.prefix = self.url.rpartition("/")[2] + "/"

    def put(self, name, data):
        self.client.put_object(Bucket=BUCKET, Key=self.prefix + name, Body=data)

    def make_directory(self, name):
        self.put(f"{name}/", b"")

    def get(self, name):
        return self.client.get_object(Bucket=BUCKET, Key=self.prefix + name)["Body"].read()

    def delete(self, name):
        self.client.delete_object(Bucket=BUCKET, Key=self.prefix + name)

    def names(self):
        found = self.client.list_objects_v2(Bucket=BUCKET, Prefix=self.prefix).get("Contents", [])
        return sorted(item["Key"].removeprefix(self.prefix) for item in found if item["Key"][-1] != "/")

    def uploads(self):
        found = self.client.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
        return [
            {"Bucket": BUCKET, "Key": upload["Key"], "UploadId": upload["UploadId"]}
            for upload in found
            if upload["Key"].startswith(self.prefix)
        ]

    def leftovers(self):
        """A process killed just as it starts an upload leaves an empty one, of which nobody can know."""
        stored = [upload["Key"] for upload in self.uploads() if self.client.list_parts(**upload).get("Parts")]
        return stored + [name for name in self.names() if is_leftover(name)]

    def lose_staged_parts(self):
        for upload in self.uploads():
            self.client.abort_multipart_upload(**upload)


class _CopiedPlace(Place):
    """An object store that aiomr reaches through fsspec."""

    def __init__(self, server):
        self.server, self.url = server, server.new_url()
        self.prefix = self.url.rpartition("/")[2] + "/"

    def make_directory(self, name):
        pass

    def leftovers(self):
        return list(filter(is_leftover, self.names()))

    def lose_staged_parts(self):
        for name in self.names():
            if "/staged." in name:
                self.delete(name)


class AzurePlace(_CopiedPlace):
    def __init__(self, server):
        super().__init__(server)
        self.client = server.client()

    def put(self, name, data):
        self.client.upload_blob(self.prefix + name, data, overwrite=True)

    def get(self, name):
        return self.client.download_blob(self.prefix + name).readall()

    def delete(self, name):
        self.client.delete_blob(self.prefix + name)

    def names(self):
        return sorted(blob.name.removeprefix(self.prefix) for blob in self.client.list_blobs(self.prefix))


class GCSPlace(_CopiedPlace):
    def request(self, method, path, body=None, content_type="application/json"):
        url = f"{self.server.endpoint}/{path.format(f'storage/v1/b/{gcs.BUCKET}/o')}"
        reply = urllib3.request(method, url, body=body, headers={"Content-Type": content_type})
        assert reply.status in (200, 204), reply.data
        return reply

    def key(self, name):
        return quote(self.prefix + name, safe="")

    def put(self, name, data):
        details = json.dumps({"name": self.prefix + name}).encode()
        parts = (
            b"--edge\r\nContent-Type: %b\r\n\r\n%b\r\n" % part
            for part in [(b"application/json", details), (b"text/plain", data)]
        )
        self.request(
            "POST",
            "upload/{}?uploadType=multipart",
            b"".join(parts) + b"--edge--",
            'multipart/related; boundary="edge"',
        )

    def get(self, name):
        return self.request("GET", f"download/{{}}/{self.key(name)}?alt=media").data

    def delete(self, name):
        self.request("DELETE", f"{{}}/{self.key(name)}")

    def names(self):
        found = self.request("GET", f"{{}}?prefix={self.key('')}").json().get("items", [])
        return sorted(item["name"].removeprefix(self.prefix) for item in found)


class HDFSPlace(Place):
    def __init__(self, server):
        self.url = server.new_url()
        self.address, self.path = f"http://{server.address}/webhdfs/v1", self.url.removeprefix(server.url)
        self.make_directory("")

    def request(self, method, name, query, body=None):
        url = f"{self.address}{quote(posixpath.join(self.path, name))}?user.name={USER}&op={query}"
        no_retries = {"timeout": 60, "retries": False}  # a second CREATE would collide with the first
        reply = urllib3.request(method, url, **no_retries)
        if reply.status == 307:
            reply = urllib3.request(method, reply.headers["Location"], body=body, **no_retries)
        assert reply.status in (200, 201), reply.data
        return reply

    def put(self, name, data):
        # This server's DataNodes decode a path twice, so they are only ever given plain ones.
        self.request("PUT", "upload", "CREATE", data)
        self.make_directory(name.rpartition("/")[0])
        self.request("PUT", "upload", f"RENAME&renameoptions=OVERWRITE&destination={self.path}/{quote(name)}")

    def make_directory(self, name):
        self.request("PUT", name, "MKDIRS")

    def get(self, name):
        inode = self.request("GET", name, "GETFILESTATUS").json()["FileStatus"]["fileId"]
        return self.request("GET", f"/.reserved/.inodes/{inode}", "OPEN").data

    def delete(self, name):
        self.request("DELETE", name, "DELETE")

    def listing(self, directory):
        found = self.request("GET", directory, "LISTSTATUS").json()["FileStatuses"]["FileStatus"]
        return {directory + status["pathSuffix"]: status["type"] for status in found}

    def names(self, directory=""):
        found = self.listing(directory).items()
        return sorted(
            n for name, kind in found for n in ([name] if kind == "FILE" else self.names(f"{name}/"))
        )

    def leftovers(self):
        return [name for name in self.listing("") if name.startswith(".")]

    def lose_staged_parts(self):
        for name in self.names():
            if name.startswith(".") and "/part-" in name:
                self.put(name, b"")
