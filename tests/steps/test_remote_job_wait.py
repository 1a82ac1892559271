"""A task that has waited long enough lets go of its job, and neither ends nor repeats it."""

from types import SimpleNamespace

import pytest

from enginesweep.core.errors import Unavailable
from enginesweep.core.launchers import JobStatus
from enginesweep.core.records.reuse import Stop
from enginesweep.steps import remote_job
from enginesweep.steps.remote_job import job, task


class NeverEnding:
    def __init__(self):
        self.submitted, self.terminated = [], []

    def find_or_submit(self, name, arguments):
        self.submitted.append(name)
        return "job-1"

    def status(self, job_id):
        return JobStatus(has_ended=False, details="RUNNING")

    def terminate(self, job_id, reason):
        self.terminated.append(reason)


@pytest.mark.parametrize("last_try", [False, True])
@pytest.mark.parametrize("step", ["trial", "confirm"])
def test_the_job_outlives_each_stretch_of_waiting(project, monkeypatch, step, last_try):
    run = project.write(project.space(batch={"job_queue": "g5", "job_definition": "t"})).start()
    undecided = SimpleNamespace(verdict="confirm")
    monkeypatch.setattr(task.confirm_task, "current", lambda _: undecided)
    launcher, slot = NeverEnding(), (run.plan.sweep.queues[0], 0) if step == "trial" else ()
    for _ in range(2):
        with pytest.raises(remote_job.JobStillRunning, match="job-1"):
            getattr(remote_job, step)(run, launcher, *slot, last_try=last_try, wait_s=0)
    assert (len(launcher.submitted), launcher.terminated) == (1, [])
    assert (run.trials(), run.stops()) == ([], [])


class Scripted:
    """Its jobs have the statuses that a test gives them, and take a while to go."""

    def __init__(self):
        self.jobs, self.terminated, self.outage = {}, [], False

    def find_or_submit(self, name, arguments):
        self.jobs.setdefault(name, JobStatus(False, "running"))
        self._answer()
        return name

    def status(self, job_id):
        self._answer()
        return self.jobs[job_id]

    def terminate(self, job_id, reason):
        self.terminated.append(job_id)
        self.jobs[job_id] = JobStatus(False, "going")

    def _answer(self):
        if self.outage:
            raise Unavailable("no answer")

    def all_become(self, status):
        self.jobs = dict.fromkeys(self.jobs, status)


@pytest.fixture
def run(project):
    batch = {"job_queue": "g5", "job_definition": "t"}
    space = project.by_speed([1, 2, 3, 4, 5], batch=batch, hardware="g5.xlarge")
    return project.write(space, search={"strategy": "grid", "parallel": 2}).start()


def look(run, launcher, slot=0, last_try=False):
    """One start of a slot's task. Returns whether it is to start again."""
    try:
        remote_job.trial(run, launcher, run.plan.sweep.queues[0], slot, last_try=last_try, wait_s=0)
    except remote_job.JobStillRunning:
        return True
    return False


def end(run, launcher):
    job.Job(run, launcher, job.subject_of(run.plan.sweep.queues[0], 0)).end("stopped")


def test_a_job_that_fails_between_two_looks_uses_up_a_try(run):
    look(run, launcher := Scripted())
    launcher.all_become(JobStatus(True, "lost"))
    with pytest.raises(Unavailable, match="left no result: lost"):
        look(run, launcher)
    assert len(launcher.jobs) == 1
    assert (look(run, launcher, last_try=True), len(launcher.jobs)) == (True, 2)
    launcher.all_become(JobStatus(True, "lost again"))
    assert (look(run, launcher, last_try=True), len(launcher.jobs)) == (False, 2)
    assert "lost again" in run.trial(1).reason


def test_no_job_starts_until_the_terminated_one_has_gone(run):
    look(run, launcher := Scripted())
    end(run, launcher)
    assert (look(run, launcher), look(run, launcher), len(launcher.jobs)) == (True, True, 1)
    launcher.all_become(JobStatus(True, "terminated"))
    assert (look(run, launcher), len(launcher.jobs)) == (True, 2)


def test_a_job_whose_submission_was_never_answered_is_still_ended(run):
    (launcher := Scripted()).outage = True
    assert not look(run, launcher, last_try=True)
    launcher.outage = False
    end(run, launcher)
    assert launcher.terminated == list(launcher.jobs) != []
    assert job.open_slots(run, run.plan.sweep.queues[0]) == set()


def test_an_outage_is_timed_across_looks_and_doubles_nothing(run, monkeypatch):
    look(run, launcher := Scripted())
    launcher.outage = True
    monkeypatch.setattr(job, "_API_OUTAGE_S", -1)
    assert look(run, launcher)
    with pytest.raises(Unavailable, match="no answer"):
        look(run, launcher)
    launcher.outage = False
    assert (look(run, launcher), len(launcher.jobs), launcher.terminated) == (True, 1, [])


def test_slots_take_their_turns_by_number_and_keep_to_parallel(run):
    def rounds(*unfinished):
        return [task.rounds_to_wait(run, queue, slot, set(unfinished)) for slot in unfinished]

    (queue,), launcher = run.plan.sweep.queues, Scripted()
    assert (rounds(0, 1, 2, 3, 4), rounds(1, 2, 3, 4)) == ([0, 0, 1, 1, 2], [0, 0, 1, 1])
    for slot in (1, 2):
        look(run, launcher, slot)
    assert rounds(0, 1, 2, 3) == [1, 0, 0, 1]  # Someone has cleared slot 0.
    run.add_stop(Stop(queue=queue, kind="converged", reason="enough"))
    assert rounds(1, 2, 3, 4) == [0, 0, 0, 0]
