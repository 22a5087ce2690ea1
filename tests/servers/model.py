"""The embedding model of examples/embed.py, which the tests then load with the network turned off."""

NAME = "Xenova/all-MiniLM-L6-v2"


def install():
    from huggingface_hub import hf_hub_download

    hf_hub_download(NAME, "tokenizer.json")
    return hf_hub_download(NAME, "onnx/model.onnx")
