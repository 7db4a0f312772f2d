"""Streams text from GPT-2, with only Cubelet's kernels, on any device.

    python examples/gpt2.py "The meaning of life is" [--model NAME_OR_FOLDER] [--device cuda]

It needs `huggingface_hub`, `safetensors` and `tokenizers`. The prompt is read in one pass. After
that, each token is one replay of a graph: the tokens, their number and the keys and values of
earlier ones all stay on the device.
"""

import argparse
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import cubelet as cb
from cubelet import ops

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
ATTENTION_PLANES = 8


@cb.kernel
def embed(
    tokens: cb.Tensor, seen: cb.Tensor, words: cb.Tensor, places: cb.Tensor, out: cb.Tensor
) -> None:
    row, column = cb.position()
    place = seen[0] + row
    out[row, column] = words[tokens[place], column] + places[place, column]


@cb.kernel
def remember(qkv: cb.Tensor, seen: cb.Tensor, cache: cb.Tensor) -> None:
    row, part, head, column = cb.position()
    cache[part, head, seen[0] + row, column] = qkv[row, 1 + part, head, column]


@cb.kernel
def attend(
    qkv: cb.Tensor, seen: cb.Tensor, cache: cb.Tensor, out: cb.Tensor, width: cb.Comptime[int]
) -> None:
    """A cube for each head of each new token. Its planes share out the tokens up to that one."""
    head, row, planes = cb.CUBE_POS_X, cb.CUBE_POS_Y, cb.CUBE_DIM // cb.PLANE_DIM
    columns = [cb.UNIT_POS_PLANE + first for first in range(0, width, cb.PLANE_DIM)]
    query = [qkv[row, 0, head].get(j, 0) / math.sqrt(width) for j in columns]
    peak, total, mixed = -3e38, 0.0, [0.0 for _ in columns]
    for place in range(cb.PLANE_POS, seen[0] + row + 1, planes):
        key = [cache[0, head, place].get(j, 0) for j in columns]
        value = [cache[1, head, place].get(j, 0) for j in columns]
        score = cb.plane_sum(sum(q * k for q, k in zip(query, key, strict=True)))
        # The sums are kept relative to the greatest score so far.
        higher = max(peak, score)
        fade, weight, peak = cb.exp(peak - higher), cb.exp(score - higher), higher
        total = total * fade + weight
        mixed = [old * fade + weight * v for old, v in zip(mixed, value, strict=True)]

    peaks, totals = cb.shared(planes), cb.shared(planes)
    parts = cb.shared((planes, len(columns) * cb.PLANE_DIM))
    if cb.plane_elect():
        peaks[cb.PLANE_POS], totals[cb.PLANE_POS] = peak, total
    for j, part in zip(columns, mixed, strict=True):
        parts[cb.PLANE_POS, j] = part
    cb.sync_cube()
    for j in range(cb.UNIT_POS, width, cb.CUBE_DIM):
        highest = max(peaks)
        shares = [cb.exp(peaks[p] - highest) for p in range(planes)]
        whole = sum(share * totals[p] for p, share in enumerate(shares))
        out[row, head * width + j] = sum(s * parts[p, j] for p, s in enumerate(shares)) / whole


@cb.kernel
def append(tokens: cb.Tensor, seen: cb.Tensor, rows: int, choice: cb.Tensor) -> None:
    seen[0] += cb.i32(rows)
    tokens[seen[0]] = cb.i32(choice[0])


def biased(total: Any, bias: Any) -> Any:
    return total + bias


def with_residual(total: Any, bias: Any, residual: Any) -> Any:
    return total + bias + residual


def with_gelu(total: Any, bias: Any) -> Any:
    x = total + bias
    return 0.5 * x * (1 + cb.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


class Model:
    """Takes the configuration and the weights under the names that transformers gives them."""

    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Any], device: str | None = None
    ) -> None:
        if (config["model_type"], config["activation_function"]) != ("gpt2", "gelu_new"):
            raise ValueError("this example runs only GPT-2's architecture")
        self.device = cb.device(device)
        self.heads, self.width = config["n_head"], config["n_embd"] // config["n_head"]
        self.context, self.epsilon = config["n_positions"], config["layer_norm_epsilon"]
        self.weights: dict[str, cb.Tensor] = {}
        for name, array in weights.items():
            if not name.endswith((".attn.bias", ".attn.masked_bias")):
                # A matrix is read fastest when each output's terms are neighbours.
                is_matrix = array.ndim == 2 and ".c_" in name
                stored = np.ascontiguousarray(array.T if is_matrix else array, np.float32)
                self.weights[name.removeprefix("transformer.")] = cb.asarray(
                    stored, device=self.device
                )
        shape = (2, self.heads, self.context, self.width)
        self.caches = [cb.empty(shape, device=self.device) for _ in range(config["n_layer"])]
        self.tokens = cb.zeros(self.context + 1, cb.i32, self.device)
        self.seen = cb.zeros(1, cb.i32, self.device)
        self.next_token = cb.graph(self.step, 1)

    def norm(self, x: cb.Tensor, name: str) -> Any:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.layer_norm(x, weight, bias, self.epsilon)

    def linear(self, x: cb.Tensor, name: str, epilogue: Any, *more: cb.Tensor) -> Any:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.matmul(x, weight.T, epilogue=epilogue, operands=(bias, *more))

    def attention(self, x: cb.Tensor, name: str, cache: cb.Tensor) -> cb.Tensor:
        rows, heads, width = len(x), self.heads, self.width
        qkv = self.linear(x, name, biased).reshape(rows, 3, heads, width)
        remember.over((rows, 2, heads, width))(qkv, self.seen, cache)
        out, units = cb.empty_like(x), ATTENTION_PLANES * self.device.limits.plane_dim
        attend[(heads, rows), units](qkv, self.seen, cache, out, width)
        return out

    def step(self, rows: int) -> cb.Tensor:
        """Reads the next `rows` tokens, appends the likeliest to follow, and gives its logits."""
        words = self.weights["wte.weight"]
        x = cb.empty((rows, words.shape[1]), device=self.device)
        embed.over(x.shape)(self.tokens, self.seen, words, self.weights["wpe.weight"], x)
        for layer, cache in enumerate(self.caches):
            name = f"h.{layer}"
            mixed = self.attention(self.norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn", cache)
            x = self.linear(mixed, f"{name}.attn.c_proj", with_residual, x)
            hidden = self.linear(self.norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc", with_gelu)
            x = self.linear(hidden, f"{name}.mlp.c_proj", with_residual, x)
        logits: cb.Tensor = self.norm(x[-1], "ln_f") @ words.T
        append[1, 1](self.tokens, self.seen, rows, ops.argmax(logits, keepdims=True))
        return logits

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[tuple[int, cb.Tensor]]:
        """Greedy tokens, until the context is full. Each one's logits last until the next."""
        if not 0 < len(prompt) <= self.context:
            raise ValueError(f"a prompt has from 1 to {self.context} tokens, not {len(prompt)}")
        self.tokens[: len(prompt)] = cb.asarray(prompt, cb.i32, self.device)
        self.seen[...] = 0
        for place in range(len(prompt), min(len(prompt) + count, self.context + 1)):
            logits = self.step(place) if place == len(prompt) else self.next_token()
            yield self.tokens[place].item(), logits


def find(model: str) -> Path:
    """The folder of this name, or else that of this model of the Hugging Face hub."""
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Continues a text with GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=64, help="how many to write at most")
    parser.add_argument("--device")
    options = parser.parse_args(arguments)

    folder = find(options.model)
    config = json.loads((folder / "config.json").read_text())
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(options.prompt).ids or [config["bos_token_id"]]
    if len(prompt) > config["n_positions"]:
        parser.error(f"the prompt has {len(prompt)} tokens, of at most {config['n_positions']}")
    model = Model(config, load_file(folder / "model.safetensors"), options.device)

    print(options.prompt, end="", flush=True)
    stream = DecodeStream(prompt, skip_special_tokens=True)  # Holds back the halves of a character.
    for token, _ in model.generate(prompt, options.tokens):
        if token == config["eos_token_id"]:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
