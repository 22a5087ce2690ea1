"""A sentence embedding for each line: 384 floats, from a model that each process loads once.

The model is all-MiniLM-L6-v2 (Apache-2.0) by the Sentence Transformers project, in Xenova's ONNX export.
It is downloaded on first use. It needs: pip install huggingface-hub onnxruntime 'tokenizers>=1'

    aiomr submit examples/embed.py [TEXT ...] -o DIR [--task-cpus 4]
"""

import os

import numpy as np

from aiomr import Job, Parquet, Rows


class Embed(Job):
    inputs = ["data/harbour.txt"]
    output_format = Parquet()
    model: str = "Xenova/all-MiniLM-L6-v2"
    batch_size: int = 32

    def process_setup(self):
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Padding, Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(hf_hub_download(self.model, "tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(256), Padding()
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))  # it ignores the variable
        self.session = onnxruntime.InferenceSession(hf_hub_download(self.model, "onnx/model.onnx"), options)

    def map_batch(self, pairs):
        lines = [line for _, line in pairs]
        encoded = self.tokenizer.encode_batch(lines)
        ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        [tokens] = self.session.run(["last_hidden_state"], feed)
        sums = tokens.sum(axis=1, where=mask[:, :, None] > 0)  # leaves out the padding
        yield Rows({"line": lines, "embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True)})
