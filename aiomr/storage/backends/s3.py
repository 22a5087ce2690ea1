"""S3 and servers like it, at `s3://BUCKET/KEY`. A directory is a prefix that ends in a slash."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import BinaryIO

from botocore.exceptions import BotoCoreError
from urllib3.exceptions import HTTPError

from aiomr.storage.backend import Backend, Entry, File, changed, join
from aiomr.storage.buffered_writer import closing_writer
from aiomr.storage.committer import OutputCommitter
from aiomr.storage.committers.s3 import S3Committer
from aiomr.storage.output_checks import whole_bucket
from aiomr.storage.range_reader import Body, open_ranged
from aiomr.storage.s3_client import CONNECTIONS, ConditionFailed, S3Client, Undisclosed, parse, quoted
from aiomr.storage.s3_upload import MultipartUpload, MultipartWriter


class S3Backend(Backend):
    publishes_atomically = False
    connections = CONNECTIONS

    @cached_property
    def _client(self) -> S3Client:
        return S3Client()

    def stat(self, url: str) -> Entry | None:
        key = parse(url)[1]
        with suppress(Undisclosed):  # permissions on `in/*` do not cover `in`
            if key and not key.endswith("/") and (head := self._client.head(url)):
                return Entry(url, "file", head["ContentLength"], quoted(head["ETag"]))
        pages = self._client.list(url, Prefix=join(key, ""), MaxKeys=1)
        return Entry(url, "directory") if any(page.get("Contents") for page in pages) or not key else None

    def children(self, url: str) -> list[Entry]:
        bucket, key = parse(url)
        prefix, entries = join(key, ""), []
        for page in self._client.list(url, Prefix=prefix, Delimiter="/"):
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):  # consoles make such objects to show empty folders
                    entries.append(
                        Entry(f"s3://{bucket}/{item['Key']}", "file", item["Size"], quoted(item["ETag"]))
                    )
            for item in page.get("CommonPrefixes", ()):
                # The key a//b has a directory with no name. It keeps its slash, to differ from its parent.
                below = item["Prefix"] if item["Prefix"] == f"{prefix}/" else item["Prefix"][:-1]
                entries.append(Entry(f"s3://{bucket}/{below}", "directory"))
        return sorted(entries, key=lambda entry: entry.url)

    def starting_with(self, prefix: str) -> list[str]:
        bucket, key = parse(prefix)
        pages = self._client.list(prefix, Prefix=key, Delimiter="/")
        folders = (item["Prefix"] for page in pages for item in page.get("CommonPrefixes", ()))
        return [f"s3://{bucket}/{folder[:-1]}" for folder in folders]

    def open(self, file: File) -> BinaryIO:
        def fetch(start: int, end: int) -> Body:
            try:
                reply = self._client.call(
                    "get_object", file.url, Range=f"bytes={start}-{end - 1}", IfMatch=file.version
                )
            except ConditionFailed:
                raise changed(file) from None
            body: Body = reply["Body"]
            return body

        return open_ranged(file, fetch, (OSError, BotoCoreError, HTTPError))

    def locate(self, files: list[File]) -> list[File]:
        if files:
            self._client.head(files[0].url)  # raises if objects may be listed, but not read
        return files

    @contextmanager
    def replace(self, url: str) -> Iterator[BinaryIO]:
        upload = MultipartUpload.start(self._client, url, "whole")
        writer = MultipartWriter(self._client, upload, None)
        try:
            with closing_writer(writer) as file:
                yield file
            writer.finish()
            pieces = {"Parts": upload.pieces(self._client)}
            self._client.call("complete_multipart_upload", url, UploadId=upload.id, MultipartUpload=pieces)
        except BaseException:
            writer.stop()
            with suppress(OSError):
                upload.abort(self._client)
            raise
        writer.stop()

    def remove(self, url: str) -> None:
        self._client.call("delete_object", url)

    def committer(self, url: str, job_id: str) -> OutputCommitter:
        if not parse(url)[1]:
            raise whole_bucket(url)
        return S3Committer(self, self._client, url, job_id)
