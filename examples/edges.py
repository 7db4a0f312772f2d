"""Finds the edges in a photograph: a Gaussian blur, Sobel, then histogram equalisation."""

import argparse
import math
import time
from operator import itemgetter

import numpy as np
import skimage
from PIL import Image
from scipy import ndimage

import cubelet as cb

SIGMA, RADIUS = 2.0, 6
_bell = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / SIGMA) ** 2)
WEIGHTS = tuple((_bell / _bell.sum()).tolist())

TILE = 32
BINS = 2048
STEEPEST = math.sqrt(20)  # The largest Sobel magnitude of an image between zero and one.


@cb.func
def nearest(image, i, j):
    """The pixel at (i, j), or the nearest one inside the image."""
    return image[min(max(i, 0), image.shape[0] - 1), min(max(j, 0), image.shape[1] - 1)]


@cb.kernel
def blur(image: cb.Tensor, out: cb.Tensor):
    """Each cube loads a tile and its border once, and blurs it across and then down."""
    side = TILE + 2 * RADIUS
    tile, across = cb.shared((side, side), cb.f32), cb.shared((side, TILE), cb.f32)
    top, left = cb.CUBE_POS_Y * TILE, cb.CUBE_POS_X * TILE
    column = cb.UNIT_POS_X
    for i in range(cb.UNIT_POS_Y, side, cb.CUBE_DIM_Y):
        for j in range(column, side, TILE):
            tile[i, j] = nearest(image, top + i - RADIUS, left + j - RADIUS)
    cb.sync_cube()
    for i in range(cb.UNIT_POS_Y, side, cb.CUBE_DIM_Y):
        across[i, column] = sum(w * tile[i, column + k] for k, w in enumerate(WEIGHTS))
    cb.sync_cube()
    for i in range(cb.UNIT_POS_Y, TILE, cb.CUBE_DIM_Y):
        if top + i < out.shape[0] and left + column < out.shape[1]:
            out[top + i, left + column] = sum(
                w * across[i + k, column] for k, w in enumerate(WEIGHTS)
            )


@cb.kernel
def sobel(image: cb.Tensor, out: cb.Tensor):
    i, j = cb.position()
    down = right = 0.0
    for k, weight in ((-1, 1), (0, 2), (1, 1)):
        down += weight * (nearest(image, i + 1, j + k) - nearest(image, i - 1, j + k))
        right += weight * (nearest(image, i + k, j + 1) - nearest(image, i + k, j - 1))
    out[i, j] = math.sqrt(down * down + right * right)


@cb.func
def bin_of(magnitude):
    """The bin, and how far into it the magnitude lies."""
    place = magnitude * (BINS / STEEPEST)
    whole = min(cb.i32(place), BINS - 1)
    return whole, place - whole


@cb.kernel
def histogram(magnitudes: cb.Tensor, counts: cb.Tensor):
    """Each cube counts in shared memory, and adds to the total once a bin."""
    own = cb.shared(BINS, cb.i32)
    for k in range(cb.UNIT_POS, BINS, cb.CUBE_DIM):
        own[k] = 0
    cb.sync_cube()
    for k in range(cb.ABSOLUTE_POS, len(magnitudes), cb.CUBE_COUNT * cb.CUBE_DIM):
        cb.atomic_add(own, bin_of(magnitudes[k])[0], 1)
    cb.sync_cube()
    for k in range(cb.UNIT_POS, BINS, cb.CUBE_DIM):
        if own[k]:
            cb.atomic_add(counts, k, own[k])


@cb.kernel
def count_below(counts: cb.Tensor, below: cb.Tensor):
    """A running sum, by one plane."""
    carry = 0
    if cb.PLANE_POS == 0:
        for k in range(cb.UNIT_POS, BINS, cb.PLANE_DIM):
            below[k] = carry + cb.plane_exclusive_sum(counts[k])
            carry += cb.plane_sum(counts[k])


@cb.kernel
def equalise(magnitudes: cb.Tensor, counts: cb.Tensor, below: cb.Tensor, out: cb.Tensor):
    """Each pixel becomes the share of all pixels that are darker."""
    i = cb.ABSOLUTE_POS
    k, fraction = bin_of(magnitudes[i])
    out[i] = (below[k] + fraction * counts[k]) / len(magnitudes)


def edges(image: cb.Tensor) -> cb.Tensor:
    height, width = image.shape
    blurred, magnitudes = cb.empty_like(image), cb.empty_like(image)
    blur[(cb.cdiv(width, TILE), cb.cdiv(height, TILE)), (TILE, 8)](image, blurred)
    sobel.over(image.shape)(blurred, magnitudes)

    pixels, out = magnitudes.reshape(-1), blurred.reshape(-1)
    counts, below = cb.zeros(BINS, cb.i32, image.device), cb.empty(BINS, cb.i32, image.device)
    histogram[cb.cdiv(len(pixels), 8 * BINS), 256](pixels, counts)
    count_below[1, 32](counts, below)
    equalise.over(len(pixels))(pixels, counts, below, out)
    return out.reshape(image.shape)


def edges_with_scipy(image: np.ndarray) -> np.ndarray:
    blurred = ndimage.gaussian_filter(image, SIGMA, mode="nearest", radius=RADIUS)
    magnitudes = ndimage.generic_gradient_magnitude(blurred, ndimage.sobel, mode="nearest")
    counts, limits = np.histogram(magnitudes, BINS, (0, STEEPEST))
    return np.interp(magnitudes, limits, np.append(0, counts.cumsum()) / image.size)


def load_grey(path: str | None) -> np.ndarray:
    photo = skimage.data.astronaut() if path is None else Image.open(path).convert("RGB")
    return skimage.color.rgb2gray(np.asarray(photo)).astype(np.float32)


def timed(work):
    start = time.perf_counter()
    result = work()
    return result, 1000 * (time.perf_counter() - start)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="an image file; by default, one of scikit-image's")
    parser.add_argument("--output", default="edges.png", help="the PNG to write")
    parser.add_argument("--device", help="by default, the best one present")
    options = parser.parse_args(arguments)
    try:
        grey, device = load_grey(options.photo), cb.device(options.device)
    except (OSError, cb.DeviceError) as error:
        parser.error(str(error))

    def on_device() -> np.ndarray:
        return edges(cb.asarray(grey, device=device)).numpy()

    result, first = timed(on_device)
    best = min(timed(on_device)[1] for _ in range(5))
    expected, peer = min(
        (timed(lambda: edges_with_scipy(grey)) for _ in range(3)), key=itemgetter(1)
    )
    # The fourth power darkens the flat areas, whose noise equalisation lifts to mid-grey.
    Image.fromarray(np.rint(255 * result**4).astype(np.uint8)).save(options.output, "PNG")

    print(f"{grey.shape[1]} x {grey.shape[0]} pixels on {device.name} ({device.description})")
    print(f"Cubelet: {best:.2f} ms with transfers; {first:.0f} ms at first, to compile 5 kernels")
    print(f"SciPy:   {peer:.2f} ms, {peer / best:.1f} times as long")
    print(
        f"Largest error against SciPy: {np.abs(result - expected).max():.1e}, on a scale of 0 to 1"
    )
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
