"""The heat equation on a square whose edges are held at zero, stepped by a replayed graph."""

import numpy as np

import cubelet as cb

RATE = 0.2  # The explicit scheme is stable up to 0.25.
STEPS_A_REPLAY = 20


@cb.kernel
def diffuse(u: cb.Tensor, inside: cb.Tensor):
    """`inside` is a view of the next grid that leaves out its edges."""
    i, j = cb.position()
    centre = u[i + 1, j + 1]
    around = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
    inside[i, j] = centre + RATE * (around - 4 * centre)


def solve(start: np.ndarray, replays: int, device: cb.Device) -> np.ndarray:
    u = cb.asarray(start, cb.f32, device)
    spare = cb.zeros_like(u)
    with cb.graph() as advance:
        for source, target in [(u, spare), (spare, u)] * (STEPS_A_REPLAY // 2):
            inside = target[1:-1, 1:-1]
            diffuse.over(inside.shape)(source, inside)
    for _ in range(replays):
        advance()
    return u.numpy()


def main(device: cb.Device, side: int = 256) -> None:
    # A product of sines keeps its shape, and each step scales it by a known factor.
    angles = np.linspace(0, np.pi, side)
    start = np.outer(np.sin(2 * angles), np.sin(3 * angles))
    factor = 1 - 4 * RATE * (np.sin(angles[1]) ** 2 + np.sin(1.5 * angles[1]) ** 2)
    replays = side // 8
    steps = replays * STEPS_A_REPLAY
    np.testing.assert_allclose(solve(start, replays, device), start * factor**steps, atol=1e-4)
    print(f"{steps} steps on {device.name} agree with the exact decay, to {factor**steps:.3f}")


if __name__ == "__main__":
    main(cb.device())
