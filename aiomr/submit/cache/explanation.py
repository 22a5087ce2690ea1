"""Says why some of a job's tasks are not in the cache, by comparing it with the most similar earlier run."""

from aiomr.diagnosis.cache_use import TRUSTED
from aiomr.submit.cache.fingerprint import digest_of
from aiomr.submit.cache.history import Plan
from aiomr.units import plural, some_of


def name_digest(name: str) -> str:
    return digest_of(name)[:12]


def explain(plan: Plan, names: list[str], earlier: list[Plan]) -> str:
    """`names` are those of the plan's input files, and the latest earlier plan comes first."""
    if not earlier:
        return "it has no earlier run there"
    files = [file for cut in plan.cuts for file in cut.files]
    ours, our_names = plan.identities(), set(plan.names)
    closest = max(
        earlier,
        key=lambda other: (
            len(ours & other.identities()),
            -len(_changes(plan, other)),
            len(our_names & set(other.names)),
        ),
    )
    known_files, known_names = closest.files(), set(closest.names)
    unknown = list(
        dict.fromkeys(name for name, file in zip(names, files, strict=True) if file not in known_files)
    )
    stems, known_stems = [cut.stem for cut in plan.cuts for _ in cut.files], closest.identities()
    grown = {name for name, stem in zip(names, stems, strict=True) if stem in known_stems}
    gone = len(known_names - our_names)
    changes = _changes(plan, closest)
    is_trusted = closest.codes["reduce"][0] in plan.codes["reduce"][1:]
    reasons = {
        TRUSTED: changes if is_trusted else [],
        "changed": ([] if is_trusted else changes)
        + [name for name in unknown if name_digest(name) in known_names and name not in grown],
        "appended to": [name for name in unknown if name in grown],
        "new": [name for name in unknown if name_digest(name) not in known_names],
    }
    text = "; ".join(f"{word}: {some_of(items)}" for word, items in reasons.items() if items)
    if text or gone:
        return text or f"removed: {plural(gone, 'file')}"
    if len(closest.codes["reduce"]) > len(plan.codes["reduce"]):
        return "the last run trusted older code"
    return "not finished before, or pruned since"


def _changes(plan: Plan, other: Plan) -> list[str]:
    ours, theirs = ((p.maps.settings, p.maps.code, p.reduces.settings, p.reduces.code) for p in (plan, other))
    labels = dict.fromkeys(label for group in (*ours, *theirs) for label in group)
    changes = [label for label in labels if [g.get(label) for g in ours] != [g.get(label) for g in theirs]]
    shape = {
        "the split size": plan.split_size != other.split_size,
        "the number of reducers": plan.reducers != other.reducers,
        "the ranges of its keys": plan.key_cuts != other.key_cuts,
    }
    return changes or [label for label, differs in shape.items() if differs][:1]
