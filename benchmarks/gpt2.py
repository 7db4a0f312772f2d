"""GPT-2 at batch 1, beside transformers' eager mode: the time of each greedy token.

The CPU has the real weights, from the Hugging Face hub. A GPU has random ones. Both read each token
back to the host, as streaming does, and neither counts the prompt.
"""

import time

import numpy as np
import torch
from transformers import AutoTokenizer, DynamicCache, GPT2Config, GPT2LMHeadModel

import cubelet as cb
from benchmarks.harness import Result
from examples.gpt2 import Model

NAME = "openai-community/gpt2"
PROMPT = "The lighthouse keeper wrote in his diary that"
TOKENS = 32
ROUNDS = 3


def twin_of(theirs, device):
    weights = {name: x.cpu().numpy() for name, x in theirs.transformer.state_dict().items()}
    return Model(theirs.config.to_dict(), weights, device)


def their_tokens(model, prompt, count):
    """The least that decoding with a cache takes: `generate` adds work of its own."""
    ids, cache = torch.tensor([prompt], device=model.device), DynamicCache()
    with torch.inference_mode():
        for _ in range(count):
            logits = model(ids, cache, use_cache=True).logits[0, -1]
            ids = logits.argmax().reshape(1, 1)
            yield ids.item(), logits


def assert_same_text(ours, theirs, prompt, count):
    mine, expected = ours.generate(prompt, count), their_tokens(theirs, prompt, count)
    for (token, logits), (their_token, their_logits) in zip(mine, expected, strict=True):
        limit = 2e-5 * their_logits.abs().max().item()
        np.testing.assert_allclose(logits.numpy(), their_logits.cpu(), rtol=0, atol=limit)
        assert token == their_token


def seconds_per_token(tokens):
    next(tokens)
    start = time.perf_counter()
    count = sum(1 for _ in tokens)
    return (time.perf_counter() - start) / count


def decoding(theirs, prompt, device, target):
    ours = twin_of(theirs, device)
    assert_same_text(ours, theirs, prompt, TOKENS)
    times = [
        (
            seconds_per_token(ours.generate(prompt, TOKENS)),
            seconds_per_token(their_tokens(theirs, prompt, TOKENS)),
        )
        for _ in range(ROUNDS)
    ]
    mine, peer = map(min, zip(*times, strict=True))
    note = f"{1 / mine:.0f} tokens a second"
    return Result(f"GPT-2 token on {device}", mine, "transformers", peer, target, note)


def on_gpus():
    torch.manual_seed(0)
    with torch.device("cuda"):
        theirs = GPT2LMHeadModel(GPT2Config()).eval()
    for device in cb.devices():
        if not device.is_host and not device.is_software:
            target = 4.0 if device.name.startswith("cuda") else None
            yield decoding(theirs, list(range(100, 108)), device.name, target)


def on_cpu():
    prompt = AutoTokenizer.from_pretrained(NAME).encode(PROMPT)
    yield decoding(GPT2LMHeadModel.from_pretrained(NAME), prompt, "cpu", 1.2)


def run():
    yield from on_gpus() if torch.cuda.is_available() else on_cpu()
