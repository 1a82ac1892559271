"""What keeps a winner from going live, and what must not."""

import random

import pytest

from enginesweep.core.config.space import Candidate
from enginesweep.core.config.sweep import Sweep
from enginesweep.core.records.base import now
from enginesweep.core.records.measurements import Measurement, RealText, Slowdown
from enginesweep.core.records.run import Trial
from enginesweep.measure import reply_text
from enginesweep.measure.stream import Sample
from enginesweep.selection.drawbacks import concern, flaw

WORDS = [f" {a}{b}{c}" for a in "bdgklm" for b in "aeiou" for c in "lmnrs"]
METRICS = {
    "output_tokens_per_s": 100,
    **dict.fromkeys(("itl_p50_ms", "tpot_p50_ms", "tpot_p95_ms", "itl_max_ms"), 10),
    **dict.fromkeys(("ttft_p50_ms", "ttft_p99_ms"), 20),
}


def sweep(**limits):
    workload = {"input_tokens": 32, "output_tokens": 64, "concurrency": 4}
    space = {"backend": "command", "serve": ["serve", "{port}"]}
    keys = {"spaces": [space], "workloads": [workload], "goal": {"limits": limits}}
    return Sweep.model_validate({"name": "chat", "model": "org/model", **keys})


def level(metrics=None, **facts):
    unknown = ("request_rate", "token_source", "input_tokens_mean", "output_tokens_mean")
    known = {"workload": "w1", "concurrency": 4, "requests": 20, "duration_s": 1, "api": "ids"}
    known |= dict.fromkeys((*unknown, "target_input_tokens_mean"))
    return Measurement(**known | facts, measured_by="it", metrics=METRICS | (metrics or {}))


def trial(*levels, **facts):
    candidate = Candidate.of(0, sweep().spaces[0], {})
    known = {
        "number": 1,
        "candidate": candidate,
        "label": "it",
        "started_at": now(),
        "status": "ok",
    }
    return Trial(**known, measurements=levels or (level(),), **facts)


def talking(seed, count, loop_share=0, spoil=lambda pieces: pieces, words=WORDS):
    generator, samples = random.Random(seed), []
    for _ in range(count):
        pieces = generator.choices(words, k=100)
        if generator.random() < loop_share:
            start = generator.randrange(80)
            pieces[start:] = [pieces[start]] * (100 - start)
        samples.append(Sample(None, 100, pieces=spoil(pieces)))
    return trial(level(replies=reply_text.describe(samples)))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda p: p[:88] + [" the"] * 12,
        lambda p: p[:50] + p[50:57] * 7,
        lambda p: p[:50] + ["!"] * 20 + p[70:],
        lambda p: p[:60] + [""] * 40,
        lambda p: p[:60] + [piece for piece in p[60:80] for _ in range(2)],
        lambda p: p[:60] + [piece[::-1] for piece in p[60:]],
        lambda p: p[:60] + ["\N{REPLACEMENT CHARACTER}"] * 40,
    ],
)
def test_text_that_breaks_late_is_a_flaw(spoil):
    assert "its output breaks" in flaw([talking(1, 12, spoil=spoil)], [talking(2, 12)])


def test_text_without_spaces_is_judged_too():
    signs = [chr(0x4E00 + n) for n in range(200)]
    sound, other = talking(1, 12, words=signs), talking(2, 12, words=signs)
    looping = talking(3, 12, spoil=lambda p: p[:60] + p[60:62] * 20, words=signs)
    assert flaw([other], [sound]) is None
    assert "loop" in flaw([looping], [sound])


def test_few_requests_tell_only_with_the_rounds():
    bad, sound = [talking(n, 3, loop_share=1) for n in range(3)], [talking(9, 3)] * 3
    assert flaw(bad[:1], sound[:1]) is None
    assert "9 of 9 measured replies" in flaw(bad, sound)


@pytest.mark.parametrize(("ours", "theirs"), [(0.1, 0.1), (0.5, 0.4), (0.9, 0.9), (0, 1)])
def test_engines_that_loop_about_as_often_or_less_have_no_flaw(ours, theirs):
    pairs = ((talking(seed, 20, ours), talking(-seed, 20, theirs)) for seed in range(1, 30))
    assert [flaw([own], [other]) for own, other in pairs] == [None] * 29


def test_one_loop_is_no_worse_than_another():
    ours, theirs = (talking(n, 20, spoil=lambda p, n=n: (p[:n] * 100)[:100]) for n in (1, 3))
    assert flaw([ours], [theirs]) is None


def test_a_shorter_chat_template_is_no_cut():
    def counting(mean, longest, template=0):
        counts = {"input_tokens_mean": mean, "input_tokens_max": longest}
        return [trial(level(**counts, template_tokens=template))]

    assert flaw(counting(500, 900, 5), counting(530, 930, 35)) is None
    assert "900 tokens in the longest prompt" in flaw(counting(500, 900), counting(503, 960))


def test_records_without_the_facts_count_against_nobody():
    assert flaw([trial()], [talking(1, 12)]) is None
    assert concern([trial()], [trial()], sweep()) is None


@pytest.mark.parametrize(
    ("pauses_ms", "rivals_ms", "ttft_ms", "limits", "is_held"),
    [
        ([900], [], 20, {}, True),
        ([900], [15], 20, {"tpot_p95_ms": 1000}, True),
        ([900], [15], 20, {"itl_max_ms": 1000}, False),
        ([900], [700], 20, {}, False),
        ([900, 15, 15, 15], [15], 20, {}, False),
        ([300], [15], 300, {}, False),  # It waits for the others' prompts.
        ([2000], [15], 2000, {}, True),  # But not for that long, if the rival need not.
    ],
)
def test_a_freeze(pauses_ms, rivals_ms, ttft_ms, limits, is_held):
    ttft = {"ttft_p50_ms": ttft_ms, "ttft_p99_ms": ttft_ms}
    ours, theirs = ([trial(level(ttft, pause_ms=ms)) for ms in s] for s in (pauses_ms, rivals_ms))
    assert ("freeze" in (concern(ours, theirs, sweep(**limits)) or "")) == is_held


@pytest.mark.parametrize(
    ("slower", "rival_slower", "speed", "limits", "is_held"),
    [
        (1.4, 1, 120, {}, True),
        (1.4, 1, 200, {}, False),
        (1.4, 1, 200, {"tpot_p95_ms": 12}, True),
        (3, 1, 900, {}, True),
        (3, 3, 120, {}, False),
    ],
)
def test_real_text_counts_if_it_changes_the_decision(slower, rival_slower, speed, limits, is_held):
    def on_text(factor, speed):
        reading = RealText(slowdown=Slowdown(tpot=factor, e2e=factor))
        return [trial(level({"output_tokens_per_s": speed}, real_text=reading))]

    found = concern(on_text(slower, speed), on_text(rival_slower, 100), sweep(**limits))
    assert ("real text" in (found or "")) == is_held


def test_a_mild_slowdown_counts_if_the_rounds_repeat_it():
    wearing = trial(level(slowdown=Slowdown(e2e=1.3)))
    assert "gets slower as it runs" in concern([wearing] * 3, [trial()], sweep())
    assert concern([wearing, trial(), trial()], [trial()], sweep()) is None


def test_a_winner_must_hold_every_load_that_the_champion_holds():
    heavy = {"concurrency": None, "request_rate": 9}
    behind = trial(level(), level(**heavy, doubts=("behind",), doubt_kinds=("overloaded",)))
    assert "w1 at r9" in concern([behind], [trial(level(), level(**heavy))], sweep())
    assert concern([behind], [behind], sweep()) is None
    late, prompt = (trial(level(**heavy, duration_s=seconds)) for seconds in (3.2, 2.7))
    assert "does not keep up" in concern([late], [prompt], sweep())
    assert concern([prompt], [late], sweep()) is None
