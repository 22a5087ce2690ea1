"""`--sample`: chooses windows from across the input, and how many records to take from the start of each."""

from collections.abc import Mapping, Sequence
from itertools import islice, pairwise

from aiomr.formats import InputFormat, Piece, read_records
from aiomr.formats.record_reader import can_split
from aiomr.storage import File, StorageContext, open_file
from aiomr.tasks.spec import InputFile

WINDOWS = 32  # in all, besides one for each file


def sample_limits(
    files: Mapping[int, InputFile], formats: Sequence[InputFormat], records: int, storage: StorageContext
) -> dict[Piece, int]:
    """The limit on each window's records. `files` are by their index in the job.

    A window gets its share by size. What the short ones lack goes to the others, which takes a few trial
    reads of about the sample's size.
    """
    weights = _windows(files, formats, records)
    limits: dict[Piece, int] = {}
    while weights:
        wanted = max(records - sum(limits.values()), len(weights))
        shares = _shares(weights, wanted)
        found = {
            piece: count_records(
                files[piece.file].file, formats[files[piece.file].format], piece[1:], share, storage
            )
            for piece, share in shares.items()
        }
        short = {piece: count for piece, count in found.items() if count < shares[piece]}
        if not short or sum(found.values()) >= 0.98 * wanted:
            limits |= found
            break
        limits |= short
        weights = {piece: weight for piece, weight in weights.items() if piece not in short}
    return {piece: limits[piece] for piece in sorted(limits) if limits[piece]}


def _windows(
    files: Mapping[int, InputFile], formats: Sequence[InputFormat], records: int
) -> dict[Piece, int]:
    """With more files than records only some are opened, but at least the first of each input."""
    filled = [index for index, input in files.items() if input.file.size]
    count = min(len(filled), records)
    chosen = {filled[turn * len(filled) // count] for turn in range(count)}
    firsts = {files[index].format: index for index in reversed(filled)}
    if len(firsts) <= WINDOWS:
        chosen.update(firsts.values())
    total = sum(files[index].file.size for index in chosen)
    spare = max(0, min(WINDOWS, records - len(chosen)))
    windows = {}
    for index in sorted(chosen):
        file, format = files[index].file, formats[files[index].format]
        cuts = 1 + spare * file.size // total if can_split(format, file.name) else 1
        for start, end in pairwise(sorted({file.size * cut // cuts for cut in range(cuts + 1)})):
            windows[Piece(index, start, end)] = end - start
    return windows


def _shares(weights: dict[Piece, int], records: int) -> dict[Piece, int]:
    """One for each window, and the rest by weight."""
    total, spare = sum(weights.values()), records - len(weights)
    shares, before = {}, 0
    for piece, weight in weights.items():
        shares[piece] = 1 + (before + weight) * spare // total - before * spare // total
        before += weight
    return shares


def count_records(
    file: File, format: InputFormat, bounds: tuple[int, int], limit: int | None, storage: StorageContext
) -> int:
    try:
        with open_file(file, storage) as raw:
            start, end = bounds
            found = read_records(
                format, raw, file.name, file.size, start, end, file.folder_columns, lambda *_: None
            )
            return sum(1 for _ in islice(found, limit))
    except Exception:  # the task that reads these bytes will report it, or skip the file
        return limit or 0
