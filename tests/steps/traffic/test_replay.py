"""What a server gets of a trace or of a user's prompts, and what is kept of it."""

import itertools
import json
import re
import shutil

import pytest
import yaml

from enginesweep.core.errors import BadInput
from enginesweep.report import results
from enginesweep.steps.publish import task as publish_task
from enginesweep.store.objects import Store
from support import pages, traces
from support.traces import chat

SECRET = "my diagnosis is ZXQV-7731, keep it to yourself"
WORDS = list(map("".join, itertools.product("abcdefgh", repeat=3)))


def lengths(count=24, gap_ms=10, **fields):
    usual = {"input_length": 40, "output_length": 3}
    return [{"timestamp": 1.7e12 + gap_ms * n} | usual | fields for n in range(count)]


def said(text, count=24, **fields):
    return [{"timestamp": 1.7e12 + 10 * n} | chat(f"{text} {n}", **fields) for n in range(count)]


def stored_text(but=()):
    files = (path for path in Store().root.rglob("*") if path.is_file())
    return "".join(f.read_text(errors="replace") for f in files if f.parent.name not in but)


@pytest.mark.timing
def test_each_request_leaves_at_its_time_with_its_lengths(project):
    times_ms = [0, 0, 30, 200, 210, 500, 900, 1400]
    rows = [
        {"timestamp": t, "input_length": 50 + n, "output_length": 11 + n}
        for n, t in enumerate(times_ms)
    ]
    (trial,) = traces.write(project, rows, workload={"speed": 2}).sweep().trials()
    own = {}
    for request in project.requests():
        if (
            request["body"]["max_tokens"] == len(request["prompt"]) - 39
            and "prompt" in request["body"]
        ):
            own.setdefault(len(request["prompt"]), []).append(request["arrived_s"])
    samples = (project.folder.parent / "home").rglob("samples-w1-x2.jsonl")
    measured = [json.loads(line) for line in next(samples).read_text().splitlines()]
    assert [(s["input_tokens"], s["output_tokens"]) for s in measured] == [
        (50 + n, 11 + n) for n in range(8)
    ]
    assert [s["sent_s"] for s in measured] == pytest.approx([t / 2000 for t in times_ms], abs=0.03)
    assert sorted(own) == list(range(50, 58))
    assert (trial.measurements[0].speed, trial.measurements[0].level) == (2, "x2")
    assert trial.measurements[0].send_delay_p99_ms < 30


def test_every_replay_shares_what_the_trace_does_and_nothing_of_an_earlier_one(project):
    """Each conversation's second turn comes long after its first, so a window needs primers."""
    turns = [(n, [n % 3, 1000 + n]) for n in range(400)]
    turns += [(n + 100.5, [n % 3, 1000 + n, 5000 + n]) for n in range(300)]
    rows = [
        {"timestamp": 20 * t, "input_length": 64 * len(ids), "output_length": 2, "hash_ids": ids}
        for t, ids in turns
    ]
    workload = {"window_s": 0.5, "speed": [1, 1.5], "time_unit": "ms"}
    run = traces.write(project, rows, workload=workload).sweep()
    traffic, (trial,) = run.plan.traffic["w1"], run.trials()
    assert traffic.whole.shared_prefix_share == pytest.approx((397 + 600) / 1700)
    assert traffic.window.requests < 60
    assert traffic.window.shared_prefix_share == pytest.approx(
        traffic.whole.shared_prefix_share, abs=0.03
    )
    hits = [level.metrics["server_cache_hit_rate"] for level in trial.measurements]
    assert hits == pytest.approx([traffic.window.shared_prefix_share] * 2, abs=0.005)


def test_text_goes_as_it_was_once_and_marked_after_that(project):
    tools = [{"type": "function", "function": {"name": "f", "description": "It does " * 20}}]
    content = [{"type": "text", "text": "be brief " * 20}]
    fields = {"tools": tools, "top_p": 0.9, "response_format": {"type": "json_object"}}
    rows = [
        {"created": 1.7e9 + n / 100, "max_completion_tokens": 30, **fields}
        | {
            "messages": [
                {"role": "system", "content": content},
                {"role": "user", "content": f"q{n}"},
            ]
        }
        for n in range(24)
    ]
    (trial,) = traces.write(project, rows, workload={"speed": [1, 2]}).sweep().trials()
    bodies = [request["body"] for request in project.requests()]
    as_logged = [body for body in bodies if body.get("tools") == tools]
    assert sorted(str(b["messages"]) for b in as_logged) == sorted(str(r["messages"]) for r in rows)
    for body in as_logged:
        assert body.items() >= (fields | {"max_tokens": 30}).items()
        assert not body.keys() & {"temperature", "ignore_eos", "min_tokens"}
    first, second = (level.metrics["server_cache_hit_rate"] for level in trial.measurements)
    assert (trial.status, trial.measurements[0].stopping) == ("ok", "normal")
    assert second == pytest.approx(first, abs=0.035)
    assert 0.9 < second < 23 / 24


@pytest.mark.parametrize("form", ["session", "messages", "sharegpt at a rate", "sharegpt"])
def test_a_turn_waits_for_the_reply_before_it(project, form):
    talk, key, workload = ["one", "the " * 6, "two", "the " * 6, "three", "the " * 6], "trace", {}
    rows = [
        {"timestamp": n, "output_length": 6} | chat(f"c{c} one", *talk[1 : 2 * n + 1])
        | ({"session_id": c} if form == "session" else {})
        for c in range(2) for n in range(3)
    ]  # fmt: skip
    if form.startswith("sharegpt"):
        turns = [
            list(zip(["human", "gpt"] * 3, [f"c{c} one", *talk[1:]], strict=True)) for c in range(2)
        ]
        rows = [{"conversations": [{"from": who, "value": v} for who, v in one]} for one in turns]
        load = {"request_rate": 500} if "rate" in form else {"concurrency": 4}
        key, workload = "prompts", load | {"requests": 6}
    space = traces.space(project, "--tpot-ms", 10)
    traces.write(
        project,
        rows,
        space,
        key=key,
        workload=workload | {"time_unit": "ms" * (key == "trace") or None},
    ).sweep()
    own = [r for r in project.requests() if r["prompt"][0] == "c1"]
    assert [(len(r["body"]["messages"]), r["body"]["max_tokens"]) for r in own] == [
        (1, 6),
        (3, 6),
        (5, 6),
    ]
    assert all(b["arrived_s"] > a["ended_s"] for a, b in itertools.pairwise(own))


def test_turns_that_wait_are_no_backlog_and_rows_without_text_join_the_chats(project):
    rows = [{"timestamp": 0, "input_length": 40, "output_length": 1}]
    for turn in range(4):
        when = {"delay": 1} if turn else {"timestamp": 0}
        rows += [when | {"session_id": n, "output_length": 1} | chat(f"q{turn}") for n in range(4)]
    space = traces.space(project, "--ttft-ms", 700)
    (trial,) = traces.write(project, rows, space, workload={"time_unit": "ms"}).sweep().trials()
    (level,) = trial.measurements
    assert (trial.status, level.api, level.doubts, level.duration_s > 2.8) == (
        "ok",
        "chat",
        (),
        True,
    )


def test_long_conversations_keep_every_user_busy(project):
    turns = [{"from": who, "value": "the the"} for who in ["human", "gpt"] * 12]
    keys = {"key": "prompts", "workload": {"concurrency": 8}}
    (workload,) = (
        traces.write(project, [{"conversations": turns}], **keys).preview().plan.sweep.workloads
    )
    assert workload.levels({})[0].requests == 8 * 3 * 12


@pytest.mark.parametrize("case", ["content-parts-prompts", "length-trace", "sharegpt-prompts"])
def test_common_prompts_files_plan(project, shared, case):
    shutil.copytree(shared / "cases/prompts" / case, project.folder / "case")
    project.file = project.folder / "case/sweep.yaml"
    plan = project.preview().plan
    assert (
        plan.prompt_tokens["w1"] == 900 if case == "length-trace" else plan.prompt_tokens["w1"] < 50
    )
    assert ("write 'trace'" in " ".join(plan.warnings)) == (case == "length-trace")


@pytest.mark.parametrize("fault", [None, "--refuses", "--dies-at"])
def test_only_the_workers_copy_has_the_text_and_prune_removes_it(project, fault):
    flags = ("--prints-requests", *([fault, "yourself 7"] if fault else ()))
    run = traces.write(project, said(SECRET, max_tokens=4), traces.space(project, *flags)).sweep()
    (trial,) = run.trials()
    assert trial.status == {None: "ok", "--refuses": "rejected", "--dies-at": "failed"}[fault]
    assert not fault or "[request text]" in trial.reason
    shown = publish_task.page(run) + json.dumps(
        results.as_json(results.Results(run, run.outcome(), None))
    )
    assert "The scripted server starts" in stored_text()
    assert not re.search("ZXQV|diagnosis", stored_text(but=["prompts"]) + shown)
    assert "ZXQV" in stored_text()
    if not fault:
        project.cli("prune", "--prompts")
        assert "ZXQV" not in stored_text()


def test_a_workload_that_is_not_private_keeps_the_servers_log(project):
    space = traces.space(project, "--prints-requests")
    traces.write(project, said(SECRET, max_tokens=4), space, workload={"private": False}).sweep()
    assert "ZXQV" in stored_text(but=["prompts"])


def test_the_documented_sweep(project):
    (project.folder / "monday.jsonl").write_text(traces.json_lines(lengths()))
    keys = yaml.safe_load(pages.example("replay-your-traffic.md", "speed: auto"))
    plan = project.write(**keys).preview().plan
    assert (plan.sweep.workloads[0].request_rate, plan.warnings) == ("auto", ())


def test_the_store_gets_only_the_window(project):
    rows = [row | chat(f"question {n} here") for n, row in enumerate(lengths(2000, 1000))]
    traces.write(project, rows, workload={"window_s": 30}).start()
    assert 20 <= stored_text().count("question") <= 40


@pytest.mark.parametrize("source", ["input_tokens", "trace"])
def test_documents_fill_prompts_that_have_only_lengths(project, source):
    (project.folder / "docs.txt").write_text(documents := " ".join(WORDS))
    space = traces.space(project, "--tpot-ms={tpot}", options={"tpot": [1, 2]})
    traces.write(project, lengths(), space, workload={"text": "docs.txt"})
    if source == "input_tokens":
        project.write(space, workload={"input_tokens": 40, "output_tokens": 3, "text": "docs.txt"})
    run = project.sweep()
    prompts = [r["prompt"] for r in project.requests() if len(r["prompt"]) > 8]
    assert {len(prompt) for prompt in prompts} == {40}
    assert all(" ".join(prompt[3:]) in f"{documents} {documents}" for prompt in prompts)
    assert len({tuple(prompt[:3]) for prompt in prompts}) == len(prompts)
    assert len({tuple(prompt[3:]) for prompt in prompts}) <= len(prompts) / 2  # Both get the same.
    assert [t.status for t in run.trials()] == ["ok", "ok"]
    assert run.plan.synthetic_workloads == []
    (project.folder / "docs.txt").write_text("abc bcd")
    with pytest.raises(BadInput, match="has 2 tokens, and the longest prompt needs 40"):
        project.preview()


@pytest.mark.parametrize("text", [None, "docs.txt"])
def test_speculation_goes_live_unasked_only_on_real_text(project, text):
    (project.folder / "docs.txt").write_text(" ".join(WORDS))
    options = {"spec": ['{"method": "ngram"}']}
    space = traces.space(project, "--speculative-config", "{spec}", options=options)
    run = project.write(space, workload={"text": text}, promote={"mode": "apply"}).sweep()
    assert run.outcome().decision == ("promoted" if text else "proposed")
    assert ("it speculates" in run.outcome().reason) == (text is None)
    assert any("measured on random tokens in w1" in w for w in run.plan.warnings) == (text is None)


def test_results_are_reused_until_the_window_changes(project):
    def night(rows, **workload):
        search = {"strategy": "grid", "reuse": True}
        return traces.write(project, rows, workload=workload, search=search).sweep()

    assert len(night(lengths()).trials()) == 1
    assert len(night(lengths()[::-1], headroom=0.5).reused()) == 1
    assert len(night(lengths(input_length=41)).trials()) == 1


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ({"concurrency": 2}, "concurrency: does not go with 'trace'. Set its pace with 'speed'"),
        ({"input_tokens": 9}, "Give exactly one of them"),
        ({"speed": [1, 1]}, "speed: .* names a level twice"),
        ({"speed": "fast"}, "speed.*needs a number"),
        ({"speed": 5000}, "speed: gives 500,000 requests a second"),
        ({"trace": "gone.csv"}, "trace: .*gone.csv does not exist"),
    ],
    ids=range(6),
)
def test_keys_that_do_not_go_together_are_refused_at_their_line(project, workload, message):
    with pytest.raises(BadInput, match=rf"chat.yaml:\d+: workloads\[0\].*{message}"):
        traces.write(project, lengths(), workload=workload).preview()
