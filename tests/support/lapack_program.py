"""A JAX program that calls every LAPACK target.

python lapack_program.py FOLDER     records it; tests/data/lapack/ is from jaxlib 0.4.13
"""

import gzip
import sys
from pathlib import Path

import numpy as np


def matrices(dtype, dimensions):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *dimensions))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def linear_algebra(a):
    import jax
    from jax import numpy as jnp
    from jax.lax import linalg

    eye, tall, wide = jnp.eye(a.shape[-1], dtype=a.dtype), a[..., :2], a[..., :2, :]
    one = a.reshape(-1, *eye.shape)[0] + 4 * eye
    results = [
        linalg.cholesky(a @ jnp.swapaxes(a, -1, -2).conj() + eye),
        linalg.triangular_solve(one, one[:, :2], left_side=True, lower=True, unit_diagonal=True),
        linalg.triangular_solve(one, one[:2], transpose_a=True, conjugate_a=True),
        *(linalg.lu(tall), linalg.qr(tall), linalg.qr(wide, full_matrices=False)),
        *(linalg.svd(tall), linalg.svd(wide, full_matrices=False), linalg.svd(a, compute_uv=False)),
        *(linalg.eigh(a, lower=False, symmetrize_input=False), linalg.eig(a), linalg.schur(a)),
        *(linalg.hessenberg(a), linalg.tridiagonal(a), linalg.tridiagonal(a, lower=False)),
        *(jnp.fft.fft(a), jnp.fft.ifft2(a), jnp.fft.rfft2(a.real), jnp.fft.irfft(a + 0j, 5)),
    ]
    if hasattr(linalg, "ormqr"):  # jaxlib 0.4 has none of these
        diagonals = one[0].at[0].set(0), jnp.diag(one), one[-1].at[-1].set(0)
        results += [
            linalg.qr(tall, pivoting=True),
            linalg.svd(a, algorithm=linalg.SvdAlgorithm.QR),
            linalg.tridiagonal_solve(*diagonals, one),
            linalg.ormqr(a, a[..., 0] / 9, a, transpose=True),
        ]
    return jax.tree_util.tree_leaves(results)


def record(folder):
    import jax
    from jaxlib.xla_extension import HloPrintOptions

    jax.config.update("jax_enable_x64", True)
    options = HloPrintOptions.short_parsable()
    for dtype, dimensions in (("float32", (2, 4, 4)), ("complex128", (3, 3))):
        argument = matrices(dtype, dimensions)
        lowered = jax.jit(linear_algebra).lower(argument)
        text = lowered.compiler_ir("hlo").as_hlo_module().to_string(options)
        (folder / f"{dtype}.hlo.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
        np.savez_compressed(folder / f"{dtype}.npz", argument, *lowered.compile()(argument))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
