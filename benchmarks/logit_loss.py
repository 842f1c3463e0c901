"""Say how near the logits of quantised language models are to the float model's, on onnxruntime.

The float model writes the texts itself, by seeded sampling, so no tokeniser is needed. The models
take `input_ids`, and may take `attention_mask`, `position_ids` and a key-value cache.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
from race import table_row

from nnkit.analysis.compare.sqnr import SqnrMeter

TEXTS, TOKENS, LIKELIEST = 4, 96, 40
HEADER = ("Model", "Size", "SQNR", "Mean KL divergence", "The same top token")


def empty_cache(session: onnxruntime.InferenceSession) -> dict[str, np.ndarray]:
    shapes = {x.name: x.shape for x in session.get_inputs() if len(x.shape) == 4}
    return {name: np.zeros((1, own[1], 0, own[3]), np.float32) for name, own in shapes.items()}


def logits(
    session: onnxruntime.InferenceSession, tokens: list[int], cache: dict[str, np.ndarray]
) -> np.ndarray:
    """A row for each token, from one call."""
    ids = np.array([tokens])
    positions = np.arange(len(tokens))[None]
    known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}
    feed = {x.name: (known | cache)[x.name] for x in session.get_inputs()}
    return session.run(["logits"], feed)[0][0].astype(np.float64)


def log_softmax(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows.max(-1, keepdims=True)
    return rows - np.log(np.exp(rows).sum(-1, keepdims=True))


def write_text(session: onnxruntime.InferenceSession, seed: int) -> list[int]:
    rng, tokens = np.random.default_rng(seed), [0]
    while len(tokens) < TOKENS:
        last = logits(session, tokens, empty_cache(session))[-1]
        likeliest = np.argsort(last)[-LIKELIEST:]
        tokens.append(int(rng.choice(likeliest, p=np.exp(log_softmax(last[likeliest])))))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="the float model")
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    chosen = parser.parse_args()
    source = onnxruntime.InferenceSession(chosen.source)
    cache = empty_cache(source)
    texts = [write_text(source, seed) for seed in range(TEXTS)]
    expected = np.concatenate([logits(source, text, cache) for text in texts])
    shares = log_softmax(expected)
    print(table_row(*HEADER), "|---" * len(HEADER) + "|", sep="\n")
    for path in chosen.models:
        session, meter = onnxruntime.InferenceSession(path), SqnrMeter()
        found = np.concatenate([logits(session, text, cache) for text in texts])
        meter.add(expected, found)
        divergence = (np.exp(shares) * (shares - log_softmax(found))).sum(1).mean()
        agreement = np.mean(expected.argmax(1) == found.argmax(1))
        size = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
        figures = f"{meter.parts()[0].sqnr:.1f} dB", f"{divergence:.2f}", f"{agreement:.0%}"
        print(table_row(str(path), f"{size / 1e6:.0f} MB", *figures))


if __name__ == "__main__":
    main()
