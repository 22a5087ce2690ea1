"""The output committer for S3, which has no rename.

Each attempt uploads to its part's final key and leaves the upload pending, so it is invisible until accepted.
One conditional write of the plan decides that the job is published, and anyone can then carry it out.
An attempt that is interrupted and resumes later does no harm, because every object that it would create,
`_SUCCESS` too, is an upload that completes only once, and every deletion names the ETag that it expects.

Some servers, such as MinIO, ignore that ETag. There a deletion carries a signature that soon expires, and
if a second attempt may be holding one, `_SUCCESS` waits until it has.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from aiomr.errors import DataError
from aiomr.storage import manifest as manifests
from aiomr.storage import output_checks
from aiomr.storage.backend import Backend, inner_staging_url, join, staging_url
from aiomr.storage.committer import Part
from aiomr.storage.committers.base import BaseCommitter
from aiomr.storage.committers.s3_staging import CommitPlan, CommitState, S3StagingArea
from aiomr.storage.manifest import PUBLISHING, SUCCESS, Manifest
from aiomr.storage.owner import Owner
from aiomr.storage.retries import QUICK_TRIES, tries
from aiomr.storage.s3_client import ConditionFailed, S3Client, Unsupported, quoted
from aiomr.storage.s3_upload import MultipartUpload

SIGNATURE_SECONDS = 15  # how long a signed deletion is valid, and so how far a host's clock may be behind
CLOCK_ERROR = 15  # how far it may be ahead
DELETE_BATCH = 200


class S3Committer(BaseCommitter[Backend]):
    def __init__(self, backend: Backend, client: S3Client, url: str, job_id: str) -> None:
        super().__init__(backend, url, job_id)
        self._client = client
        self._staging = S3StagingArea(backend, client, inner_staging_url(url, job_id))

    def sweep(self) -> None:
        prefix = inner_staging_url(self._url, "")
        for url in self._backend.starting_with(prefix):
            other = S3Committer(self._backend, self._client, self._url, url.removeprefix(prefix))
            if (state := other._staging.state()) and state.owner and state.owner.has_ended():
                other.discard()

    def create(self, overwrite: bool, owner: Owner | None) -> None:
        self._staging.create(CommitState(overwrite, owner=owner))

    @contextmanager
    def write(self, part: Part, readable: bool) -> Iterator[BinaryIO]:
        with self._staging.uploading(join(self._url, part.name), readable) as (upload, file):
            yield file
        part.size, part.token = upload.size, f"{upload.mark}:{upload.id}"

    def open(self, part: Part) -> BinaryIO:
        return self._staging.open(self._upload_of(part))

    def discard(self) -> None:
        """Once there is a plan the older output may be partly gone, so this finishes publishing instead."""
        beside = S3StagingArea(
            self._backend, self._client, staging_url(self._url, self._job_id), marker="state"
        )
        with suppress(PermissionError):
            if beside.exists():  # release 0.1.0 staged beside the output
                self._staging = beside
        state = self._staging.update(lambda state: setattr(state, "discarded", not state.plan))
        if state and state.plan and not self._is_published():
            with suppress(DataError):  # it never will be whole, and `_PUBLISHING` tells readers so
                self._apply(state)
        self._clear()

    def _put_in_place(self, parts: Sequence[Part], manifest: Manifest) -> None:
        self._apply(self._agreed_plan(parts, manifest))

    def _upload_of(self, part: Part) -> MultipartUpload:
        mark, _, upload_id = part.token.partition(":")
        return MultipartUpload(join(self._url, part.name), upload_id, mark, part.size)

    def _agreed_plan(self, parts: Sequence[Part], manifest: Manifest) -> CommitState:
        def decide(state: CommitState) -> None:
            state.plan = state.plan or self._make_plan(parts, manifest, state.overwrite)

        try:
            return self._required(self._staging.update(decide))
        except (OSError, DataError):
            if not (state := self._required(self._staging.state())).plan:  # another attempt may be faster
                raise
            return state

    def _required(self, state: CommitState | None) -> CommitState:
        if state is None:
            raise output_checks.lost_staging_area(self._url, self._staging.url)
        return state

    def _make_plan(self, parts: Sequence[Part], manifest: Manifest, overwrite: bool) -> CommitPlan:
        """Check all that can be checked while the older output is still untouched."""
        uploads = list(map(self._upload_of, parts))
        self._backend.for_each(self._require_pending, uploads)
        older = output_checks.replaceable_files(self._backend, self._url, overwrite)
        with self._staging.uploading(join(self._url, PUBLISHING)) as (publishing, file):
            file.write(manifests.encode(manifest | {"replaces": list(older)}))
        replaces = {entry.url: entry.version for entry in older.values()}
        return CommitPlan(publishing, uploads, replaces, manifests.encode(manifest))

    def _require_pending(self, upload: MultipartUpload) -> None:
        if not upload.pieces(self._client):
            raise self._lost(upload)

    def _apply(self, state: CommitState) -> None:
        plan = state.plan
        assert plan
        success = self._client.head(url := join(self._url, SUCCESS))
        if success and quoted(success["ETag"]) != plan.replaces.get(url):
            raise output_checks.written_by_another(self._url, url)
        self._complete(plan.publishing, plan)
        # Only the surplus is deleted: a new part may well have the ETag of the one that it replaces.
        surplus = sorted(plan.replaces.keys() - {url, *(u.url for u in (plan.publishing, *plan.parts))})
        self._delete_older([[url]] * bool(success) + _batches(surplus), state)
        if not plan.success:
            plan = self._begin_success(url, plan)
        assert plan.success
        self._backend.for_each(lambda part: self._complete(part, plan), plan.parts)
        if plan.deleters > 1:
            time.sleep(SIGNATURE_SECONDS + CLOCK_ERROR)
        self._complete(plan.success, plan)

    def _begin_success(self, url: str, plan: CommitPlan) -> CommitPlan:
        """Amazon S3 refuses to complete an upload whose key has been deleted since the upload began."""
        with self._staging.uploading(url) as (upload, file):
            file.write(plan.manifest)

        def record(state: CommitState) -> None:
            assert state.plan
            state.plan.success = state.plan.success or upload

        return self._required(self._staging.update(record)).plan or plan

    def _delete_older(self, batches: list[list[str]], state: CommitState) -> None:
        def enrol(state: CommitState) -> None:
            assert state.plan
            state.plan.deleters += not state.plan.success

        plan = state.plan
        assert plan
        if state.conditional_deletes:
            for batch in batches:
                self._backend.for_each(
                    lambda url: self._delete_unless_changed(url, plan.replaces[url]), batch
                )
        elif batches:
            self._staging.update(enrol)
            for batch in batches:
                self._delete_in_time(batch)

    def _delete_in_time(self, urls: list[str]) -> None:
        """Sign first and check afterwards, so that no signature is newer than the end of the deleting."""
        for _ in tries():
            deletions = [self._client.sign_deletion(url, SIGNATURE_SECONDS) for url in urls]
            plan = self._required(self._staging.state()).plan
            try:
                if plan and not plan.success:
                    self._backend.for_each(lambda delete: delete(), deletions)
                return
            except OSError as error:
                failure = error
        raise failure

    def _complete(self, upload: MultipartUpload, plan: CommitPlan) -> None:
        """Complete the upload, provided that its key is free or holds the object that the plan expects."""
        for _ in tries(QUICK_TRIES):  # another attempt may be in the middle of completing it
            pieces = upload.pieces(self._client)
            head = self._client.head(upload.url)
            if upload.matches(head):
                return
            if head and quoted(head["ETag"]) != plan.replaces.get(upload.url):
                raise output_checks.written_by_another(self._url, upload.url)
            if not self._staging.exists():
                break
            if pieces:
                with suppress(ConditionFailed, FileNotFoundError):
                    upload.complete(self._client, pieces, head["ETag"] if head else None)
                if upload.matches(self._client.head(upload.url)):
                    return
        raise self._lost(upload)

    def _lost(self, upload: MultipartUpload) -> DataError:
        return output_checks.lost_part(self._url, upload.url.removeprefix(f"{self._url}/"), upload.size)

    def _clear(self) -> None:
        if marker := self._leftover_marker():
            self._delete_unless_changed(marker.url, marker.version)
        self._staging.clear()

    def _delete_unless_changed(self, url: str, etag: str) -> None:
        try:
            with suppress(ConditionFailed):
                self._staging.delete(url, etag)
        except Unsupported:
            self._staging.delete(url)


def _batches(urls: list[str]) -> list[list[str]]:
    return [urls[start : start + DELETE_BATCH] for start in range(0, len(urls), DELETE_BATCH)]
