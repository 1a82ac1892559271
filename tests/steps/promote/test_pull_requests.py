"""Promotion by pull request, on a real Gitea."""

import pytest

from enginesweep import tracking
from enginesweep.core.errors import PromotionError
from enginesweep.host.forges import forge_of
from enginesweep.steps.promote.follow_up import follow_up, news
from enginesweep.steps.promote.rollback import roll_back
from enginesweep.steps.promote.status import status_of
from enginesweep.store.objects import Store
from enginesweep.store.pull_requests import PullRequestLog
from support import decided_runs
from support.decided_runs import PATH, VALUES
from support.gitea import Repo, gitea
from support.nightly_sweep import approve, ledger

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def server():
    with gitea() as found:
        yield found


@pytest.fixture
def repo(server, monkeypatch):
    monkeypatch.setenv("FORGE_LOGIN", server[1])
    monkeypatch.setattr(tracking, "catch_up", lambda *_: None)
    return Repo(server[0], {PATH: VALUES})


@pytest.fixture
def night(project, repo):
    git = {"url": repo.url, "forge": "gitea", "token_env": "FORGE_LOGIN"}
    return lambda **speeds: decided_runs.night(
        project, speeds, {"mode": "pull_request", "git": git}
    )


def tagged(tag, text=VALUES):
    return text.replace("tag: a", f"tag: {tag}")


def champion():
    assert follow_up(ledger()) == []
    return (entry := ledger().champion()) and entry.trial.label


def test_later_nights_update_the_request_or_close_it(night, repo):
    repo.call("POST", "branch_protections", rule_name="main").raise_for_status()
    outcome = night(a=20, b=10)
    first = repo.only_open()
    branch = first["head"]["ref"]
    assert (outcome.decision, outcome.pull_request) == ("proposed", first["html_url"])
    assert (repo.read(PATH), repo.read(PATH, branch), champion()) == (VALUES, tagged("b"), None)

    commit = repo.head(branch)
    night(a=20, b=8)
    assert repo.head(branch) == commit  # So its approvals stand.
    assert "| 20.0 | 8.00 | -60.0% |" in repo.only_open()["body"]

    night(a=20, b=10, c=5)
    assert (repo.only_open()["number"], repo.read(PATH, branch)) == (1, tagged("c"))
    assert repo.only_open()["title"] == "Promote tag=c for chat"

    assert night(a=5, b=10, c=10).decision == "kept"
    (closed,) = repo.requests("closed")
    assert closed["body"].startswith("**Closed by enginesweep.** Run 20260101-000003-abcdef found")
    assert (repo.requests("open"), champion(), news(ledger())) == ([], None, [])
    assert night(a=20, c=5).pull_request == repo.only_open()["html_url"]  # It was no rejection.


def test_a_persons_commit_is_never_overwritten(night, repo):
    night(a=20, b=10)
    branch = repo.only_open()["head"]["ref"]
    theirs = repo.write("NOTES.md", "Mine", branch)
    repo.write(PATH, VALUES.replace("# production", "# prod"))
    night(a=20, b=9)
    assert (repo.only_open()["number"], repo.head(branch)) == (1, theirs)

    night(a=20, b=10, c=5)
    old, new = repo.requests()
    assert (old["state"], new["state"], repo.head(branch)) == ("closed", "open", theirs)
    assert "has a person's commit" in old["body"]

    branch = new["head"]["ref"]
    repo.write(PATH, repo.read(PATH, branch).replace("tag: c", "tag: d"), branch)
    repo.merge(new, "merge")
    assert champion() is None
    (told,) = news(ledger())
    assert "does not have the settings that were measured" in told.notice.text


def test_a_moved_base_a_squash_and_the_revert(night, repo):
    night(a=20, b=10)
    repo.write(PATH, moved := VALUES.replace("replicas: 2", "replicas: 3"))
    night(a=20, b=10)
    repo.merge(repo.only_open())
    assert repo.read(PATH) == tagged("b", moved)
    assert night(a=20, b=10).decision == "kept"  # The run itself notices the merge.
    assert (champion(), len(ledger().entries())) == ("tag=b", 1)

    repo.write(PATH, later := tagged("b", VALUES.replace("replicas: 2", "replicas: 9")))
    entry, _ = roll_back(ledger())
    roll_back(ledger())
    assert entry.pull_request == repo.only_open()["html_url"]
    assert "reverts the champion" in night(a=20, b=10, c=2).reason
    assert (champion(), repo.read(PATH), len(status_of(ledger()).held)) == ("tag=b", later, 1)

    repo.merge(repo.only_open(), "rebase")
    assert (champion(), repo.read(PATH)) == (None, later.replace("tag: b", "tag: a"))
    assert [hold.trial.label for hold in ledger().holds()] == ["tag=b"]
    assert [one.notice.decision for one in news(ledger())] == ["promoted", "rolled_back"]


def test_a_revert_over_an_edit_of_the_same_value_needs_force(night, repo):
    night(a=20, b=10)
    repo.merge(repo.only_open())
    repo.write(PATH, tagged("z", VALUES + "extra: 1\n"))
    with pytest.raises(PromotionError, match="Add --force"):
        roll_back(ledger())
    roll_back(ledger(), force=True)
    assert repo.read(PATH, repo.only_open()["head"]["ref"]) == VALUES + "extra: 1\n"


def test_a_closed_request_is_a_rejection_until_a_person_says_otherwise(night, repo):
    night(a=20, b=10)
    repo.set_state(first := repo.only_open(), "closed")
    assert "It was rejected" in night(a=20, b=10).reason
    assert (repo.requests("open"), champion()) == ([], None)
    assert approve().pull_request == (second := repo.only_open())["html_url"]

    repo.set_state(first, "open")
    repo.merge(first)
    assert (champion(), repo.requests("open")) == ("tag=b", [])
    assert "The champion has changed" in repo.requests()[second["number"] - 1]["body"]


def test_a_branch_that_takes_no_forced_push_gets_a_successor(night, repo):
    rule = {"rule_name": "enginesweep/*", "enable_push": True}
    repo.call("POST", "branch_protections", **rule).raise_for_status()
    night(a=20, b=10)
    assert night(a=20, b=10, c=5).error is None
    assert [request["state"] for request in repo.requests()] == ["closed", "open"]


def test_a_request_is_found_on_a_later_page_and_without_its_branch(night, repo):
    night(a=20, b=10)
    repo.merge(repo.only_open())
    for name in "xy":
        repo.call("POST", "contents/" + name, content="eA==", new_branch=name).raise_for_status()
        repo.call("POST", "pulls", head=name, base="main", title=name).raise_for_status()
    ours = PullRequestLog(Store(), "chat").active()
    seen = forge_of(ours.git).find(ours.branch, ours.begun_at)
    assert (seen.number, seen.state, seen.ended_by) == (1, "merged", "team")
