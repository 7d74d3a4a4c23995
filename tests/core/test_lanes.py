"""`vmap_last` must give what `jax.vmap` gives, whatever the function does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxdoa.core.lanes import stored, vmap_last

# As many lanes as rows, so that an axis taken for another still has a shape that fits.
SIZE = LANES = 5
SHARED = np.arange(SIZE * SIZE, dtype=np.float32).reshape(SIZE, SIZE) / 7


def halve_until_small(m, v):
    return lax.while_loop(lambda s: s[0] > 0.1, lambda s: (s[0] / 2, s[1] + m), (v @ v, 0 * m))


def shared_until_mixed(m, v):
    """The lanes' differences reach the first part of the state only on the third pass."""
    zero = jnp.float32(0)
    return lax.fori_loop(0, 4, lambda k, s: (s[1], s[2], s[0] + v[k]), (zero, zero, zero))


def loop_in_loop(m, v):
    return lax.fori_loop(0, 3, lambda k, total: total + halve_until_small(m, v * k)[1], m)


OPERATIONS = {
    "broadcast": lambda m, v: m * v + v[:, None] - v[0] + SHARED,
    "compare": lambda m, v: jnp.where((m.real > 0) & (v < 0.5) | (v == v[1]), m, v),
    "clamp": lambda m, v: (lax.clamp(-0.5, v, v[0] ** 2), lax.select(v[0] > 0, v, -v)),
    "arithmetic": lambda m, v: (jnp.abs(v) ** v[0], v**3, v % 0.3, jnp.arctan2(v, 2.0)),
    "unused and constant": lambda m, v: (v, jnp.ones(3), 2.0),
    "matrix product": lambda m, v: (m @ m.T, m.T.conj() @ m[:, :3]),
    "vector products": lambda m, v: (m @ v, v @ m, v @ v, jnp.outer(v, v)),
    "shared products": lambda m, v: (SHARED @ m, m @ SHARED, SHARED @ v),
    "long product": lambda m, v: jnp.tile(m, 3) @ jnp.tile(m, 3).T[:, :2],
    "einsum": lambda m, v: (
        jnp.einsum("ijk,lj->ikl", m[:, :, None] * v[:2], m[:3]),
        jnp.einsum("ij,ij->i", m, m),
        jnp.tensordot(m, m.T),
    ),
    "sums": lambda m, v: (m.sum(), m.sum(0), jnp.tile(m, 3).sum(1), jnp.tile(m, (3, 1)).mean(0)),
    "reductions": lambda m, v: (v.max(), v.argmin(), jnp.cumsum(m, 1), (m.real > 1).any(0)),
    "reshape": lambda m, v: (m.reshape(-1), m.ravel(order="F"), v[None, :, None].squeeze(0)),
    "join": lambda m, v: (jnp.stack([v, SHARED[0]], -1), jnp.concatenate([m, SHARED], -1)),
    "split": lambda m, v: (jnp.split(m, [2], axis=-1), jnp.unstack(m, axis=1)),
    "rearrange": lambda m, v: (m[::-1, 1::2], jnp.roll(v, 2), jnp.pad(m, 1), jnp.diagonal(m)),
    "index": lambda m, v: (m[v.argmax()], m[:, jnp.argsort(v)], jnp.asarray(SHARED)[v.argmax()]),
    "shared index": lambda m, v: lax.dynamic_slice(m, (jnp.int32(1), jnp.int32(4)), (2, 3)),
    "update": lambda m, v: (m.at[v.argmax()].set(0), jnp.zeros(3).at[jnp.arange(5) % 3].add(v)),
    "while": halve_until_small,
    "shared while": lambda m, v: lax.while_loop(
        lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * v), (0, v)
    ),
    "counted loop": lambda m, v: lax.fori_loop(0, SIZE, lambda k, x: x * v[k] + m[k], m[0]),
    "late mixing": shared_until_mixed,
    "loop in loop": loop_in_loop,
    "scan": lambda m, v: lax.scan(lambda c, x: (c + x, c * x), m[0], m, reverse=True),
    "cond": lambda m, v: lax.cond(v[0] > 0, lambda: m, lambda: m.T),
    "nested transforms": lambda m, v: (
        jax.vmap(jnp.dot)(m, m),
        jax.jit(jnp.multiply)(m, 2),
        jax.grad(lambda x: jax.nn.relu(x) @ x)(v),
    ),
    "nested lanes": lambda m, v: vmap_last(lambda column: column @ column * v)(m),
    "library calls": lambda m, v: (jnp.fft.fft(m), jnp.linalg.inv(m + 9 * np.eye(SIZE))),
    "stored": lambda m, v: stored(m * v),
}


def inputs():
    rng = np.random.default_rng(0)
    real, imaginary = rng.normal(size=(2, SIZE, SIZE, LANES)).astype(np.float32)
    return real + 1j * imaginary, rng.normal(size=(SIZE, LANES)).astype(np.float32)


def assert_same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", OPERATIONS)
def test_matches_vmap(name):
    function = OPERATIONS[name]
    both = jax.jit(lambda *x: (vmap_last(function)(*x), jax.vmap(function, -1, -1)(*x)))
    assert_same(*both(*inputs()))


def test_gradient_matches_vmap():
    def function(m, v):
        return jnp.abs(stored(m) @ m @ v + jnp.tile(m, 3).sum(1)) + shared_until_mixed(m, v)[0]

    def slope(mapped):
        return jax.jit(jax.grad(lambda m, v: mapped(m, v).sum(), (0, 1)))(*inputs())

    assert_same(slope(vmap_last(function)), slope(jax.vmap(function, -1, -1)))


def test_nan_stays_in_its_lane():
    m, v = inputs()
    v[0, 2] = np.nan
    last, _ = vmap_last(halve_until_small)(m, v)
    assert np.isnan(last).tolist() == [False, False, True, False, False]
    assert np.nanmax(last) <= 0.1
