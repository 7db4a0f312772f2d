"""Gravity between every pair of particles, with vectors and a struct of tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import cubelet as cb

SOFTENING = 0.01


@dataclass
class Particles:
    position: Any
    velocity: Any
    mass: Any


@cb.kernel
def accelerate(particles: Particles, dt: float):
    i = cb.ABSOLUTE_POS
    positions = particles.position.vectorized(3)
    here, pull = positions[i, 0], cb.vec(0.0, 0.0, 0.0)
    for j in range(len(positions)):
        towards = positions[j, 0] - here
        pull += towards * (particles.mass[j] * cb.rsqrt(cb.dot(towards, towards) + SOFTENING) ** 3)
    particles.velocity.vectorized(3)[i, 0] += pull * dt


@cb.kernel
def drift(particles: Particles, dt: float):
    i, axis = cb.position()
    particles.position[i, axis] += particles.velocity[i, axis] * dt


def simulate(start: Particles, steps: int, dt: float, device: cb.Device) -> np.ndarray:
    particles = Particles(*(cb.asarray(x, cb.f32, device) for x in vars(start).values()))
    for _ in range(steps):
        accelerate.over(len(start.mass))(particles, dt)
        drift.over(start.position.shape)(particles, dt)
    return particles.position.numpy()


def simulate_with_numpy(start: Particles, steps: int, dt: float) -> np.ndarray:
    position, velocity = start.position, start.velocity
    for _ in range(steps):
        towards = position[None] - position[:, None]
        weights = start.mass * ((towards**2).sum(-1) + SOFTENING) ** -1.5
        velocity = velocity + np.einsum("ijk,ij->ik", towards, weights) * dt
        position = position + velocity * dt
    return position


def main(device: cb.Device, count: int = 1000) -> None:
    random = np.random.default_rng(0)
    position, velocity = random.normal(size=(2, count, 3))
    start = Particles(position, 0.3 * velocity, random.uniform(0, 2 / count, count))
    end = simulate(start, steps=20, dt=0.02, device=device)
    np.testing.assert_allclose(end, simulate_with_numpy(start, steps=20, dt=0.02), atol=1e-4)
    print(f"{count} particles on {device.name} agree with NumPy after 20 steps")


if __name__ == "__main__":
    main(cb.device())
