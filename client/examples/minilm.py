"""sentence-transformers/all-MiniLM-L6-v2 as one op, whose weights all processes share.

python minilm.py register            # once: downloads the weights, and registers the model
python minilm.py "Some text" ...     # from any process; it needs neither weights nor PyTorch
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download

import opmux

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
OP = "text.minilm"


def register(mux: opmux.Client) -> str:
    return mux.register(OP, hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def tokenize(texts: Sequence[str]) -> tuple[Any, Any]:
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    encoded = tokenizer.encode_batch(list(texts))
    return np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])


def embed(mux: opmux.Client, ids: Any, mask: Any) -> Any:
    """Unit vectors: the direction of the sum of each text's tokens."""
    sums = (mask[:, None].astype(np.float32) @ mux.run(OP, ids, mask, np.zeros_like(ids)))[:, 0]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["register"]:
        print(register(opmux.connect()))
    elif sys.argv[1:]:
        embeddings = embed(opmux.connect(), *tokenize(sys.argv[1:]))
        print("Cosine similarities:", embeddings @ embeddings.T, sep="\n")
    else:
        sys.exit(__doc__)
