"""sentence-transformers/all-MiniLM-L6-v2 as one op, whose weights all processes share.

python minilm.py register            # once: downloads the weights, and registers the op
python minilm.py "Some text" ...     # from any process; it needs neither weights nor PyTorch
"""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import opmux
from opmux import ops

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
OP = "text.minilm"
LAYERS, HEADS, HEAD_SIZE = 6, 12, 32


def encode(weights: dict[str, Any], ids: Any, mask: Any) -> Any:
    """It reads no shape, so it serves any batch size and length."""

    def linear(x: Any, name: str) -> Any:
        return ops.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x: Any, name: str) -> Any:
        name += ".LayerNorm"
        return ops.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], eps=1e-12)

    def heads(x: Any, name: str) -> Any:
        return linear(x, name).unflatten(-1, (HEADS, HEAD_SIZE)).transpose(1, 2)

    positions = ops.ones_like(ids[0]).cumsum(0) - 1
    x = ops.embedding(ids, weights["embeddings.word_embeddings.weight"])
    x = x + weights["embeddings.token_type_embeddings.weight"][0]
    x = x + ops.embedding(positions, weights["embeddings.position_embeddings.weight"])
    x = norm(x, "embeddings")
    padding = ops.where(mask == 0, -1e30, 0.0)[:, None, None]
    for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
        q, k, v = (heads(x, f"{layer}.attention.self.{each}") for each in ("query", "key", "value"))
        mixed = ((q @ k.mT * HEAD_SIZE**-0.5 + padding).softmax(-1) @ v).transpose(1, 2).flatten(2)
        x = norm(x + linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        hidden = ops.gelu(linear(x, f"{layer}.intermediate.dense"))
        x = norm(x + linear(hidden, f"{layer}.output.dense"), f"{layer}.output")
    return ops.normalize((x * mask[..., None]).sum(1))


def register(mux: opmux.Client) -> str:
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    ids, mask = np.zeros((1, 1), np.int64), np.ones((1, 1), np.int64)
    doc = "Unit embeddings [batch, 384] of token ids and their mask, both i64 [batch, length]."
    return mux.register(OP, functools.partial(encode, weights), ids, mask, doc=doc)


def tokenize(texts: Sequence[str]) -> tuple[Any, Any]:
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    encoded = tokenizer.encode_batch(list(texts))
    return np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])


if __name__ == "__main__":
    if sys.argv[1:] == ["register"]:
        print(register(opmux.connect()))
    elif sys.argv[1:]:
        embeddings = opmux.connect().run(OP, *tokenize(sys.argv[1:]))
        print("Cosine similarities:", embeddings @ embeddings.T, sep="\n")
    else:
        sys.exit(__doc__)
