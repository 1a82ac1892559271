"""A Neuron engine's way into vLLM's environment file, and into a SageMaker endpoint on moto."""

import json
from pathlib import Path

import pytest

from enginesweep.backends.neuron import hub_cache
from enginesweep.core.errors import BadInput, PromotionError
from enginesweep.models import known_shapes
from enginesweep.servers import edit_lines
from enginesweep.steps.promote.rollback import roll_back
from standins import neuron_ls, optimum_cli
from standins.sagemaker import ROLE, SageMaker
from support.neuron import TINY, entry
from support.nightly_sweep import approve, ledger

pytestmark = pytest.mark.slow

ENDPOINT = {
    "kind": "sagemaker",
    "endpoint": "chat",
    "model_data": "s3://sweeps/served",
    "image": "vllm:{optimum_neuron_version}",
    "poll_s": 0.01,
}


@pytest.fixture
def sweep(project, tmp_path, monkeypatch):
    optimum_cli.Environment(tmp_path / "optimum", monkeypatch).set(instance="trn1.32xlarge")
    neuron_ls.install(tmp_path / "machine", monkeypatch, "trn1.32xlarge")
    monkeypatch.setattr(hub_cache, "has", lambda *_: False)
    (model := project.folder / "model").mkdir()
    config = known_shapes.config_of(known_shapes.entry_for(TINY)) | {"vocab_size": 600}
    (model / "config.json").write_text(json.dumps(config))
    (model / "tokenizer.json").write_bytes((project.model / "tokenizer.json").read_bytes())
    (model / "model.safetensors").write_text("weights")
    space = {"backend": "neuron", "hardware": "trn1.32xlarge", "options": entry(batch_size=4)}
    return lambda server: project.write(
        space, model="./model", promote={"mode": "apply", "servers": [server]}
    )


def test_vllm_gets_the_engine_and_its_version_unless_the_server_declares_another(sweep, project):
    server = {"kind": "neuron-vllm", "path": "vllm.env", "engines": "served"}
    with pytest.raises(BadInput, match=r"device is Trainium.*, and the server's is inf2\.48xlarge"):
        sweep(server | {"device": "inf2.48xlarge"}).preview()
    reason = sweep(server | {"runtime": "0.4.4"}).sweep().outcome().reason
    assert (
        "runtime is 0.4.5 with neuronx-cc 2.21.33363.0+00000000, and the server's is 0.4.4"
        in reason
    )
    declared = {"runtime": "0.4.5", "device": "trn1.32xlarge"}
    assert sweep(server | declared).sweep().outcome().decision == "promoted"
    variables = edit_lines.variables((project.folder / "vllm.env").read_text())
    exported = json.loads(Path(variables["SM_ON_MODEL"], "neuron_config.json").read_text())
    assert variables["OPTIMUM_NEURON_VERSION"] == exported["optimum_neuron_version"]
    assert int(variables["SM_ON_BATCH_SIZE"]) == exported["batch_size"] == 4


def test_an_endpoint_is_updated_checked_and_rolled_back(sweep, aws, monkeypatch):
    sagemaker = SageMaker(aws, monkeypatch, "ml.trn1.32xlarge")
    run = sweep(ENDPOINT).sweep()
    assert "the endpoint of " in run.outcome().reason
    assert sagemaker.updates == []

    sagemaker.rolls_back = True
    with pytest.raises(
        PromotionError, match=r"rolled back to first from .*: The ping check failed"
    ):
        approve()
    sagemaker.rolls_back, sagemaker.is_mute = False, True
    with pytest.raises(PromotionError, match="gave no completion"):
        approve()
    assert (sagemaker.live()[0], ledger().champion()) == ("first", None)

    sagemaker.is_mute = False
    approve()
    name, variant, model = sagemaker.live()
    assert sagemaker.updates == [name, name, "first", name]
    assert (variant["InitialInstanceCount"], model["ExecutionRoleArn"]) == (3, ROLE)
    container = model["PrimaryContainer"]
    assert container["Image"] == "vllm:0.4.5"
    assert container["Environment"] == {
        "KEEP": "1",
        "SM_ON_MODEL": "/opt/ml/model",
        "SM_ON_SERVED_MODEL_NAME": "org/m",
        "SM_ON_BATCH_SIZE": "4",
        "SM_ON_SEQUENCE_LENGTH": "512",
        "SM_ON_TENSOR_PARALLEL_SIZE": "2",
    }
    prefix = container["ModelDataSource"]["S3DataSource"]["S3Uri"].removeprefix("s3://sweeps/")
    uploaded = aws.client("s3").list_objects_v2(Bucket="sweeps", Prefix=prefix)["Contents"]
    files = run.trial(1).engine.files
    assert {o["Key"]: o["Size"] for o in uploaded} == {prefix + f.name: f.size_bytes for f in files}

    assert roll_back(ledger())[1] == []
    assert sagemaker.live()[0] == "first"


def test_an_endpoint_on_other_hardware_is_refused_with_both_names(sweep, aws, monkeypatch):
    sagemaker = SageMaker(aws, monkeypatch, "ml.inf2.48xlarge")
    with pytest.raises(BadInput, match=r"measured on trn1, and .* is ml\.inf2\.xlarge"):
        sweep(ENDPOINT | {"instance_type": "ml.inf2.xlarge"}).preview()
    sweep(ENDPOINT).sweep()
    with pytest.raises(
        PromotionError, match=r"ml\.inf2\.48xlarge, and the engine was measured on trn1"
    ):
        approve()
    assert (sagemaker.updates, ledger().latest()) == ([], None)
