import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel

from benchmarks.gpt2 import assert_same_text, twin_of
from examples import gpt2


@pytest.fixture(scope="module")
def small():
    """A random model whose biases and norms matter too."""
    torch.manual_seed(0)
    sizes = {"n_embd": 40, "n_head": 2, "n_layer": 2, "n_positions": 14, "vocab_size": 50}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(std=0.5)
    return model


def test_a_small_model_matches_transformers(device, small):
    model = twin_of(small, device.name)
    assert_same_text(model, small, [7], 10)
    # A longer prompt needs more kernels, which a software driver compiles slowly.
    assert_same_text(model, small, [5] if device.is_software else [5, 3], 2)


def test_the_command_streams_from_a_folder_until_the_context_is_full(tmp_path, capsys, small):
    small.save_pretrained(tmp_path)
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(50)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    options = [f"--model={tmp_path}", "--device=cpu"]
    gpt2.main(["w3 w4", *options])
    expected = small.generate(torch.tensor([[3, 4]]), max_length=15, do_sample=False)[0].tolist()
    assert capsys.readouterr().out == tokenizer.decode(expected) + "\n"
    with pytest.raises(SystemExit):
        gpt2.main(["w3 " * 15, *options])
    assert "15 tokens, of at most 14" in capsys.readouterr().err
