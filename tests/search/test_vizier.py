"""`vizier`: the real one where it is slow, and never anything else in its place."""

import pytest

from enginesweep.core.errors import Unavailable
from enginesweep.search.vizier import environment, strategy
from enginesweep.steps.candidates import order
from enginesweep.steps.pick import task as pick_task

SEARCH = {"strategy": "vizier", "max_trials": 2}


def test_without_vizier_no_trial_runs_and_the_run_says_why(project, monkeypatch, tmp_path):
    monkeypatch.setenv(environment.OWN_PYTHON, str(tmp_path / "no-python"))
    project.write(project.by_speed([1, 2, 3]), search=SEARCH)
    assert len(project.preview().candidates) == 3  # A plan does not need it.
    run = project.start()
    with pytest.raises(Unavailable, match="Vizier gave no suggestion"):
        pick_task.pick(run, "cpu", 0, last_try=False)
    assert run.stops() == []
    assert pick_task.pick(run, "cpu", 0) is None
    assert (run.stop("cpu").kind, run.picks()) == ("error", [])
    assert "no-python" in run.stop("cpu").reason


def test_a_suggestion_comes_first_and_then_its_neighbours(project, monkeypatch):
    asked, suggestion = [], {"a": 0.5, "b": "y", "space of the sweep": "0"}

    def answer(study):
        asked.append(study)
        return suggestion

    monkeypatch.setattr(strategy, "_ask", answer)
    spaces = [
        project.space(options={"a": [64, 1, 8, 512], "b": ["x", "y"]}),
        project.space("--tag=other", options={"a": [1, 8]}),
    ]
    run = project.write(*spaces, search=SEARCH).start()
    found = list(strategy.vizier(order.initial_state(run.plan, "cpu")))
    assert len({candidate.key for candidate in found}) == len(found) == 10
    assert [tuple(c.options.values()) for c in found[:3]] == [(64, "y"), (8, "y"), (512, "y")]
    picks = [pick_task.pick(run, "cpu", slot).candidate for slot in (0, 1)]
    assert picks == found[:2]
    assert asked[-1]["trials"] == [{"parameters": suggestion}]  # It is told what is in flight.


@pytest.mark.slow
def test_the_real_vizier_picks_the_trials_of_a_sweep(project):
    space = project.by_speed([2, 4, 6, 8, 10], options={"tpot": [2, 4, 6, 8, 10], "x": ["a", "b"]})
    run = project.run_trials(project.write(space, search=SEARCH).start())
    first, second = run.trials()
    assert first.candidate.options["tpot"] == 6  # Vizier begins at the centre.
    assert (first.status, second.status, run.stops()) == ("ok", "ok", [])
    assert list(environment.folder().glob("lib/*/site-packages/vizier"))
