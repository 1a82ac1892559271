"""Copies a ready GGUF into an engine's folder: `python -m ...adopt ENGINE_DIR SHARD...`.

A copy and not a link, since a promoted config must outlive the Hub's cache and the user's file.
"""

import shutil
import sys
from pathlib import Path

from enginesweep.backends.llama_cpp.flags import ENGINE_FILE

if __name__ == "__main__":
    folder, *shards = sys.argv[1:]
    for number, shard in enumerate(shards, 1):
        name = ENGINE_FILE if len(shards) == 1 else f"model-{number:05}-of-{len(shards):05}.gguf"
        shutil.copyfile(shard, Path(folder, name))
