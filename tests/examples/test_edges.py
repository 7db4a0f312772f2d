import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import cubelet as cb
from examples import edges


def test_a_crop_that_fills_no_tile_matches_scipy(device):
    grey = edges.load_grey(None)[60:161, 150:267].copy()
    result = edges.edges(cb.asarray(grey, device=device)).numpy()
    assert_allclose(result, edges.edges_with_scipy(grey), atol=1e-3)


@pytest.mark.parametrize("mode", ["L", "RGBA"])
def test_the_command_reads_a_photo_and_writes_its_edges(tmp_path, capsys, mode):
    square = np.pad(np.full((30, 40), 200, np.uint8), 20)
    Image.fromarray(square).convert(mode).save(tmp_path / "in.png")
    edges.main([str(tmp_path / "in.png"), f"--output={tmp_path / 'out.png'}", "--device=cpu"])
    written = np.asarray(Image.open(tmp_path / "out.png"))
    assert written.shape == square.shape
    assert written[20, 40] > 200 and written[35, 40] < 10
    assert float(re.search(r"against SciPy: (\S+),", capsys.readouterr().out)[1]) < 1e-3


def test_the_command_refuses_a_file_that_is_no_image(capsys):
    with pytest.raises(SystemExit):
        edges.main([__file__])
    assert "cannot identify image" in capsys.readouterr().err
