"""A ray tracer with shadows and reflections. Its scene is made of ordinary Python objects, so
CPython can run the very same functions to check the picture."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

import cubelet as cb

BOUNCES = 4
CLEARANCE = 1e-3  # Keeps a ray from hitting the surface that it leaves.


@dataclass(frozen=True)
class Triple:
    x: float
    y: float
    z: float

    def __add__(self, other: Triple) -> Triple:
        return Triple(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: Triple) -> Triple:
        return self + other * -1

    def __mul__(self, factor: float) -> Triple:
        return Triple(self.x * factor, self.y * factor, self.z * factor)

    def __matmul__(self, other: Triple) -> float:
        return self.x * other.x + self.y * other.y + self.z * other.z

    def unit(self) -> Triple:
        return self * (1 / math.sqrt(self @ self))


@dataclass(frozen=True)
class Sphere:
    centre: Triple
    radius: float
    colour: Triple
    mirror: float

    @cb.func
    def distance(self, origin: Triple, direction: Triple) -> float:
        along = (self.centre - origin) @ direction
        miss = origin + direction * along - self.centre
        depth = self.radius**2 - miss @ miss
        if along < 0 or depth < 0:
            return math.inf
        return along - math.sqrt(depth)


SCENE = (
    Sphere(Triple(0, -101, 4), 100, Triple(0.75, 0.75, 0.7), 0.15),
    Sphere(Triple(-2.1, -0.2, 4.6), 0.8, Triple(0.9, 0.25, 0.2), 0.2),
    Sphere(Triple(0, 0, 5), 1, Triple(0.8, 0.8, 0.9), 0.75),
    Sphere(Triple(1.7, -0.4, 3.9), 0.6, Triple(0.2, 0.45, 0.9), 0.3),
)
SUN = Triple(-0.6, 1, -0.7).unit()


@cb.func
def nearest(origin: Triple, direction: Triple) -> tuple[float, Sphere]:
    closest, hit = math.inf, SCENE[0]
    for sphere in SCENE:
        distance = sphere.distance(origin, direction)
        if distance < closest:
            closest, hit = distance, sphere
    return closest, hit


@cb.func
def shade(row: int, column: int, height: int, width: int) -> Triple:
    origin, colour, weight = Triple(0, 0.4, 0), Triple(0, 0, 0), 1.0
    direction = Triple((column - width / 2) / height, 0.4 - row / height, 1).unit()
    for _ in range(BOUNCES):
        distance, sphere = nearest(origin, direction)
        if math.isinf(distance):
            return colour + Triple(0.7 - direction.y / 2, 0.82 - direction.y / 3, 1) * weight
        normal = (origin + direction * distance - sphere.centre).unit()
        origin = sphere.centre + normal * (sphere.radius + CLEARANCE)
        is_lit = normal @ SUN > 0 and math.isinf(nearest(origin, SUN)[0])
        light = 0.2 + (0.8 * (normal @ SUN) if is_lit else 0)
        colour += sphere.colour * (light * weight * (1 - sphere.mirror))
        weight *= sphere.mirror
        direction -= normal * (2 * (direction @ normal))
    return colour


@cb.kernel
def render(image: cb.Tensor[cb.u8]):
    row, column = cb.position()
    colour = shade(row, column, image.shape[0], image.shape[1])
    for channel, value in enumerate((colour.x, colour.y, colour.z)):
        image[row, column, channel] = cb.u8(255 * value)


def main(device: cb.Device, height: int = 720, output: Path = Path("spheres.png")) -> None:
    width = height * 16 // 9
    image = cb.empty((height, width, 3), cb.u8, device)
    render.over((height, width))(image)
    pixels = image.numpy()
    Image.fromarray(pixels).save(output)

    samples = np.random.default_rng(0).integers(0, (height, width), (500, 2)).tolist()
    expected = [[*vars(shade(i, j, height, width)).values()] for i, j in samples]
    errors = abs(np.clip(expected, 0, 1) * 255 - [pixels[i, j] for i, j in samples]).max(axis=1)
    # On an outline, f32 and CPython's f64 may fall on different sides.
    assert np.mean(errors < 1.5) > 0.99
    print(f"Wrote {output} on {device.name}; its sampled pixels agree with CPython")


if __name__ == "__main__":
    main(cb.device())
