"""Each example checks itself against its reference, and says so."""

import pytest

from examples import heat, particles, ray_tracer, sparse_product


@pytest.mark.parametrize(("example", "size"), [(particles, 12), (heat, 24), (sparse_product, 100)])
def test_agrees_with_its_reference(device, example, size, capsys):
    example.main(device, size)
    assert "agree with" in capsys.readouterr().out


def test_ray_tracer(device, tmp_path, capsys):
    ray_tracer.main(device, 45, tmp_path / "spheres.png")
    assert "agree with CPython" in capsys.readouterr().out


def test_torch_layer(capsys):
    from examples import torch_layer

    torch_layer.main()
    assert "agree with torch" in capsys.readouterr().out
