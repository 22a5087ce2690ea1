"""How fast a phase has gone lately, and so how long it has left."""

from collections import deque

SAMPLE_INTERVAL = 0.5
MIN_SPAN = 2.0  # seconds of samples before there is an estimate
MIN_WINDOW = 20  # samples; beyond that, the latest half of the phase's samples count
MAX_WINDOW = 1200


class RecentRate:
    def __init__(self) -> None:
        self._kind = ""
        self._samples: deque[tuple[float, float]] = deque()  # the time, and the share of the work done
        self._count = 0

    def is_due(self, time: float) -> bool:
        return not self._samples or time - self._samples[-1][0] >= SAMPLE_INTERVAL

    def add(self, kind: str, time: float, fraction: float) -> None:
        """It starts afresh with a new phase, after a setback, and until some work has been done."""
        if kind != self._kind or not self._samples or not 0 < self._samples[-1][1] <= fraction:
            self.restart()
        self._kind, self._count = kind, self._count + 1
        self._samples.append((time, fraction))
        while len(self._samples) > min(MAX_WINDOW, max(MIN_WINDOW, self._count // 2)):
            self._samples.popleft()

    def restart(self) -> None:
        self._samples.clear()
        self._count = 0

    def seconds_left(self, kind: str) -> float | None:
        if kind != self._kind or not self._samples:
            return None
        (began, before), (now, fraction) = self._samples[0], self._samples[-1]
        if now - began < MIN_SPAN or not before < fraction < 1:
            return None
        return round((1 - fraction) * (now - began) / (fraction - before), 1)
