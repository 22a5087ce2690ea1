"""A multipart upload: an object that is stored but does not exist until someone completes it."""

import base64
import hashlib
import io
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from .s3_client import S3Client, parse

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# S3 takes up to 10,000 pieces, all but the last of 5 MiB or more. Doubling makes room for 490 GB.
FIRST_PIECE = 8 << 20
PIECES_PER_DOUBLING = 2000
_MARK = "aiomr-upload"


class Upload(Struct):
    url: str
    id: str
    mark: str  # in the object's metadata, to recognise it once it is complete
    size: int = 0

    @classmethod
    def start(cls, client: S3Client, url: str, mark: str) -> "Upload":
        return cls(url, client.call("create_multipart_upload", url, Metadata={_MARK: mark})["UploadId"], mark)

    def became(self, head: Any) -> bool:
        """Whether the object with these headers is this upload, whole."""
        if head is None or head["ContentLength"] != self.size:
            return False
        return any(name.lower() == _MARK and mark == self.mark for name, mark in head["Metadata"].items())

    def pieces(self, client: S3Client) -> list[dict[str, Any]]:
        """What completes the upload. Empty unless it is pending, with all its bytes."""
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


class UploadWriter(io.RawIOBase):
    """Sends one piece while the next is being filled. Only `finish` sends the last."""

    def __init__(self, client: S3Client, upload: Upload) -> None:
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
