"""A sparse matrix in CSR form times a vector, with one plane for each row."""

import numpy as np
from scipy import sparse

import cubelet as cb

UNITS = 128


@cb.kernel
def multiply(starts: cb.Tensor, columns: cb.Tensor, values: cb.Tensor, x: cb.Tensor, y: cb.Tensor):
    planes = cb.CUBE_DIM // cb.PLANE_DIM
    for row in range(cb.CUBE_POS * planes + cb.PLANE_POS, len(y), cb.CUBE_COUNT * planes):
        total = 0.0
        for k in range(starts[row] + cb.UNIT_POS_PLANE, starts[row + 1], cb.PLANE_DIM):
            total += values[k] * x[columns[k]]
        total = cb.plane_sum(total)
        if cb.plane_elect():
            y[row] = total


def main(device: cb.Device, rows: int = 20_000) -> None:
    random = np.random.default_rng(0)
    matrix = sparse.random_array((rows, rows), density=40 / rows, dtype=np.float32, rng=random)
    matrix, x = matrix.tocsr(), random.random(rows, np.float32)
    arrays = matrix.indptr, matrix.indices, matrix.data, x
    y = cb.empty(rows, cb.f32, device)
    multiply[cb.cdiv(rows, 16), UNITS](*(cb.asarray(a, device=device) for a in arrays), y)
    np.testing.assert_allclose(y.numpy(), matrix @ x, rtol=1e-5)
    print(f"{matrix.nnz:,} products on {device.name} agree with SciPy")


if __name__ == "__main__":
    main(cb.device())
