"""A made-up GPU worker."""

import pytest

from standins import nvidia_smi
from standins.tensorrt_llm import Installation
from support.tensorrt import write_model


@pytest.fixture
def llama(tmp_path):
    return write_model(tmp_path / "llama")


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    return nvidia_smi.install(tmp_path / "gpus", monkeypatch)


@pytest.fixture
def trtllm(tmp_path, monkeypatch, gpus):
    """0.18.2, found as a worker's is: by the environment."""
    installed = Installation(tmp_path / "trtllm")
    monkeypatch.setenv("ENGINESWEEP_TENSORRT_LLM_0_18", str(installed.bin))
    monkeypatch.setenv("ENGINESWEEP_TENSORRT_LLM_0_18_SOURCE", str(installed.source))
    return installed
