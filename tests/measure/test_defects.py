"""What the quality gate takes for broken output or for drift, given a server's answers."""

import math
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from enginesweep.core.records.references import Position, Reference, Reply
from enginesweep.measure import defects, drift, probes
from enginesweep.measure.dialect import Dialect
from enginesweep.measure.drift import kl_divergence
from enginesweep.measure.probes import FACTS
from enginesweep.measure.stream import Sample
from enginesweep.store import objects


def reply(text, stopped=True):
    return Reply(probe=0, pieces=(text,), stopped=stopped)


@pytest.mark.parametrize(
    "text",
    [
        "4",
        "2 + 2 = 4",
        "No, no, it is not.",
        "巴黎是法国的首都。",
        "Title\n-----\nIt had had an effect on 1000000 people.",
    ],
)
def test_ordinary_answers_have_no_defect(text):
    assert defects.defect(reply(text)) is None


def test_a_base_model_may_run_on_as_its_reference_does():
    rambling = [reply("and so on, " * 8, stopped=False)]
    assert defects.judge(rambling, rambling, chat_model=False) is None
    assert "looping" in defects.judge(rambling, rambling, chat_model=True)
    assert "looping" in defects.judge(rambling, [reply("Paris")], chat_model=False)


def test_a_likely_token_that_the_other_does_not_even_list_counts():
    reference = {"a": -0.1, "b": -3}
    assert kl_divergence(reference, reference) == pytest.approx(0)
    assert kl_divergence(reference, {"x": -0.1, "y": -3}) > 2


def test_most_answers_decide_and_fluent_nonsense_is_caught():
    def answers(*texts, stopped=True):
        return [Reply(probe=n % 2, pieces=(text,), stopped=stopped) for n, text in enumerate(texts)]

    reference = answers("Paris.", "4")
    running_on = answers("a b c", "d e f", "g h i", stopped=False) + answers("Paris")
    assert "never-ending" in defects.judge(running_on, reference, chat_model=False)
    assert (
        defects.defect(reply("The capital of France is Paris, as everyone knows. " * 3))
        == "looping"
    )
    assert defects.defect(reply("It is Paris, of course. It is Paris, of course.")) == "doubled"
    assert "nonsense" in defects.wrong_answers(answers("blue of", "the ran"), reference, FACTS)
    assert defects.wrong_answers(answers("Lyon", "Four"), reference, FACTS) is None


@pytest.fixture
def observe(monkeypatch):
    """The positions of a server that always gives this token and these log-probabilities."""

    def observe(token, logprobs):
        sample = SimpleNamespace(http_status=200, error=None, pieces=[token], logprobs=logprobs)
        monkeypatch.setattr(drift, "_send", lambda *_: [sample])
        return drift.observe(None, Dialect("", "model", "text"), ["Once"])

    return observe


@pytest.mark.parametrize("value", [math.nan, math.inf, 800.0, "NaN"])
def test_what_is_no_log_probability_does_not_pass_for_no_drift(observe, value):
    expected = observe("a", {"a": -0.1, "b": -3})
    found = drift.compare(expected, observe("!", {"a": value, "b": value}))
    assert (found.kl, found.agreement) == (None, 0)


@pytest.mark.parametrize(("broken", "kl"), [(1, 0), (4, None)])
def test_an_engine_that_overflows_at_some_positions_is_judged_by_its_tokens(broken, kl):
    sound = [Position(prefix=str(n), token="a", logprobs={"a": -0.1}) for n in range(10)]
    lost = [Position(prefix=str(n), token="!", logprobs=None) for n in range(broken)]
    found = drift.compare(sound, [*lost, *sound[broken:]])
    assert (found.kl, found.agreement) == (kl, 1 - broken / 10)


@pytest.mark.parametrize("reason", ["stop", None])
def test_a_reply_that_fills_the_cap_has_not_stopped_whatever_the_server_says(monkeypatch, reason):
    samples = [
        Sample(None, 48, finish_reason=reason, pieces=pieces, output_tokens=tokens)
        for pieces, tokens in ((["Paris"], 2), (["Paris"], 48), (["and"] * 48, None))
    ]
    monkeypatch.setattr(probes, "generate", lambda *_: SimpleNamespace(samples=samples))
    replies = probes.ask(Mock(), Mock(), ["a", "b", "c"])
    assert [reply.stopped for reply in replies] == [True, False, False]


def test_a_reference_with_an_impossible_token_can_be_read_again(observe):
    reference = Reference(replies={}, positions=observe("a", {"a": 0.0, "b": -math.inf}))
    assert objects.parse(reference.model_dump_json().encode(), Reference, "it") == reference
