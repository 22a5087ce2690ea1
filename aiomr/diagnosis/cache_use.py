"""The sentence that says how much of a job came from its cache, and why the rest did not."""

from aiomr.protocol.model import JobStatus
from aiomr.units import plural

TRUSTED = "trusted despite a change to"


def cache_use(status: JobStatus) -> str:
    """Empty for a job without a cache. It has no capital or full stop, so that a name can precede it."""
    if (why := status.description.cache_misses) is None:
        return ""
    counts = {
        kind: (status.stats.get(f"cached_{kind}s", 0), status.stats.get(f"{kind}_tasks", 0))
        for kind in ("map", "reduce")
    }
    if status.state != "succeeded" and not any(cached for cached, _ in counts.values()):
        return why and f"not all of it is in the cache ({why})"
    if all(cached == tasks for cached, tasks in counts.values()):
        return "all of it came from the cache" + (f" ({why})" if why.startswith(TRUSTED) else "")
    shares = [
        f"{cached:,} of {plural(tasks, f'{kind} task')}" for kind, (cached, tasks) in counts.items() if cached
    ]
    return f"{' and '.join(shares) or 'nothing'} came from the cache" + (f" ({why})" if why else "")
