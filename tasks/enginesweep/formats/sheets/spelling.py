"""Brings a header into one spelling, in which its words can be looked up."""

import difflib
import functools
import re

# Misspellings are mended towards these words alone, which are long enough to be told apart.
_VOCABULARY = (
    *("throughput", "latency", "inference", "instance", "concurrency", "concurrent", "hardware"),
    *("quantization", "tokens", "token", "requests", "request", "second", "seconds", "median"),
    *("milliseconds", "average", "virtual", "output", "model", "users"),
)


@functools.cache
def mended(word: str) -> str:
    """Returns the known word of which this is a misspelling, or else the word itself."""
    if len(word) < 5 or word in _VOCABULARY or word.removesuffix("s") in _VOCABULARY:
        return word
    swapped = (known for known in _VOCABULARY if sorted(known) == sorted(word))
    near = difflib.get_close_matches(word, _VOCABULARY, n=1, cutoff=0.85)
    return next(swapped, near[0] if near else word)


def words(header: str) -> str:
    """Returns the header in lower case, with a space for all punctuation but the slash."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", header[:200]).lower()
    for sign, word in (("%", " percent "), ("$", " usd "), ("€", " eur "), ("£", " gbp ")):
        text = text.replace(sign, word)
    text = re.sub("[¥￥₹₩₽¢元]", " foreign ", text)
    text = re.sub(r"[µμ]s\b", "us", text)
    text = re.sub(r"\b(?:p\W?|q(?=\d\d))(\d+(?:\.\d+)?)", r" p\1 ", text.replace("_", " "))
    text = re.sub(
        r"\b(\d\d(?:\.\d+)?)(?:th\b(?: percentile)?| *(?:percent(?:ile)?|pct)\b)", r"p\1", text
    )
    return " ".join(re.findall(r"p\d+\.\d+|[^\W_]+|/", text)).replace(" / ", "/")
