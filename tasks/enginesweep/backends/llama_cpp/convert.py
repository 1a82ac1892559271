"""Converts Llama safetensors to GGUF without torch: `python -m ...convert MODEL_DIR OUT.gguf`.

Matrices keep their precision, so nothing is lost before llama-quantize. One tensor is in memory at
a time.

For SmolLM2-135M-Instruct, the 272 tensors and the tokenizer are identical to those that
`convert_hf_to_gguf.py --outtype bf16` of llama.cpp build 8646 writes. The tokenizers of Llama 2 and
Llama 3 are tested on small generated checkpoints only.
"""

import json
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from enginesweep.backends.llama_cpp import checkpoint

# numpy has no bfloat16, so those values travel as their bits.
_TYPES = {
    "F32": (np.float32, gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "F16": (np.float16, gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "BF16": (np.uint16, gguf.GGMLQuantizationType.BF16, gguf.LlamaFileType.MOSTLY_BF16),
}
Tensors = dict[str, tuple[str, NDArray[Any]]]


def _read_json(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_bytes())
    return content


def _map_safetensors(path: Path) -> Iterator[tuple[str, tuple[str, NDArray[Any]]]]:
    """Yields a file's tensors, mapped into memory.

    The format is the header's length in 8 bytes, a JSON header, and the tensors' bytes.
    """
    content = np.memmap(path, np.uint8, mode="r")
    data_start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    for name, entry in json.loads(content[8:data_start].tobytes()).items():
        if name == "__metadata__" or name.endswith(".inv_freq"):
            continue
        if entry["dtype"] not in _TYPES:
            raise checkpoint.Unsupported(f"{name} has the type {entry['dtype']}")
        start, end = (data_start + offset for offset in entry["data_offsets"])
        values = content[start:end].view(_TYPES[entry["dtype"]][0]).reshape(entry["shape"])
        yield name, (entry["dtype"], values)


def _read_tensors(folder: Path) -> Tensors:
    index = folder / "model.safetensors.index.json"
    names = set(_read_json(index)["weight_map"].values()) if index.exists() else None
    files = [f for f in sorted(folder.glob("model*.safetensors")) if not names or f.name in names]
    return dict(item for file in files for item in _map_safetensors(file))


def _interleave(values: NDArray[Any], heads: int) -> NDArray[Any]:
    """Reorders each head's rows for llama.cpp's rotary embedding.

    transformers rotates a head's first half with its second, and llama.cpp rotates neighbours.
    """
    halves = values.reshape(heads, 2, -1, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


def _as_float32(dtype: str, values: NDArray[Any]) -> NDArray[np.float32]:
    if dtype == "BF16":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)


def llama3_rope_factors(rope: dict[str, Any], head_dim: int) -> NDArray[np.float32]:
    """Returns Llama 3.1's scaling: `factor` for long wavelengths, 1 for short, a blend between."""
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    turns = rope["original_max_position_embeddings"] / wavelengths
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    rope = checkpoint.rope_of(config)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_vocab_size(config["vocab_size"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(float(rope["rope_theta"]))
    if rope["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(float(rope["factor"]))


def _merge_scores(merges: list[Any], tokens: list[str]) -> list[float]:
    """Returns each token's score.

    SentencePiece joins the pair with the best score, and tokenizer.json keeps that as an order.
    """
    scores: dict[str, float] = {}
    for rank, merge in enumerate(merges):
        pair = merge.split(" ") if isinstance(merge, str) else merge
        scores.setdefault("".join(pair), -float(rank))
    return [scores.get(token, -1e9) for token in tokens]


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, vocab_size: int) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    kind, model = checkpoint.tokenizer_kind(tokenizer), tokenizer["model"]
    sentencepiece = kind == "sentencepiece"
    tokens = [f"[PAD{index}]" for index in range(vocab_size)]
    types = [gguf.TokenType.UNUSED] * vocab_size
    for token, index in model["vocab"].items():
        is_byte = sentencepiece and re.fullmatch("<0x[0-9A-F]{2}>", token)
        tokens[index], types[index] = (
            token,
            gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL,
        )
    for added in tokenizer.get("added_tokens", []):
        index, token = added["id"], added["content"]
        if index >= vocab_size:  # It has no embedding, so the model can never have used it.
            continue
        tokens[index] = token
        types[index] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        if token == model.get("unk_token"):
            types[index] = gguf.TokenType.UNKNOWN
    writer.add_tokenizer_model("llama" if sentencepiece else "gpt2")
    writer.add_tokenizer_pre("default" if sentencepiece else kind)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    if sentencepiece:
        writer.add_token_scores(_merge_scores(model["merges"], tokens))
    prepends = "Prepend" in str(tokenizer.get("normalizer"))
    scheme = (tokenizer.get("pre_tokenizer") or {}).get("prepend_scheme", "never")
    writer.add_add_space_prefix(sentencepiece and (prepends or scheme != "never"))
    special = gguf.SpecialVocab(folder, load_merges=not sentencepiece, n_vocab=vocab_size)
    # Left unsaid, llama.cpp would guess by the tokenizer's kind.
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)


def convert(folder: Path, target: Path) -> None:
    config = _read_json(folder / "config.json")
    checkpoint.check_config(config)
    heads = config["num_attention_heads"]
    config["num_key_value_heads"] = config.get("num_key_value_heads") or heads
    config["head_dim"] = config.get("head_dim") or config["hidden_size"] // heads

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors: Tensors = {}
    if (rope := checkpoint.rope_of(config))["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = "F32", llama3_rope_factors(rope, config["head_dim"])
    for name, (dtype, values) in _read_tensors(folder).items():
        if (gguf_name := names.get_name(name, try_suffixes=(".weight", ".bias"))) is None:
            raise checkpoint.Unsupported(f"{name} is not a tensor of the Llama architecture")
        # llama.cpp computes norms and biases in float32 only.
        tensors[gguf_name] = (
            ("F32", _as_float32(dtype, values)) if values.ndim == 1 else (dtype, values)
        )

    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.LLAMA])
    writer.add_file_type(_TYPES[tensors["token_embd.weight"][0]][2])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, config)
    _add_vocabulary(writer, folder, config["vocab_size"])
    for name, (dtype, values) in tensors.items():
        writer.add_tensor_info(name, values.shape, values.dtype, values.nbytes, _TYPES[dtype][1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rotated = {"attn_q": heads, "attn_k": config["num_key_value_heads"]}
    for name, (_, values) in tensors.items():
        head_count = rotated.get(name.split(".")[-2])
        writer.write_tensor_data(_interleave(values, head_count) if head_count else values)
    writer.close()


if __name__ == "__main__":
    try:
        convert(Path(sys.argv[1]), Path(sys.argv[2]))
    except checkpoint.Unsupported as error:
        sys.exit(f"invalid value in the checkpoint: {error}")
