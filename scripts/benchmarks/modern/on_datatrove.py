"""As datatrove's own MinHash pipeline of four stages, which has its own hashes."""

import tempfile

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.word_tokenizers import WordTokenizer
from logic import BANDS, CORES, run


class WhiteSpace(WordTokenizer):
    """Finds words as the other engines do, in place of the far slower default."""

    def word_tokenize(self, text):
        return text.split()

    sent_tokenize = span_tokenize = None


def dedup(output, corpus):
    with tempfile.TemporaryDirectory() as work:
        signatures, buckets, copies = (f"{work}/{name}" for name in ("signatures", "buckets", "copies"))
        reader, writer = JsonlReader(corpus, add_file_path=False), JsonlWriter(output, compression=None)
        stages = [
            (CORES, [reader, minhash.MinhashDedupSignature(signatures, language=WhiteSpace())]),
            (BANDS, [minhash.MinhashDedupBuckets(signatures, buckets)]),
            (1, [minhash.MinhashDedupCluster(buckets, copies)]),
            (CORES, [reader, minhash.MinhashDedupFilter(copies), writer]),
        ]
        for number, (tasks, steps) in enumerate(stages):
            logs, workers = f"{work}/logs/{number}", min(tasks, CORES)
            LocalPipelineExecutor(steps, tasks, workers=workers, logging_dir=logs, start_method="fork").run()


if __name__ == "__main__":
    run(dedup)
