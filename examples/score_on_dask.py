"""Score the held-out digits on a Dask cluster.

python examples/score_on_dask.py [SCHEDULER_ADDRESS]

Without an address, it starts a cluster of two processes on this machine.
"""

import sys
from pathlib import Path

import numpy as np
from dask.distributed import Client

import nnkit

HERE = Path(__file__).parent
BATCH = 32


def classify(images: np.ndarray, session: nnkit.Session) -> np.ndarray:
    return session.run([images])[0].argmax(1)


def score(client: Client) -> None:
    images, labels = np.load(HERE / "held_out.npz")["image"], np.load(HERE / "held_out_labels.npy")
    batches = [images[start : start + BATCH] for start in range(0, len(images), BATCH)]

    # Dask runs a task on each core, so one thread is enough. A worker unpickles the session once.
    session = client.scatter(nnkit.Session(HERE / "digits.onnx", threads=1), broadcast=True)
    digits = np.concatenate(client.gather(client.map(classify, batches, session=session)))
    print(f"{(digits == labels).sum()} of {len(labels)} digits are right")


if __name__ == "__main__":
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(sys.argv[1]) if sys.argv[1:] else Client(**local) as client:
        score(client)
