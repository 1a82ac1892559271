"""Turns a workload's trace, prompts or Prometheus into the requests that a run replays."""
