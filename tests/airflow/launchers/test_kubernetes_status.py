"""The states of a Job that take minutes, or more than a control plane, to bring about."""

from datetime import UTC, datetime, timedelta

import pytest

from enginesweep.airflow.launchers.kubernetes import status


def ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def job(failed_for=None, metadata=None, **spec):
    conditions = [{"type": "Failed", "status": "True", "reason": failed_for}] * bool(failed_for)
    return {
        "metadata": {"creationTimestamp": ago(100)} | (metadata or {}),
        "spec": {"template": {"spec": {"containers": [{"name": "main"}]}}, **spec},
        "status": {"conditions": conditions},
    }


def pod(state, age_s=0, metadata=None, **own):
    containers = [{"name": "injected", "state": {"running": {}}}, {"name": "main", "state": state}]
    found = {"phase": "Running", "startTime": ago(age_s), "containerStatuses": containers}
    return {"metadata": metadata or {}, "spec": {"nodeName": "n"}, "status": found | own}


def waiting(reason):
    return {"waiting": {"reason": reason}}


def ended(code, age_s=0, **keys):
    return {"terminated": {"exitCode": code, "finishedAt": ago(age_s), **keys}}


def event(message, count=1, age_s=0, **keys):
    return {"message": message, "count": count, "lastTimestamp": ago(age_s), **keys}


def look(job, pod, *warnings):
    return status.of(job, pod, lambda _: list(warnings), start_s=1800)


@pytest.mark.parametrize(
    ("pod_after", "limit_s", "words"),
    [
        (lambda s: pod(waiting("ImagePullBackOff"), s), 60, "image cannot be pulled"),
        (lambda s: pod(waiting("ContainerCreating"), s), 1800, "start_s): volume not found"),
        (lambda s: pod(ended(0, s), 9000), 60, "exited with status 0"),
        (lambda s: pod({"running": {}}, 9000, {"deletionTimestamp": ago(s)}), 300, "was deleted"),
    ],
    ids=["image", "volume", "sidecar", "lost node"],
)
def test_a_pod_that_holds_its_devices_for_nothing_is_stuck_after_a_while(pod_after, limit_s, words):
    warnings = event("Error: ErrImagePull", 3), event("volume not found")
    early, late = (look(job(), pod_after(limit_s + s), *warnings) for s in (-30, 5))
    assert (early.is_stuck, late.is_stuck, late.has_ended, late.queued_s) == (False, True, False, 0)
    assert words in late.details


@pytest.mark.parametrize("reason", ["ErrImagePull", "ImagePullBackOff", "CreateContainerError"])
def test_a_slow_second_try_to_start_is_waited_for_until_start_s(reason):
    once = event("Error: ErrImagePull"), event("Error: ImagePullBackOff", 4)
    verdicts = [look(job(), pod(waiting(reason), s), *once).is_stuck for s in (600, 1805)]
    assert verdicts == [False, True]


def test_a_slow_start_is_not_blamed_on_the_wait_for_its_node():
    earlier = event("0/3 nodes are available", reason="FailedScheduling")
    assert "nodes" not in look(job(), pod(waiting("ContainerCreating"), 1805), earlier).details


def test_a_pod_may_be_refused_for_a_minute_after_its_wait_for_quota_or_a_queue():
    refusal, admitted = event("failed calling webhook"), job()
    admitted["status"]["startTime"] = ago(5)
    assert look(job(), None, refusal).is_stuck
    assert not look(admitted, None, refusal).is_stuck
    assert not look(job(), None, event("exceeded quota", age_s=5), refusal).is_stuck


def test_only_the_trials_own_container_makes_a_candidate_too_large():
    killed = ended(137, reason="OOMKilled")
    early = pod(waiting("PodInitializing"), initContainerStatuses=[{"name": "i", "state": killed}])
    own, other = (look(job("BackoffLimitExceeded"), one) for one in (pod(killed), early))
    assert (own.failure, other.failure, other.would_recur) == ("out_of_memory", "unavailable", True)
    assert "an init container was killed for memory" in other.details


def test_quota_and_a_queue_are_waited_for_like_a_node():
    over_quota = look(job(), None, event('pods "a" is forbidden: exceeded quota: gpus'))
    preempted = look(job(suspend=True), pod(ended(143), phase="Failed"))
    for found in (over_quota, preempted):
        assert (found.has_ended, found.is_stuck, found.queued_s >= 100) == (False, False, True)


def test_a_deleted_job_has_not_ended_while_its_pod_may_run():
    going, lost = (look(job(metadata={"deletionTimestamp": ago(s)}), None) for s in (5, 400))
    assert (going.has_ended, lost.has_ended, look(None, None).has_ended) == (False, True, True)


def test_an_eviction_is_told_even_if_the_pod_is_gone_or_was_killed_in_it():
    killed = pod(ended(137, reason="OOMKilled"), reason="Evicted", message="Low on memory.")
    for found in (look(job("PodFailurePolicy"), None), look(job("BackoffLimitExceeded"), killed)):
        assert (found.details[:14], found.has_ended, found.would_recur) == (
            "it was evicted",
            True,
            False,
        )


def test_the_end_of_the_log_is_quoted_without_secrets(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_notarealtoken")
    found = look(job("BackoffLimitExceeded"), pod(ended(2, message="Bad hf_notarealtoken\n")))
    assert found.details == "it exited with status 2. Bad ***"
