"""For how many planted faults `diverge` names the right line.

    python benchmarks/planted_faults.py [NUMBER...]

Each fault changes one line of planted_models.py. The answer is right if that is the line that the
report gives for either side. It needs jax, flax, optax and equinox.
"""

from __future__ import annotations

import sys
from pathlib import Path

import hlokit

FILE = Path(__file__).with_name("planted_models.py")
FAULTS = [
    ("resnet", 'padding="SAME"', 'padding="CIRCULAR"'),
    ("resnet", "epsilon=1e-5", "epsilon=1e-3"),
    ("resnet", "nn.relu(y)", "nn.leaky_relu(y)"),
    ("resnet", "x = x + y", "x = x + jax.lax.stop_gradient(y)"),
    ("resnet", "nn.avg_pool(", "nn.max_pool("),
    ("resnet", "x.reshape(len(x), -1)", "x.transpose(0, 3, 1, 2).reshape(len(x), -1)"),
    ("resnet", "5), 0.1)", "5), 0.2)"),
    ("llama", "k = jnp.repeat(k, 2, axis=1)", "k = jnp.tile(k, (1, 2, 1))"),
    ("llama", "scores / 8**0.5", "scores / 32**0.5"),
    ("llama", "[:, None] >= jnp", "[:, None] + 1 >= jnp"),
    ("llama", "-1e30), axis=-1)", "-1e30), axis=-2)"),
    ("llama", "silu(self.gate(x)) * self.up(x)", "silu(self.up(x)) * self.gate(x)"),
    ("llama", "10000.0 **", "500000.0 **"),
    ("llama", "x[..., :4], x[..., 4:]", "x[..., ::2], x[..., 1::2]"),
    ("llama", "x = x + self.o(", "x = h + self.o("),
    ("recurrent", "sigmoid(f + 1)", "sigmoid(f)"),
    ("recurrent", "concatenate([x, h])", "concatenate([h, x])"),
    ("recurrent", "ddof=0", "ddof=1"),
    ("experts", "weights / weights.sum(-1, keepdims=True)", "weights / weights.sum(0)"),
    ("experts", "norm(0.5)", "norm(1.0)"),
]


def captured(text: str, model: str) -> hlokit.Snapshot:
    namespace: dict = {"__name__": "__main__"}
    exec(compile(text, str(FILE), "exec"), namespace)
    return hlokit.jax.capture(*namespace[model]())


def main(*numbers: str) -> None:
    text, healthy, right = FILE.read_text(), {}, 0
    chosen = list(map(int, numbers)) or range(len(FAULTS))
    for at in chosen:
        model, old, new = FAULTS[at]
        if model not in healthy:
            healthy[model] = captured(text, model)
        line = text[: text.index(old)].count("\n") + 1
        found = hlokit.debug.diverge(healthy[model], captured(text.replace(old, new, 1), model))
        named = [each.place.line for each in found.first or ()]
        is_right = line in [each.line for each in named if each]
        right += is_right
        print(f"{at:2} {'right' if is_right else 'WRONG'} line {line}: {new}", flush=True)
        if not is_right:
            print(found, flush=True)
    print(f"{right} of {len(chosen)} lines are right")


if __name__ == "__main__":
    main(*sys.argv[1:])
