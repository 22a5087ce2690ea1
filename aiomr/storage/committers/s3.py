"""The output committer for S3, which has no rename.

Each attempt uploads to its part's final key and leaves the upload pending, so it is invisible until accepted.
The staging area holds only notes:

    state           the owner, and whether the job may overwrite; later also the plan for publishing
    upload.MARK     one for each upload, so that those of attempts that were not accepted can be aborted

One conditional write of the plan decides that the job is published, and anyone can then carry it out.
An attempt that is interrupted and resumes later does no harm, because every object that it would create,
`_SUCCESS` too, is an upload that completes only once, and every deletion names the ETag that it expects.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeVar

import msgspec

from aiomr.errors import DataError
from aiomr.storage import manifest as manifests
from aiomr.storage import output_checks
from aiomr.storage.backend import Backend, Entry, discarded, join, split, staging_url
from aiomr.storage.buffered_writer import closing_writer
from aiomr.storage.committer import CommitMessage, OutputCommitter
from aiomr.storage.manifest import PUBLISHING, SUCCESS, Manifest, part_name
from aiomr.storage.owner import Owner
from aiomr.storage.range_reader import tries
from aiomr.storage.s3_client import (
    CONNECTIONS,
    ConditionFailed,
    MultipartUpload,
    MultipartWriter,
    S3Client,
    quoted,
)

T = TypeVar("T")


class CommitPlan(msgspec.Struct):
    publishing: MultipartUpload
    parts: list[MultipartUpload]
    success: MultipartUpload
    replaces: dict[str, str]  # the ETag of each object of the older output, by URL


class CommitState(msgspec.Struct):
    overwrite: bool
    plan: CommitPlan | None = None
    owner: Owner | None = None


class S3Committer(OutputCommitter):
    def __init__(self, backend: Backend, client: S3Client, url: str, job_id: str) -> None:
        self._backend = backend
        self._client = client
        self._url = url
        self._job_id = job_id
        self._staging_area = staging_url(url, job_id)
        self._state_url = join(self._staging_area, "state")

    def sweep(self) -> None:
        prefix = staging_url(self._url, "")
        for url in self._backend.starting_with(prefix):
            state, _ = self._read(join(url, "state"), CommitState)
            if state and state.owner and state.owner.output == self._url and state.owner.has_ended():
                S3Committer(self._backend, self._client, self._url, url.removeprefix(prefix)).discard()

    def create(self, overwrite: bool, owner: Owner | None) -> None:
        state = CommitState(overwrite, owner=owner)
        self._client.call("put_object", self._state_url, Body=msgspec.json.encode(state))

    @contextmanager
    def write(self, commit_message: CommitMessage) -> Iterator[BinaryIO]:
        with self._uploading(part_name(commit_message.index)) as (upload, file):
            yield file
        commit_message.size, commit_message.token = upload.size, f"{upload.mark}:{upload.id}"

    def publish(self, commit_messages: Sequence[CommitMessage], manifest: Manifest) -> None:
        if not self._is_published():
            try:
                self._apply_plan(self._commit_plan(commit_messages, manifest))
            except (OSError, DataError):
                if not self._is_published():  # by another attempt, which would explain any failure
                    raise
        self._clear()

    def discard(self) -> None:
        """Once there is a plan the older output may be partly gone, so this finishes publishing instead."""
        state, etag = self._read(self._state_url, CommitState)
        if state and not state.plan:
            try:
                self._delete(self._state_url, etag)
            except ConditionFailed:
                state, _ = self._read(self._state_url, CommitState)
        if state and state.plan and not self._is_published():
            with suppress(DataError):  # it never will be whole, and `_PUBLISHING` tells readers so
                self._apply_plan(state.plan)
        self._clear()

    def _is_published(self) -> bool:
        return manifests.is_published(self._backend, self._url, self._job_id)

    @contextmanager
    def _uploading(self, name: str) -> Iterator[tuple[MultipartUpload, BinaryIO]]:
        self._require_staging_area()
        upload = MultipartUpload.start(self._client, join(self._url, name), os.urandom(8).hex())
        note = join(self._staging_area, f"upload.{upload.mark}")
        raw = MultipartWriter(self._client, upload)
        try:
            self._client.call("put_object", note, Body=msgspec.json.encode(upload))
            self._require_staging_area()  # so either `_clear` finds the note, or this attempt removes it
            with closing_writer(raw) as file:
                yield upload, file
            raw.finish()
            self._require_staging_area()
        except BaseException:
            raw.stop()
            with suppress(OSError):
                upload.abort(self._client)
                self._delete(note)
            raise
        raw.stop()

    def _require_staging_area(self) -> None:
        if not self._client.head(self._state_url):
            raise discarded(self._staging_area)

    def _commit_plan(self, commit_messages: Sequence[CommitMessage], manifest: Manifest) -> CommitPlan:
        state, etag = self._read(self._state_url, CommitState)
        if state and not state.plan:
            try:
                state.plan = self._make_plan(commit_messages, manifest, state.overwrite)
                self._client.call(
                    "put_object", self._state_url, Body=msgspec.json.encode(state), IfMatch=etag
                )
            except (OSError, DataError):
                state, _ = self._read(self._state_url, CommitState)  # another attempt may have been faster
                if state and not state.plan:
                    raise
        if not state or not state.plan:
            raise DataError(
                f"Cannot publish {self._url}: its staging area {self._staging_area} is gone.",
                "Run the job again.",
            )
        return state.plan

    def _make_plan(
        self, commit_messages: Sequence[CommitMessage], manifest: Manifest, overwrite: bool
    ) -> CommitPlan:
        """Check all that can be checked while the older output is still untouched."""
        parts = []
        for commit_message in commit_messages:
            mark, _, upload_id = commit_message.token.partition(":")
            parts.append(
                MultipartUpload(
                    join(self._url, part_name(commit_message.index)), upload_id, mark, commit_message.size
                )
            )
        _for_each(self._require_pending, parts)
        older = self._backend.children(self._url)  # listed first, so that the check covers all of these
        output_checks.require_no_conflict(self._backend, self._url, overwrite)
        with self._uploading(PUBLISHING) as (publishing, file):
            file.write(manifests.encode(manifest | {"replaces": [entry.name for entry in older]}))
        with self._uploading(SUCCESS) as (success, file):
            file.write(manifests.encode(manifest))
        return CommitPlan(publishing, parts, success, {entry.url: entry.version for entry in older})

    def _require_pending(self, upload: MultipartUpload) -> None:
        if not upload.pieces(self._client):
            raise output_checks.lost_part(self._url, split(upload.url)[1], upload.size)

    def _apply_plan(self, plan: CommitPlan) -> None:
        success = self._client.head(plan.success.url)
        if success and quoted(success["ETag"]) != plan.replaces.get(plan.success.url):
            raise self._conflict_error(plan.success.url)
        self._complete(plan.publishing, plan)
        if success:
            self._delete(plan.success.url, success["ETag"])
        _for_each(lambda part: self._complete(part, plan), plan.parts)
        # Only the surplus is deleted: a new part may well have the ETag of the one that it replaced.
        surplus = plan.replaces.keys() - {u.url for u in (plan.publishing, *plan.parts, plan.success)}
        _for_each(lambda url: self._delete_unless_changed(url, plan.replaces[url]), sorted(surplus))
        self._complete(plan.success, plan)

    def _complete(self, upload: MultipartUpload, plan: CommitPlan) -> None:
        """Complete the upload, provided that its key is free or holds the object that the plan expects."""
        for _ in tries():  # another attempt may be in the middle of completing it
            pieces = upload.pieces(self._client)
            head = self._client.head(upload.url)
            if upload.matches(head):
                return
            if head and quoted(head["ETag"]) != plan.replaces.get(upload.url):
                raise self._conflict_error(upload.url)
            if not self._client.head(self._state_url):
                break
            if pieces:
                condition = {"IfMatch": head["ETag"]} if head else {"IfNoneMatch": "*"}
                arguments = {"UploadId": upload.id, "MultipartUpload": {"Parts": pieces}, **condition}
                with suppress(ConditionFailed, FileNotFoundError):
                    self._client.call("complete_multipart_upload", upload.url, **arguments)
                if upload.matches(self._client.head(upload.url)):
                    return
        raise output_checks.lost_part(self._url, split(upload.url)[1], upload.size)

    def _conflict_error(self, url: str) -> DataError:
        return DataError(
            f"Cannot publish {self._url}: something else wrote {url} while the job ran.",
            "Choose another output, or move it away yourself.",
        )

    def _clear(self) -> None:
        marker = self._backend.stat(join(self._url, PUBLISHING))
        if marker and self._is_published():
            with suppress(manifests.Replaced):
                if (manifests.load(self._backend, marker) or {}).get("job") == self._job_id:
                    self._delete_unless_changed(marker.url, marker.version)
        self._delete(self._state_url)  # first, so that no attempt adds a note after the listing
        _for_each(self._abort, self._backend.children(self._staging_area))

    def _abort(self, note: Entry) -> None:
        if upload := self._read(note.url, MultipartUpload)[0]:
            upload.abort(self._client)
            self._delete(note.url)

    def _read(self, url: str, kind: type[T]) -> tuple[T | None, str]:
        """A note, if it is there, and its ETag."""
        try:
            data, etag = self._client.get(url)
        except FileNotFoundError:
            return None, ""
        return msgspec.json.decode(data, type=kind), etag

    def _delete(self, url: str, etag: str = "") -> None:
        """Raises `ConditionFailed` if an ETag is given and an object with another one is there."""
        try:
            self._client.call("delete_object", url, **({"IfMatch": etag} if etag else {}))
        except (FileNotFoundError, ConditionFailed):  # servers differ in how they say that it is gone
            if self._client.head(url):
                raise

    def _delete_unless_changed(self, url: str, etag: str) -> None:
        with suppress(ConditionFailed):
            self._delete(url, etag)


def _for_each(action: Callable[[T], None], items: Sequence[T]) -> None:
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(action, items))
