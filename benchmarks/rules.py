"""What `enginesweep plan` takes on 10^12 points, with rules that leave many or few of them.

Each figure is the least CPU time of three, beside its ratio to a small space in the same run.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

REPEATS = 3
TWELVE = "abcdefghijkl"
# The options, the number of values of each, and the rules.
CASES = {
    "8 points": ("abc", 2, []),
    "no rule": (TWELVE, 10, []),
    "three pairs": (TWELVE, 10, ["a >= 2 * b", "c != d", "e * f <= 16"]),
    "a sum of all is small": (TWELVE, 10, [" + ".join(TWELVE) + " <= 14"]),
    "a sum of all is 60": (TWELVE, 10, [" + ".join(TWELVE) + " == 60"]),
    "all are equal": (TWELVE, 10, [" == ".join(TWELVE)]),
    "all are below the last": (TWELVE, 10, [f"{name} < l" for name in TWELVE[:-1]]),
    "a product of 6 x 100 values": ("abcdef", 100, ["a * b * c * d * e * f == 64"]),
    "4 x 1,000 values are equal": ("abcd", 1000, ["a == b == c == d"]),
    "too entangled to count": ("abcd", 1000, ["(a * b + c) % 3 == 0"]),
}


def plan(folder: Path, names: str, count: int, rules: list[str]) -> tuple[int, float]:
    """Returns the total that the command prints, and the least CPU time that it took."""
    options = {name: list(range(1, count + 1)) for name in names}
    options |= {"max_num_seqs": "{8 * a}"} if rules else {}
    serve = ["serve", "{port}", *(f"{{{name}}}" for name in options)]
    sweep = {
        "model": str(folder / "model"),
        "spaces": [{"backend": "command", "serve": serve, "options": options, "require": rules}],
        "workloads": [{"input_tokens": 64, "output_tokens": 16, "concurrency": 4}],
    }
    (file := folder / "huge.json").write_text(json.dumps(sweep))
    env, times_s = os.environ | {"ENGINESWEEP_HOME": str(folder / "home")}, []
    for _ in range(REPEATS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-m", "enginesweep", "plan", str(file), "--json"]
        output = subprocess.run(command, env=env, capture_output=True, check=True).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times_s.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return json.loads(output)["sweeps"][0]["total"], min(times_s)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        (model := Path(name, "model")).mkdir()
        (model / "config.json").write_text(json.dumps({"vocab_size": 600}))
        first_s = None
        for label, case in CASES.items():
            total, cpu_s = plan(Path(name), *case)
            first_s = first_s or cpu_s
            figures = f"{total:17,} candidates {cpu_s:5.2f} CPU-s {cpu_s / first_s:5.2f} x"
            print(f"{label:28} {figures}", flush=True)
    print("The target is 2 s.")


if __name__ == "__main__":
    main()
