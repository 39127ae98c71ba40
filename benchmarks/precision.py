"""`hlo precision` on distilbert/distilgpt2 in bf16, against `hlo run` of the same snapshot.

    python benchmarks/precision.py FOLDER [TOKENS]

It needs jax, huggingface_hub, safetensors and tokenizers<1, and leaves the snapshot in FOLDER.
"""

from __future__ import annotations

import functools
import inspect
import multiprocessing
import sys
from pathlib import Path

from measure import process, show

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS = 6, 12
HLO = ("-c", "from hlokit.cli.main import main; main()")


def logits(weights, tokens, layers=LAYERS, exact_gelu=()):
    """More layers than the model has read its weights again. It wants GELU by `tanh`."""
    import jax
    import jax.numpy as jnp

    def dense(name, x):
        with jax.named_scope(name.rpartition(".")[2]):
            return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name, x):
        with jax.named_scope(name.rpartition(".")[2]):
            centred = x - x.mean(-1, keepdims=True)
            scale = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
            return centred * scale * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attention(name, x):
        q, k, v = dense(f"{name}.c_attn", x).reshape(len(x), 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = jnp.where(jnp.tri(len(x), dtype=bool), q @ k.mT / q.shape[-1] ** 0.5, -jnp.inf)
        mixed = (jax.nn.softmax(scores) @ v).swapaxes(0, 1)
        return dense(f"{name}.c_proj", mixed.reshape(x.shape))

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for at in range(layers):
        layer = f"h.{at % LAYERS}"
        with jax.named_scope(f"h.{at}"):
            normal = norm(f"{layer}.ln_1", x)
            with jax.named_scope("attn"):
                update = attention(f"{layer}.attn", normal)
            normal = norm(f"{layer}.ln_2", x := x + update)
            with jax.named_scope("mlp"):
                hidden = dense(f"{layer}.mlp.c_fc", normal)
                hidden = jax.nn.gelu(hidden, approximate=at not in exact_gelu)
                update = dense(f"{layer}.mlp.c_proj", hidden)
            x += update
    x = norm("ln_f", x)
    with jax.named_scope("lm_head"):
        return x @ weights["wte.weight"].T


def write_snapshot(path: Path, length: int, dtype: str = "bfloat16", **options) -> None:
    import jax.numpy as jnp
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    import hlokit.jax

    stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
    weights = {
        name.removeprefix("transformer."): jnp.asarray(array, dtype)
        for name, array in stored.items()
    }
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokens = tokenizer.encode(inspect.getsource(inspect)).ids[:length]
    model = functools.partial(logits, **options)
    hlokit.save(hlokit.jax.capture(model, weights, jnp.array(tokens)), path)


def main(folder: str, length: str = "128") -> None:
    path = Path(folder, f"distilgpt2.{length}.pb")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():  # in a process of its own, whose memory is not counted below
        writer = multiprocessing.Process(target=write_snapshot, args=(path, int(length)))
        writer.start()
        writer.join()
    seconds, peak = process(*HLO, "precision", path)
    run_seconds, run_peak = process(*HLO, "run", path)
    show(f"precision over run, {length} tokens: time", seconds, run_seconds)
    show(f"precision over run, {length} tokens: memory", peak / 2**20, run_peak / 2**20, "MiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
