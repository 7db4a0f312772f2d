"""Gray-Scott reaction and diffusion, written in Python and run by a browser.

python examples/web/reaction.py && python -m http.server --bind localhost -d examples/web
"""

from pathlib import Path

import numpy as np

import cubelet as cb


@cb.kernel
def seed(state: cb.Tensor[cb.f32]):
    """Fills the dish with the first chemical, and scatters drops of the second."""
    y, x = cb.position()
    drop = cb.u32(y // 8) * 0x9E3779B1 + cb.u32(x // 8) * 0x85EBCA77
    is_drop = ((drop ^ drop >> 15) * 0x2C1B3C6D) >> 27 == 1
    state[0, y, x] = 0.5 if is_drop else 1.0
    state[1, y, x] = 0.25 if is_drop else 0.0


@cb.func
def laplacian(field, y, x):
    height, width = field.shape
    vertical = field[(y - 1) % height, x] + field[(y + 1) % height, x]
    horizontal = field[y, (x - 1) % width] + field[y, (x + 1) % width]
    return vertical + horizontal - 4 * field[y, x]


@cb.kernel
def step(before: cb.Tensor[cb.f32], after: cb.Tensor[cb.f32], feed: float, kill: float):
    y, x = cb.position()
    u, v = before[0, y, x], before[1, y, x]
    reaction = u * v * v
    after[0, y, x] = u + 0.2 * laplacian(before[0], y, x) - reaction + feed * (1 - u)
    after[1, y, x] = v + 0.1 * laplacian(before[1], y, x) + reaction - (feed + kill) * v


@cb.kernel
def paint(state: cb.Tensor[cb.f32], pixels: cb.Tensor[cb.u32]):
    y, x = cb.position()
    level = cb.clamp(3 * state[1, y, x], 0.0, 1.0)
    red, green, blue = 10 + 245 * level**3, 20 + 210 * level, 50 + 420 * level * (1 - 0.75 * level)
    pixels[y, x] = cb.u32(red) | cb.u32(green) << 8 | cb.u32(blue) << 16 | 0xFF000000


def export(folder: Path) -> None:
    # The examples fix only types and ranks: the page chooses the size.
    shape = (8, 8)
    state, pixels = np.zeros((2, *shape), np.float32), np.zeros(shape, np.uint32)
    cb.export_web(
        folder / "reaction.js",
        seed=(seed.over(shape), state),
        step=(step.over(shape), state, state, 0.04, 0.06),
        paint=(paint.over(shape), state, pixels),
    )


if __name__ == "__main__":
    export(Path(__file__).parent)
    print(f"Wrote reaction.js. Serve {Path(__file__).parent} and open index.html.")
