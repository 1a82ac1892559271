"""Plain English of a given length, for timing an engine on text that is not random."""

import functools
import random

from enginesweep.measure.lexicon import Lexicon

_SENTENCES = (
    "The ferry left the harbour an hour late because the fog would not lift.",
    "Nobody in the village could remember who had planted the row of apple trees.",
    "She opened the letter, read it twice, and put it back on the kitchen table.",
    "A good map leaves out almost everything, and that is what makes it useful.",
    "By noon the market was so crowded that the farmers ran out of change.",
    "The engineers tested the bridge with heavy trucks before they opened it to traffic.",
    "His grandfather had kept bees, and he still knew how to find the queen.",
    "When the power failed, the nurses carried on by the light of their phones.",
    "Most of the water on the planet is too salty for people to drink.",
    "The teacher asked why ice floats, and for a moment the room was silent.",
    "Prices rose through the winter, although wages stayed where they had been.",
    "We followed the river north until the path ended at a wall of rock.",
    "The library keeps its oldest books in a cold room under the main hall.",
    "After the storm the children found a small boat lying in the middle of the field.",
    "If the first plan does not work, the committee will meet again in March.",
    "He learned the language from radio plays, so he spoke it like an actor.",
    "The program reads each line of the file and counts how often every word appears.",
    "Birds that fly south in autumn often return to the very same tree.",
    "The judge listened to both sides and then asked to see the original contract.",
    "It took three summers to repair the roof, and one night for the wind to take it.",
    "Our train stopped outside the city, where we waited without any explanation.",
    "Bread needs only flour, water, salt and a great deal of patience.",
    "The museum bought the painting long before anyone knew who had made it.",
    "They agreed to share the work, but they never agreed on what it was.",
)
TOKENS_A_WORD = 1.25
"""Without a tokenizer. It errs towards a text that is too short, which still fits."""


class Prose:
    """Writes sentences in random order, and counts them with one model's tokenizer."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._tokens = functools.cache(self._count)

    def _count(self, words: str) -> float:
        """Counts the words' tokens within a text, where they may split otherwise than alone."""
        after, before = self._lexicon.count(f"a {words}"), self._lexicon.count("a")
        if after is None or before is None:
            return TOKENS_A_WORD * len(words.split())
        return max(1, after - before)

    def write(self, tokens: int, generator: random.Random) -> str:
        """Returns up to so many tokens. It mostly ends within a sentence, for a model to go on."""
        parts, room = [], float(tokens)
        while self._tokens(sentence := generator.choice(_SENTENCES)) <= room:
            parts.append(sentence)
            room -= self._tokens(sentence)
        for word in sentence.split():
            if (room := room - self._tokens(word)) < 0:
                break
            parts.append(word)
        return " ".join(parts)
