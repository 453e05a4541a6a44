"""A whole step by TRL's GRPO, with our trained parameters, batches, passes and KL penalty."""

import tempfile
import time
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from bpg_jax.models.transformer.blocks import ADAPTER_SCALE
from bpg_jax.training.practice import REPLIES
from experiments.benchmark.job import Job, Side
from experiments.benchmark.transformers_rival import DEVICE, load


def step(job: Job) -> Side:
    """Its seconds leave out what the trainer does before its first update."""
    (tokenizer, model), plan, replies = load(job), job.plan, len(job.lengths)
    layers = range(len(model.model.layers))[-plan.trainable_layers :]
    adapters = None
    if plan.lora_rank:
        names = {name for name, x in model.model.layers[0].named_modules() if _is_linear(x)}
        adapters = peft.LoraConfig(
            r=plan.lora_rank,
            lora_alpha=ADAPTER_SCALE * plan.lora_rank,
            target_modules=[f"layers.{layer}.{name}" for layer in layers for name in names],
        )
    else:
        model.requires_grad_(False)
        for part in (*model.model.layers[layers[0] :], model.model.norm, model.lm_head):
            part.requires_grad_(True)
        model.get_input_embeddings().requires_grad_(False)  # And with it a tied output layer.
    marks: list[float] = []

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            if DEVICE == "cuda":
                torch.cuda.synchronize()
            marks.append(time.perf_counter())

        on_step_end = on_step_begin

    config = trl.GRPOConfig(
        output_dir=tempfile.gettempdir(),  # Nothing is saved.
        num_generations=REPLIES,
        generation_batch_size=replies,
        per_device_train_batch_size=plan.batch_size,
        num_iterations=plan.passes,
        max_steps=plan.passes * replies // plan.batch_size,
        max_completion_length=job.longest,
        beta=0.04,
        gradient_checkpointing=False,  # On by default, and slower.
        bf16=plan.dtype == "bfloat16",
        use_cpu=DEVICE == "cpu",
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = trl.GRPOTrainer(
        model,
        _lengths,
        args=config,
        train_dataset=datasets.Dataset.from_list(job.rows),
        processing_class=tokenizer,
        peft_config=adapters,
        callbacks=[Clock()],
    )

    def side() -> float:
        marks.clear()
        trainer.train()
        return marks[-1] - marks[0]

    return side


def _is_linear(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Linear)


def _lengths(completions: list[Any], **_: Any) -> list[float]:
    return [float(len(reply[0]["content"])) for reply in completions]
