"""Which prefixes requests share. A prompt is a list of blocks, each hashed with all before it."""

import itertools
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from enginesweep.core.prompt import whole_text_of
from enginesweep.formats.traces.entries import Entry

TEXT_BLOCK_BYTES = 64
MOONCAKE_BLOCK_TOKENS = 512


class Blocks(NamedTuple):
    hashes: NDArray[np.int64]
    tokens: int
    """Of the whole prompt."""
    tokens_each: float | None
    """None for a log's own hash ids, whose size only all requests together show."""

    def tokens_in(self, count: int, hashed_tokens: int) -> int:
        return min(self.tokens, round(count * (self.tokens_each or hashed_tokens)))


def blocks_of(entry: Entry, input_tokens: int) -> Blocks:
    ids, tokens_each = entry.hash_ids, None
    if entry.body:  # Its text is what is sent, so that decides what is shared.
        text, size = whole_text_of(entry.body).encode(errors="replace"), TEXT_BLOCK_BYTES
        ids = [zlib.crc32(text[at : at + size]) for at in range(0, len(text) - size + 1, size)]
        tokens_each = input_tokens * size / max(1, len(text))
    chained = itertools.accumulate(ids, lambda before, own: hash((before, own)), initial=0)
    return Blocks(
        np.fromiter(itertools.islice(chained, 1, None), np.int64), input_tokens, tokens_each
    )


def hashed_tokens(prompts: Sequence[Blocks]) -> int:
    """Returns the tokens that a hash id stands for: Mooncake's 512, or less if ids are too many."""
    room = [
        (p.tokens - 1) / (len(p.hashes) - 1)
        for p in prompts
        if len(p.hashes) > 1 and not p.tokens_each
    ]
    most = min(MOONCAKE_BLOCK_TOKENS, np.percentile(room, 5) if room else np.inf)
    return 1 << int(np.log2(max(1, most)))


class Sharing(NamedTuple):
    """What a cache without bounds has of each prompt, when they come in order."""

    cached_tokens: NDArray[np.int64]
    sources: NDArray[np.int64]
    """The first prompt that had all of that prefix, or -1."""


def sharing(prompts: Sequence[Blocks], hashed: int) -> Sharing:
    counts = np.array([len(prompt.hashes) for prompt in prompts])
    hashes = np.concatenate([prompt.hashes for prompt in prompts])
    own = np.repeat(np.arange(len(prompts), dtype=np.int32), counts)
    _, first, which = np.unique(hashes, return_index=True, return_inverse=True)
    firsts = own[first][which]
    depths = np.bincount(own[firsts < own], minlength=len(prompts))
    sources = np.full(len(prompts), -1)
    sources[depths > 0] = firsts[(np.cumsum(counts) - counts + depths - 1)[depths > 0]]
    cached = [p.tokens_in(depth, hashed) for p, depth in zip(prompts, depths.tolist(), strict=True)]
    return Sharing(np.array(cached), sources)


def shared_parts(prompts: Sequence[Blocks], hashed: int) -> list[tuple[tuple[int, int], ...]]:
    """Returns each prompt's runs of blocks that the same other prompts have: an id and a length."""
    lists = [prompt.hashes.tolist() for prompt in prompts]
    uses, ids = Counter(itertools.chain(*lists)), dict[int, int]()

    def parts(prompt: Blocks, hashes: list[int]) -> tuple[tuple[int, int], ...]:
        found, depth = [], 0
        for count, run in itertools.groupby(hashes, uses.__getitem__):
            blocks, before = list(run), prompt.tokens_in(depth, hashed)
            depth += len(blocks)
            if count > 1 and (tokens := prompt.tokens_in(depth, hashed) - before):
                found.append((ids.setdefault(blocks[0], len(ids)), tokens))
        return tuple(found)

    return list(map(parts, prompts, lists))
