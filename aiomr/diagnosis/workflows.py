"""One diagnosis for the many jobs of a workflow."""

from msgspec.structs import replace

from aiomr.diagnosis.profiles import merge
from aiomr.protocol.diagnosis import Diagnosis, Finding, FunctionTime


class Diagnoses:
    """A finding that repeats in each iteration is kept once."""

    def __init__(self) -> None:
        self._findings: dict[tuple[str | None, str], Finding] = {}
        self._profile: list[FunctionTime] = []
        self._task_seconds = 0.0

    def add(self, diagnosis: Diagnosis, job_name: str | None) -> None:
        for finding in diagnosis.findings:
            named = replace(finding, message=f"{job_name}: {finding.message}") if job_name else finding
            self._findings.setdefault((job_name, finding.kind), named)
        self._profile = merge(self._profile + diagnosis.profile)
        self._task_seconds += diagnosis.task_seconds

    def merged(self) -> Diagnosis:
        return Diagnosis(list(self._findings.values()), self._profile, self._task_seconds)
