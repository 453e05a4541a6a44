"""A step's sampling by transformers' `generate`."""

import functools
from typing import Any

import torch
import transformers

from bpg_jax.training.practice import REPLIES
from experiments.benchmark.job import Job, Side, timed

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load(job: Job) -> tuple[Any, Any]:
    """The tokenizer, and a model whose `generate` ends each reply at the job's length for it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=job.plan.dtype)
    generate, end = model.to(DEVICE).generate, tokenizer.eos_token_id
    model.generation_config.eos_token_id = end
    lengths = torch.tensor(job.lengths, device=DEVICE)

    @functools.wraps(generate)
    def to_lengths(input_ids: torch.Tensor, **keywords: Any) -> torch.Tensor:
        asked = input_ids.shape[1]

        def ending(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            scores[:, end] = torch.where(ids.shape[1] - asked + 1 == lengths, 1e4, -torch.inf)
            return scores

        ids = generate(input_ids, logits_processor=[ending], **keywords)
        job.require(((ids[:, asked:] == end).int().argmax(dim=1) + 1).tolist(), "transformers")
        return ids

    model.generate = to_lengths
    return tokenizer, model


def sampling(job: Job) -> Side:
    tokenizer, model = load(job)
    prompts = [row["prompt"] for row in job.rows]
    inputs = tokenizer.apply_chat_template(
        prompts, add_generation_prompt=True, padding=True, return_tensors="pt"
    ).to(DEVICE)
    plain = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0}
    return timed(
        lambda: model.generate(
            **inputs, **plain, num_return_sequences=REPLIES, max_new_tokens=job.longest
        )
    )
