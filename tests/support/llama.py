"""A tiny Llama that the real llama.cpp can convert, quantize and serve."""

import json
import struct

import numpy as np
import yaml
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from enginesweep.backends.llama_cpp import checkpoint
from support.project import ROOT

TEXT = (ROOT / "tests/standins/server.py").read_text()


def train_tokenizer(kind):
    if kind == "sentencepiece":
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
        specials, alphabet = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))], []
    else:
        tokenizer = Tokenizer(models.BPE())
        first = {
            "smollm": pre_tokenizers.Digits(individual_digits=True),
            "llama-bpe": pre_tokenizers.Split(Regex(checkpoint._LLAMA3_SPLIT), "isolated"),
        }[kind]
        second = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind == "smollm")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first, second])
        specials, alphabet = ["<unk>", "<s>", "</s>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=specials, initial_alphabet=alphabet
    )
    tokenizer.train_from_iterator([" ".join(line.split()) for line in TEXT.splitlines()], trainer)
    data = json.loads(tokenizer.to_str())
    data["added_tokens"] = data["added_tokens"][:3]  # The byte tokens are ordinary ones.
    return data


def write_checkpoint(folder, kind="smollm", **config):
    """A one-layer Llama with random weights, in two shards."""
    folder.mkdir(exist_ok=True)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "num_hidden_layers": 1,
        "max_position_embeddings": 1024,
        "vocab_size": 704,
        "bos_token_id": 1,
        "eos_token_id": 2,
    } | config
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = train_tokenizer(kind)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shapes = {"embed_tokens": (704, 64), "norm": (64,)}
    shapes |= {f"layers.0.{name}_layernorm": (64,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
    shapes |= {
        f"layers.0.self_attn.{name}_proj": (32 if name in "kv" else 64, 64) for name in "qkvo"
    }
    generator = np.random.default_rng(0)
    tensors = {
        f"model.{n}.weight": generator.normal(size=s).astype("<f2") for n, s in shapes.items()
    }
    # It says only letters, since llama-server turns bytes that are not UTF-8 into an error.
    letters = [
        n for token, n in tokenizer["model"]["vocab"].items() if token.isascii() and token.isalpha()
    ]
    tensors["lm_head.weight"] = np.zeros((704, 64), "<f2")
    tensors["lm_head.weight"][letters] = generator.normal(size=(len(letters), 64))
    for shard in (0, 1):
        header, data = {}, b""
        for name, values in list(tensors.items())[shard::2]:
            offsets = [len(data), len(data) + values.nbytes]
            header[name] = {"dtype": "F16", "shape": values.shape, "data_offsets": offsets}
            data += values.tobytes()
        head = json.dumps(header).encode()
        file = folder / f"model-0000{shard + 1}-of-00002.safetensors"
        file.write_bytes(struct.pack("<Q", len(head)) + head + data)
    return tensors


def write_short_quickstart(file, **options):
    """Writes the quickstart without its slow baseline, so that it has no rounds either."""
    sweep = yaml.safe_load((ROOT / "include/configs/sweeps/quickstart.yaml").read_text())
    (space,) = sweep["spaces"]
    del space["baseline"]
    space["options"] = options | space["options"] | {"quantization": ["Q8_0", "Q2_K"]}
    file.write_text(json.dumps(sweep))
    return file
