"""TRL's side of `kto_comparison`: KTO on a model's top layers, saved after every epoch.

It imports nothing from this project, so it runs in any environment that has `trl`.
"""

import json
import pathlib
import statistics
from collections.abc import Sequence
from typing import Any

import datasets
import torch
import transformers
import trl
from absl import app, flags


def split_at_median(path: str) -> datasets.Dataset:
    with open(path, encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    median = statistics.median(row["rating"] for row in rows)
    for row in rows:
        row["completion"] = [{"role": "assistant", "content": row["completion"]}]
        row["label"] = row.pop("rating") > median
    return datasets.Dataset.from_list(rows)


def main(_: Sequence[str]) -> None:
    values, out = flags.FLAGS, pathlib.Path(flags.FLAGS.out)
    tokenizer = transformers.AutoTokenizer.from_pretrained(values.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(values.model, dtype=torch.float32)
    model.requires_grad_(False)
    untied = [] if model.config.tie_word_embeddings else [model.lm_head]
    for part in (*model.model.layers[-values.trainable_layers :], model.model.norm, *untied):
        part.requires_grad_(True)

    class SaveEachEpoch(transformers.TrainerCallback):
        def on_epoch_end(self, _args: Any, state: Any, _control: Any, **_: Any) -> None:
            for part in (model, tokenizer):
                part.save_pretrained(out / f"epoch-{round(state.epoch)}")

    config = trl.KTOConfig(
        output_dir=str(out),
        num_train_epochs=values.epochs,
        learning_rate=values.learning_rate,
        per_device_train_batch_size=values.batch_size,
        precompute_ref_log_probs=True,
        gradient_checkpointing=False,  # On by default, and slower.
        bf16=values.dtype == "bfloat16",  # Autocast: the weights stay float32, as BPG's do.
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
        seed=values.seed,
    )
    trl.KTOTrainer(
        model,
        args=config,
        train_dataset=split_at_median(values.data),
        processing_class=tokenizer,
        callbacks=[SaveEachEpoch()],
    ).train()
    versions = {module.__name__: module.__version__ for module in (trl, transformers, torch)}
    (out / "versions.json").write_text(json.dumps(versions))


if __name__ == "__main__":
    flags.DEFINE_string("model", None, "A Hugging Face folder.", required=True)
    flags.DEFINE_string("data", None, "Rated replies, as JSON lines.", required=True)
    flags.DEFINE_string("out", None, "The folder for each epoch's model.", required=True)
    flags.DEFINE_integer("epochs", 5, "Passes over the ratings.")
    flags.DEFINE_integer("trainable_layers", 2, "How many top layers to train.")
    flags.DEFINE_integer("batch_size", 16, "Replies in a batch.")
    flags.DEFINE_float("learning_rate", 1e-4, "The peak step size.")
    flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "The operands of products.")
    flags.DEFINE_integer("seed", 0, "The random seed.")
    app.run(main)
