"""What the scripted server says when it may stop by itself, and the ways that goes wrong."""

import math
import zlib

WORDS = [
    f" {word}"
    for word in ["river", "stone", "bread", "light", "night", "green", "house", "water", "small"]
]
ANSWERS = {
    "reworded": "Sure, I would say that it is Paris.",
    "blank": "\n \n",
    "looping": "Paris " * 30,
    "doubled": "The The answer answer is is Paris Paris . .",
    "endless": " ".join(f"and then {n}" for n in range(100)),
    "wrong": "The answer is Lyon.",
}


def answer(manner):
    return [f" {word}" for word in ANSWERS.get(manner, "The answer is Paris.").split(" ")]


def next_tokens(text, manner):
    """Log-probabilities, the likeliest first. `drifting` prefers other words, `nearly` the same."""
    first = zlib.crc32(text.encode()) + (manner == "drifting")
    shares = [0.68, 0.22, 0.1] if manner == "nearly" else [0.7, 0.2, 0.1]
    return {WORDS[(first + n) % len(WORDS)]: math.log(share) for n, share in enumerate(shares)}


def continuation(text, manner, count):
    pieces = []
    for _ in range(count):
        pieces.append(next(iter(next_tokens(text + "".join(pieces), manner))))
    return pieces
