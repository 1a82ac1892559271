"""Draws the convergence plot from files that `search.py --json` has written."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure

from search import WITHIN

TRIALS = np.arange(1, 61)


def solved_by_trial(tasks: list[dict]) -> np.ndarray:
    curves = [curve for task in tasks for curve in task["curves"]]
    needed = [len(curve) if curve[-1] >= 1 - WITHIN else np.inf for curve in curves]
    return 100 * (np.array(needed) <= TRIALS[:, None]).mean(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("results", type=Path, nargs="+")
    flags = parser.parse_args()
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "search"})
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = dict(zip(("measured", "modelled"), figure.subplots(1, 2, sharey=True), strict=True))
    colours: dict[str, str] = {}
    for path in flags.results:
        result = json.loads(path.read_bytes())
        colour = colours.setdefault(result["strategy"], f"C{len(colours)}")
        for kind, panel in panels.items():
            if tasks := [task for task in result["tasks"] if task["kind"] == kind]:
                shares = solved_by_trial(tasks)
                panel.step(TRIALS, shares, where="post", color=colour, label=result["strategy"])
                panel.set(title=f"{len(tasks)} {kind} tasks, replayed", xlabel="trials")
    for panel in panels.values():
        panel.set_xscale("log")
        panel.set_xticks(ticks := [1, 2, 5, 10, 20, 50], list(map(str, ticks)))
        panel.grid(alpha=0.3)
        panel.legend(loc="upper left", fontsize="small", frameon=False)
    panels["measured"].set_ylabel(f"% of replays within {WITHIN:.0%} of the best")
    figure.savefig(flags.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
