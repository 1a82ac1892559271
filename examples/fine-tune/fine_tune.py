"""Fine-tunes a model, finds the best engine for the result, and tells the team.

Copy this file and chat.yaml into Airflow's DAG folder. The worker that trains needs TRL's `trl`
command, and every worker must see the folder `MODELS` at the same path.
"""

import os
import subprocess
from pathlib import Path

import httpx
from airflow.sdk import dag, get_current_context, task

from enginesweep.airflow import sweep_task_group

MODELS = Path(os.environ.get("MODELS", "/srv/models"))


@task
def fine_tune() -> str:
    """Returns the new model's folder. A Hub id would do as well."""
    context = get_current_context()
    params, folder = (
        context["params"],
        MODELS / f"chat-{context['dag_run'].run_after:%Y%m%d-%H%M%S}",
    )
    flags = [f"--model_name_or_path={params['model']}", f"--dataset_name={params['dataset']}"]
    flags += [f"--num_train_epochs={params['epochs']}", f"--output_dir={folder}"]
    subprocess.run(["trl", "sft", *flags], check=True)
    return str(folder)


@task
def notify(decision: dict) -> None:
    text = f"{decision['model']}: {decision['decision']}. {decision['error'] or decision['reason']}"
    print(text)
    if address := os.environ.get("TEAM_WEBHOOK_URL"):
        httpx.post(address, json={"text": text}).raise_for_status()


@dag(
    schedule=None,
    params={
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "dataset": "trl-lib/Capybara",
        "epochs": 1,
    },
)
def fine_tune_and_sweep() -> None:
    sweep = sweep_task_group("chat.yaml", model=fine_tune())
    notify(sweep.decision)


fine_tune_and_sweep()
