"""The wheels that `up` brings to a host: aiomr, and this Python's packages or those that were asked for."""

from pathlib import Path
from typing import NamedTuple

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from aiomr.errors import ClusterError, UsageError
from aiomr.packages import wheels
from aiomr.packages.distributions import Distribution, installed
from aiomr.packages.environments import LocalEnvironment, Notify
from aiomr.packages.platforms import Platform
from aiomr.packages.requirements import Requirements, closure, own_requirements
from aiomr.protocol.packages import Wheel
from aiomr.twins import all_compiled
from aiomr.units import some_of
from aiomr.version import THIS_PYTHON, VERSION


class Installation(NamedTuple):
    requirements: LocalEnvironment | None  # in place of all this Python's packages
    wheel_dir: Path | None  # with aiomr's own wheels for other platforms

    def wheels_for(self, platform: Platform, notify: Notify) -> list[Wheel]:
        """A package that has no build for the platform is left out, unless aiomr needs it."""
        available = installed()
        if (needed := closure(own_requirements(), available)) is None:
            raise UsageError("This Python lacks some of aiomr's own requirements.", "Install aiomr again.")
        asked = wheels.wheels_of(self.requirements, platform, notify) if self.requirements else []
        taken = {"aiomr", *(parse_wheel_filename(wheel.name)[0] for wheel in asked)}
        chosen, left_out = [], []
        for distribution in needed if self.requirements else available.values():
            if distribution.name in taken or distribution.is_editable:
                continue
            try:
                chosen += (
                    [distribution]
                    if wheels.runs_on(distribution, platform)
                    else _fetch(distribution, platform)
                )
            except UsageError as error:
                if distribution in needed:
                    raise ClusterError(
                        f"It is {platform}, for which aiomr cannot get {distribution.label}. {error}",
                        "Install aiomr there yourself, and run `aiomr worker`.",
                    ) from None
                left_out.append(distribution.label)
        if left_out:
            notify(f"Warning: for {platform}, uv found no wheels of {some_of(left_out, 10)}.")
        return [self._aiomr_for(platform, notify), *asked, *wheels.pack_all(chosen)]

    def _aiomr_for(self, platform: Platform, notify: Notify) -> Wheel:
        if not (is_compiled := all_compiled() and platform.runs_builds_of(Platform.here())):
            for file in sorted(self.wheel_dir.glob("aiomr-*.whl")) if self.wheel_dir else []:
                if _fits(file, platform):
                    return wheels.adopt(file)
            notify(
                f"Warning: hosts on {platform} get the plain Python data path, which is much slower. "
                f"Give a wheel of aiomr {VERSION} for them with --wheels DIR."
            )
        return wheels.pack_aiomr(is_compiled)


def _fetch(distribution: Distribution, platform: Platform) -> list[Distribution]:
    if distribution.read("direct_url.json"):  # a registry's package of that name may be anybody's
        raise UsageError("It did not come from a registry.")
    pin = Requirements.read([[distribution.pin]])
    return LocalEnvironment.build(pin, lambda _: None, platform, flags=["--no-deps"]).distributions


def _fits(file: Path, platform: Platform) -> bool:
    try:
        _, version, _, tags = parse_wheel_filename(file.name)
    except InvalidWheelFilename:
        return False
    interpreter = f"cp{THIS_PYTHON.replace('.', '')}"
    return version == Version(VERSION) and any(
        t.abi == interpreter and platform.runs_tag(t.platform) for t in tags
    )
