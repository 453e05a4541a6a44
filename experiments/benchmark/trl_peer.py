"""The same two jobs in transformers and TRL, training the same layers."""

import tempfile
import time
from typing import Any

import datasets
import torch
import transformers
import trl

from experiments.benchmark import transformer_work as work


class Theirs:
    """Each job returns its seconds, which leave out what a trainer does before its first step."""

    def __init__(self, name: str, dtype: str, trainable_layers: int) -> None:
        self._name, self._dtype, self._layers = name, dtype, trainable_layers
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._sampler = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        self._folder = tempfile.TemporaryDirectory()
        self._trainer: Any = None

    def sample(self) -> float:
        prompts, began = [row["prompt"] for row in work.rows(work.PROMPTS)], time.perf_counter()
        inputs = self._tokenizer.apply_chat_template(
            prompts, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        self._sampler.to(self._device).generate(
            **inputs.to(self._device),
            do_sample=True,
            top_k=0,
            num_return_sequences=work.REPLIES,
            min_new_tokens=work.TOKENS,
            max_new_tokens=work.TOKENS,
        ).cpu()
        return time.perf_counter() - began

    def step(self) -> float:
        if self._trainer is None:
            replies = work.PROMPTS * work.REPLIES
            config = trl.RLOOConfig(
                num_generations=work.REPLIES,
                generation_batch_size=replies,
                num_iterations=work.PASSES,
                max_steps=work.PASSES * replies // 16,
                max_completion_length=work.TOKENS,
                generation_kwargs={"min_new_tokens": work.TOKENS},
                **self._settings(),
            )
            self._trainer = trl.RLOOTrainer(
                self._learner(),
                _lengths,
                args=config,
                train_dataset=datasets.Dataset.from_list(work.rows(work.PROMPTS)),
                processing_class=self._tokenizer,
            )
        return _steps_of(self._trainer)

    def _learner(self) -> Any:
        model = transformers.AutoModelForCausalLM.from_pretrained(self._name, dtype="float32")
        model.requires_grad_(False)
        for part in (*model.model.layers[-self._layers :], model.model.norm):
            part.requires_grad_(True)
        return model

    def _settings(self) -> dict[str, Any]:
        return {
            "output_dir": self._folder.name,
            "per_device_train_batch_size": 16,
            "gradient_checkpointing": False,  # On by default, and slower.
            "bf16": self._dtype == "bfloat16",
            "use_cpu": self._device == "cpu",
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }


def _lengths(completions: list[Any], **_: Any) -> list[float]:
    return [float(len(reply[0]["content"])) for reply in completions]


def _steps_of(trainer: Any) -> float:
    marks = []

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            marks.append(time.perf_counter())

        on_step_end = on_step_begin

    trainer.add_callback(Clock)
    trainer.train()
    trainer.remove_callback(Clock)
    return marks[-1] - marks[0]
