"""Tunes a language model on JSONL for one epoch, with transformers under DDP, and prints JSON.

mpirun -np 2 python transformers_tuning.py SmolLM2-135M/ pairs.jsonl --tokens 1024 --lora 8
"""

import argparse
import json
import os
import resource
import time
from pathlib import Path

import peft
import torch
import transformers

from ddp_step import distribute
from torch_training import use_cores

# An example's tokens, and their labels.
Example = tuple[list[int], list[int]]


def read_examples(model: Path, data: Path) -> list[Example]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    examples = []
    for line in map(json.loads, data.read_text().splitlines()):
        prompt = tokenizer(line["prompt"]).input_ids
        answer = tokenizer(line["completion"], add_special_tokens=False).input_ids
        answer.append(tokenizer.eos_token_id)
        examples.append((prompt + answer, [-100] * len(prompt) + answer))
    return examples


def group_by_length(examples: list[Example], tokens: int) -> list[list[Example]]:
    """Sorts all examples, so no sampler could pad less. A padded batch has at most `tokens`."""
    batches: list[list[Example]] = []
    for example in sorted(examples, key=lambda example: -len(example[0])):
        if not batches or (len(batches[-1]) + 1) * len(batches[-1][0][0]) > tokens:
            batches.append([])
        batches[-1].append(example)
    return batches


def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
    return torch.tensor([row + [filler] * (len(rows[0]) - len(row)) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tokens", type=int, required=True, help="of a rank in a step")
    parser.add_argument("--lora", type=int, default=0, help="the rank of the adapters")
    options = parser.parse_args()
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{key}"]) for key in ("RANK", "SIZE"))
    use_cores(1)

    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    if options.lora:
        model = peft.get_peft_model(
            model, peft.LoraConfig(r=options.lora, target_modules="all-linear")
        )
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5, fused=True)
    model = distribute(model.train(), rank, ranks, "gloo")

    batches = group_by_length(read_examples(options.model, options.data), options.tokens)
    # The last batch may be nearly empty, and would leave a rank idle.
    steps = [batches[at : at + ranks] for at in range(0, len(batches) - ranks, ranks)]
    ends = []
    for step in steps:
        ids, labels = (list(rows) for rows in zip(*step[rank], strict=True))
        # Padding at the end needs no mask under causal attention, and is faster without one.
        model(
            input_ids=padded(ids, 0), labels=padded(labels, -100), use_cache=False
        ).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    tokens = sum(len(ids) for step in steps[1:] for batch in step for ids, _ in batch)
    if rank == 0:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            json.dumps({"tokens_per_second": tokens / (ends[-1] - ends[0]), "peak_rss_mib": peak})
        )
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
