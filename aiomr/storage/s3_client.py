"""An S3 client that takes URLs and raises `OSError`, and multipart uploads on top of it."""

import base64
import errno
import hashlib
import io
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from msgspec import Struct

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

CONNECTIONS = 16

# S3 takes up to 10,000 pieces, all but the last of 5 MiB or more. Doubling makes room for 490 GB.
FIRST_PIECE = 8 << 20
PIECES_PER_DOUBLING = 2000
_MARK = "aiomr-upload"

_CONFIG = Config(
    connect_timeout=10,
    read_timeout=60,
    retries={"mode": "standard", "total_max_attempts": 5},
    max_pool_connections=CONNECTIONS,
    # Uploads carry Content-MD5, which every kind of S3 server checks.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class ConditionFailed(OSError):
    """The object is not the one that `IfMatch` or `IfNoneMatch` asked for."""


def parse(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def quoted(etag: str) -> str:
    return '"{}"'.format(etag.strip('"'))


class S3Client:
    def __init__(self) -> None:
        with _as_os_error("s3://"):
            self._boto = boto3.Session().client("s3", config=_CONFIG)

    def call(self, operation: str, url: str, **arguments: Any) -> Any:
        bucket, key = parse(url)
        with _as_os_error(url):
            return getattr(self._boto, operation)(Bucket=bucket, Key=key, **arguments)

    def pages(self, operation: str, url: str, **arguments: Any) -> Iterator[Any]:
        with _as_os_error(url):
            yield from self._boto.get_paginator(operation).paginate(Bucket=parse(url)[0], **arguments)

    def get(self, url: str) -> tuple[bytes, str]:
        """A small object's contents and ETag."""
        with _as_os_error(url):
            reply = self.call("get_object", url)
            return reply["Body"].read(), reply["ETag"]

    def head(self, url: str) -> Any:
        """An object's headers, or None."""
        try:
            return self.call("head_object", url)
        except FileNotFoundError:
            return None


@contextmanager
def _as_os_error(url: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        details = error.response.get("Error", {})
        message = f"S3 answered {details.get('Code', status)} ({details.get('Message', '')})"
        if status in (409, 412):
            raise ConditionFailed(errno.ESTALE, message, url) from error
        raise OSError({403: errno.EACCES, 404: errno.ENOENT}.get(status, errno.EIO), message, url) from error
    except NoCredentialsError as error:
        message = "No credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        raise OSError(errno.EACCES, message, url) from error
    except (BotoCoreError, ValueError) as error:
        raise OSError(errno.EIO, str(error), url) from error


class MultipartUpload(Struct):
    url: str
    id: str
    mark: str  # in the object's metadata, to recognise it once it is complete
    size: int = 0

    @classmethod
    def start(cls, client: S3Client, url: str, mark: str) -> "MultipartUpload":
        return cls(url, client.call("create_multipart_upload", url, Metadata={_MARK: mark})["UploadId"], mark)

    def matches(self, head: Any) -> bool:
        """Whether the object with these headers is this upload, whole."""
        if head is None or head["ContentLength"] != self.size:
            return False
        return any(name.lower() == _MARK and mark == self.mark for name, mark in head["Metadata"].items())

    def pieces(self, client: S3Client) -> list[dict[str, Any]]:
        """The list of pieces that completes the upload. Empty unless it is pending, with all its bytes."""
        try:
            pages = client.pages("list_parts", self.url, Key=parse(self.url)[1], UploadId=self.id)
            pieces = [piece for page in pages for piece in page.get("Parts", ())]
        except FileNotFoundError:
            return []
        if sum(piece["Size"] for piece in pieces) != self.size:
            return []
        return [{"PartNumber": piece["PartNumber"], "ETag": piece["ETag"]} for piece in pieces]

    def abort(self, client: S3Client) -> None:
        """Does nothing to an upload that is complete."""
        with suppress(FileNotFoundError):
            client.call("abort_multipart_upload", self.url, UploadId=self.id)


class MultipartWriter(io.RawIOBase):
    """Sends one piece while the next is being filled. Only `finish` sends the last."""

    def __init__(self, client: S3Client, upload: MultipartUpload) -> None:
        self.name = upload.url
        self._client = client
        self._upload = upload
        self._piece = bytearray()
        self._pieces_sent = 0
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._upload.size

    def write(self, data: "ReadableBuffer", /) -> int:
        full = FIRST_PIECE << (self._pieces_sent // PIECES_PER_DOUBLING)
        if len(self._piece) == full:
            self._send_piece()
            return self.write(data)
        taken = memoryview(data).cast("B")[: full - len(self._piece)]
        self._piece += taken
        self._upload.size += len(taken)
        return len(taken)

    def finish(self) -> None:
        self._send_piece().result()

    def stop(self) -> None:
        """Wait for a piece under way, which S3 might otherwise keep after an abort."""
        self._sender.shutdown()

    def _send_piece(self) -> Future[None]:
        if self._sending:
            self._sending.result()
        self._pieces_sent += 1
        self._sending = self._sender.submit(self._send, self._pieces_sent, self._piece)
        self._piece = bytearray()
        return self._sending

    def _send(self, number: int, piece: bytearray) -> None:
        digest = base64.b64encode(hashlib.md5(piece, usedforsecurity=False).digest()).decode()
        upload = self._upload
        self._client.call(
            "upload_part", upload.url, UploadId=upload.id, PartNumber=number, Body=piece, ContentMD5=digest
        )
