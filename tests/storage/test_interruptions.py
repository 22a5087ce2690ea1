"""Publishing and writing, cut off at every step, on every backend.

A step is any request that changes remote storage. Locally and in the store, reads count too.
"""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from aiomr.errors import DataError, UsageError
from aiomr.storage import expand
from aiomr.storage.committers.copy import CopyCommitter
from aiomr.storage.context import DEFAULT_STORAGE
from tests.storage.places import OBJECT_STORES, HDFSPlace, is_leftover, on_servers, write
from tests.storage.test_inputs import read

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]  # thousands of requests to a server

OLD, NEW, LATER = [b"same", b"old 1", b"old 2"], [b"same", b"new"], [b"later"]
NAMES = "a=0/part-00000", "a=1/b=0/part-00000", "a=2/part-00000"


def on(*servers):
    """Each step is slow on a server, so a test runs on those whose own code it can tell something about."""
    return pytest.mark.parametrize(
        "kind", ["local", "store", *on_servers(*servers, thorough=["minio", "hdfs", "azure"])]
    )


def named(place, parts):
    """HDFS shares its code for folders with the store, and is slow to make them."""
    return parts if isinstance(place, HDFSPlace) else dict(zip(NAMES, parts, strict=False))


@pytest.fixture(autouse=True)
def quick_s3(kind, monkeypatch):
    if kind in ("s3", "minio"):
        monkeypatch.setattr("aiomr.storage.committers.s3.SIGNATURE_SECONDS", 2)
        monkeypatch.setattr("aiomr.storage.committers.s3.CLOCK_ERROR", 0)
        monkeypatch.setattr(
            "aiomr.storage.committers.s3_staging.S3StagingArea._probe", lambda _: kind == "s3"
        )


class Killed(BaseException):
    pass


class Steps:
    def __init__(self):
        self.left = self.interruption = None

    def wrap(self, function, counts=lambda *args: True):
        def step(*args, **kwargs):
            if self.left is not None and counts(*args):
                self.left -= 1
                if self.left < 0:
                    self.left = None
                    self.interruption()
            return function(*args, **kwargs)

        return step

    def pause(self, number, action, meanwhile):
        """Run `action`, and `meanwhile` just before that step of it. False if it has fewer steps."""
        self.left, self.interruption = number, meanwhile
        try:
            action()
            return self.left is None
        finally:
            self.left = None

    def kill(self, number, action):
        """Stop `action` before that step, and every step by which it would tidy up."""

        def die():
            self.left = 0
            raise Killed

        try:
            return self.pause(number, action, die)
        except Killed:
            return True


@pytest.fixture
def steps(kind, place, monkeypatch):
    steps, backend = Steps(), DEFAULT_STORAGE.backend_for(place.url)
    if kind in ("local", "store"):
        for name in ("stat", "children", "open", "create", "rename", "remove", "make_directories"):
            monkeypatch.setattr(backend, name, steps.wrap(getattr(backend, name)))
    elif kind == "hdfs":
        monkeypatch.setattr(backend, "_call", steps.wrap(backend._call, lambda method, *_: method != "GET"))
    elif kind == "azure":
        # Nothing can stop the deletion of an older file once it has been checked, as docs/storage.md says.
        monkeypatch.setattr(CopyCommitter, "_delete_older", steps.wrap(CopyCommitter._delete_older))
        monkeypatch.setattr(backend, "remove", steps.wrap(backend.remove, is_leftover))
        for name in ("create", "copy"):
            monkeypatch.setattr(backend, name, steps.wrap(getattr(backend, name)))
    else:
        sign = backend._client.sign_deletion
        monkeypatch.setattr(backend._client, "sign_deletion", lambda *args: steps.wrap(sign(*args)))
        call = steps.wrap(backend._client.call, lambda name, *_: not name.startswith(("get", "head", "list")))
        monkeypatch.setattr(backend._client, "call", call)
    monkeypatch.setattr(backend, "connections", 1)
    return steps


class Scene:
    """A job that is ready to publish."""

    published = {}  # an older output's files, which are much quicker to copy than to publish again

    def __init__(self, place, old):
        self.place, self.old = place, old
        if files := self.published.get(key := (type(place), *old)):
            for name, data in files.items():
                place.put(f"out/{name}", data)
        elif old:
            place.publish("old", named(place, old))
            self.published[key] = place.contents("out")
        self.output, self.written = place.stage("new", named(place, NEW), overwrite=True)

    def publish(self):
        self.output.publish(self.written, {})

    def try_to_publish(self):
        with suppress(DataError, OSError):
            self.publish()

    def seen(self):
        """What a reader gets, or None if it is turned away."""
        try:
            return [read(file) for file in expand(self.place / "out")]
        except (UsageError, DataError):
            return None

    def assert_ends_with(self, parts):
        assert (self.seen() or []) == self.place.parts() == parts
        assert self.place.leftovers() == []


def mostly(old, *servers):
    """Local runs with and without an older output. Servers, where each step is slow, take only `old`."""
    cases = [pytest.param("local", [], id="local-first"), pytest.param("local", OLD, id="local-overwrite")]
    cases += [pytest.param("store", old, id="store")]
    cases += [pytest.param(kind, old, id=kind, marks=pytest.mark.servers) for kind in servers]
    return pytest.mark.parametrize(("kind", "old"), cases)


def every_step(new_place, old, trial, stride=1):
    """Call `trial(scene, step)` for each step, until it returns that there was no such step."""
    for step in itertools.count(stride - 1, stride):
        if not trial(Scene(new_place(), old), step):
            assert step >= 4
            return


@pytest.fixture
def stride(kind):
    """A server tries every third step, unless AIOMR_TEST_THOROUGH is set."""
    return 1 if kind in ("local", "store") or os.environ.get("AIOMR_TEST_THOROUGH") else 3


@mostly(OLD, "s3", "hdfs", "azure")
def test_killed_and_repeated(new_place, steps, old, stride):
    def trial(scene, step):
        killed = steps.kill(step, scene.publish)
        assert scene.seen() in (old or None, None, NEW)
        scene.publish()
        scene.assert_ends_with(NEW)
        return killed

    every_step(new_place, old, trial, stride)


@on("s3", "hdfs", "azure")
def test_killed_and_discarded(new_place, steps, kind):
    outcomes = []

    def trial(scene, step):
        killed = steps.kill(step, scene.publish)
        before = scene.seen()
        scene.output.discard()
        outcomes.append((before, scene.seen()))
        scene.assert_ends_with(scene.seen())
        return killed

    every_step(new_place, OLD, trial)
    # An object store cannot put the old output back, so once it has decided to publish it goes forward.
    between = [(OLD, NEW), (None, NEW)] if kind in OBJECT_STORES else [(None, OLD)]
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [(OLD, OLD), *between, (NEW, NEW)]


@mostly([], "s3", "hdfs")
def test_overtaken_by_another_attempt(new_place, steps, old, stride):
    def trial(scene, step):
        paused = steps.pause(step, scene.publish, scene.publish)
        scene.assert_ends_with(NEW)
        return paused

    every_step(new_place, old, trial, stride)


@on("s3", "minio", "hdfs", "azure")
def test_overtaken_by_a_later_job(new_place, steps, stride):
    def trial(scene, step):
        def meanwhile():
            scene.publish()
            scene.place.publish("later", named(scene.place, LATER), overwrite=True)

        paused = steps.pause(step, scene.try_to_publish, meanwhile)
        scene.assert_ends_with(LATER if paused else NEW)
        return paused

    every_step(new_place, OLD, trial, stride)


@on("s3", "minio", "hdfs")
def test_what_discard_leaves_is_final(new_place, steps, stride):
    def trial(scene, step):
        left = []

        def meanwhile():
            scene.output.discard()
            left.append(scene.seen())

        if paused := steps.pause(step, scene.try_to_publish, meanwhile):
            assert left[0] in (OLD, NEW)
            scene.assert_ends_with(left[0])
        return paused

    every_step(new_place, OLD, trial, stride)


@on("s3", "hdfs")
def test_a_file_that_arrives_at_any_step_survives(new_place, steps, stride):
    def trial(scene, step):
        paused = steps.pause(step, scene.try_to_publish, lambda: scene.place.put("out/notes", b"precious"))
        scene.output.discard()
        if paused:
            assert scene.place.get("out/notes") == b"precious"
            assert (scene.place.parts() or scene.place.parts("out.before-new")) in (OLD, NEW)
        return paused

    every_step(new_place, OLD, trial, stride)


@on("s3", "hdfs", "azure")
def test_an_attempt_leaves_nothing_whenever_its_job_ends(new_place, steps):
    def trial(place, step):
        output, _ = place.stage("job", [])

        def attempt():
            with suppress(OSError):
                write(output, "part-00000", b"data")

        if paused := steps.pause(step, attempt, output.discard):
            assert place.names() == place.leftovers() == []
        return paused

    assert len(list(itertools.takewhile(lambda step: trial(new_place(), step), itertools.count()))) >= 1


@on("s3", "minio", "hdfs", "azure")
def test_attempts_race_while_someone_reads(new_place, kind):
    for _ in range(30 if kind == "local" else 3):
        scene = Scene(new_place(), OLD)
        with ThreadPoolExecutor(3) as pool:
            attempts = [pool.submit(scene.publish) for _ in range(3)]
            while not all(attempt.done() for attempt in attempts):
                assert scene.seen() in (OLD, None, NEW)
        for attempt in attempts:
            attempt.result()
        scene.assert_ends_with(NEW)


@pytest.mark.parametrize("kind", ["local"])
class TestEveryPairOfSteps:
    """Too many cases for a server. HDFS and the store share this code."""

    @pytest.mark.parametrize("old", [[], OLD], ids=["first", "overwrite"])
    def test_a_late_attempt_meets_one_that_was_killed(self, new_place, old, monkeypatch):
        backend = DEFAULT_STORAGE.backend_for("/")
        first, second = Steps(), Steps()
        monkeypatch.setattr(backend, "rename", first.wrap(second.wrap(backend.rename)))
        monkeypatch.setattr(backend, "children", first.wrap(backend.children))
        monkeypatch.setattr(backend, "remove", second.wrap(backend.remove))
        for kill_at in range(12):

            def trial(scene, step, kill_at=kill_at):
                paused = first.pause(step, scene.publish, lambda: second.kill(kill_at, scene.publish))
                scene.assert_ends_with(NEW)
                return paused

            every_step(new_place, old, trial)

    def test_discard_is_killed_while_the_old_output_is_aside(self, new_place, steps):
        def aside_at(step):
            scene = Scene(new_place(), OLD)
            steps.kill(step, scene.publish)
            return scene.seen() is None

        moved = next(filter(aside_at, range(100)))

        def trial(scene, step):
            steps.kill(moved, scene.publish)
            killed = steps.kill(step, scene.output.discard)
            scene.output.discard()
            scene.assert_ends_with(OLD)
            return killed

        every_step(new_place, OLD, trial)

    @pytest.mark.parametrize("finish", [False, True])
    def test_a_reader_is_overtaken_by_publishing(self, new_place, steps, finish):
        def trial(scene, step):
            seen = []
            meanwhile = scene.publish if finish else lambda: os.rename(scene.output.url, scene.place / "gone")
            paused = steps.pause(step, lambda: seen.append(scene.seen()), meanwhile)
            assert seen[0] in (OLD, None, NEW)
            return paused

        every_step(new_place, OLD, trial)
