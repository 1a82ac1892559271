"""A build program: `builder.py ENGINE_DIR SIZE LOG`. Each build adds a line to the log."""

import sys
import time
from pathlib import Path

folder, size, log = sys.argv[1:]
with open(log, "a") as file:
    print(size, file=file)
if size == "huge":
    sys.exit("Error Code 2: OutOfMemory")
if size != "nothing":
    Path(folder, "engine.bin").write_text(f"first half of {size}")
    while Path(log).with_name("hold-the-build").exists():
        time.sleep(0.05)
    Path(folder, "engine.bin").write_text(f"whole engine of {size}")
