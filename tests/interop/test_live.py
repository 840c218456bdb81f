"""A mount of a real training run, and of a model that is more than its weights."""

import subprocess
import sys
import time

import torch
import transformers

TRAIN = """
import sys, time, torch, transformers

class Save(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.fill_(state.global_step / 1024)
        time.sleep(0.3)

config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=1000, n_positions=16)
rows = [{"input_ids": torch.arange(16), "labels": torch.arange(16)}] * 8
arguments = transformers.TrainingArguments(
    sys.argv[1], max_steps=30, save_steps=1, save_total_limit=2, use_cpu=True, report_to=[]
)
model = transformers.GPT2LMHeadModel(config)
transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Save()]).train()
"""


def step_of(folder):
    """The trainer fills every weight with its step, so a mixture or a random weight shows."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "safetensors")
    values = torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).unique()
    assert len(values) == 1
    return round(values.item() * 1024)


def test_latest_follows_a_trainer(mount, tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    point = mount(run, "allow_empty")
    steps = []
    with subprocess.Popen([sys.executable, "-c", TRAIN, run]) as trainer:
        while trainer.poll() is None:
            try:
                folder = (point / "latest").resolve(strict=True)
                steps.append(step_of(folder))
                assert folder.name == f"checkpoint-{steps[-1]}"
            except (OSError, ValueError):
                # There is none yet, or the trainer has deleted this one meanwhile.
                assert not steps or not (run / folder.name / "trainer_state.json").exists()
                time.sleep(0.05)
    assert trainer.returncode == 0
    assert steps == sorted(steps) and len(set(steps)) >= 3
    assert step_of(point / "latest") == 30
    assert {path.name for path in (point / "checkpoints").iterdir()} == {
        "checkpoint-29",
        "checkpoint-30",
    }


def test_sentence_transformers_gives_equal_embeddings(mount, hub_model):
    from sentence_transformers import SentenceTransformer

    source = hub_model(
        "sentence-transformers/all-MiniLM-L6-v2", "*.json", "*.txt", "model.safetensors"
    )
    sentences = ["A wrong byte is the worst fault.", "Each tensor is a file."]
    wanted = SentenceTransformer(str(source), device="cpu").encode(sentences)
    got = SentenceTransformer(str(mount(source) / "safetensors"), device="cpu").encode(sentences)
    assert (got == wanted).all()
