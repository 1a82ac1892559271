import runpy

from support.project import ROOT


def test_the_simulation_tells_a_slower_engine_from_more_traffic(shared):
    watch = runpy.run_path(str(ROOT / "benchmarks/watch.py"))
    trace = watch["read_trace"](shared / "traces/mooncake-conversation-3000.jsonl")
    cases = {"sound": (1, 1), "busier": (1, 2), "slower": (1.5, 1)}
    found = watch["simulate"](trace, deployments=2, repeats=1, seed=0, cases=cases)
    assert [count["worse"] for count in found.values()] == [0, 0, 2]
