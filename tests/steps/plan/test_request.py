"""A sweep that has no file is checked and planned like one that has."""

import json

import pytest

from enginesweep.core.errors import BadInput
from enginesweep.formats.validation import validate
from enginesweep.steps.plan.preview import preview
from enginesweep.steps.plan.request import Request


@pytest.fixture
def data(project):
    project.write(project.by_speed([1, 2], hardware="g5.xlarge"), name="chat")
    return json.loads(project.file.read_text())


def test_data_gives_the_plan_of_its_file(project, data):
    of_file, of_data = project.preview().plan, preview(Request(validate(data), project.folder)).plan
    assert of_data.sweep.queues == ["gpu"]
    assert of_data.model_copy(update={"created_at": of_file.created_at}) == of_file


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spaces": [{"backend": "lama-cpp"}]}, r"spaces\[0\]\.backend: .* mean 'llama-cpp'"),
        ({"promote": {"servers": [{"kind": "grps"}]}}, r"promote\.servers\[0\]: needs a 'path'"),
        ({"from": "cloud.json"}, "from: unknown key"),
        (
            {"workloads": [{"prompts": "none.txt", "output_tokens": 2, "concurrency": 1}]},
            r"workloads\[0\]\.prompts: .*none\.txt does not exist",
        ),
    ],
)
def test_an_error_names_the_key_and_no_file(project, data, change, message):
    with pytest.raises(BadInput, match=f"^{message}"):
        preview(Request(validate(data | change), project.folder))


def test_warnings_go_to_the_caller(data):
    warnings = []
    data["spaces"][0]["options"]["unused"] = [1, 2]
    validate(data, warn=warnings.append)
    assert ["'unused'" in warning for warning in warnings] == [True]
