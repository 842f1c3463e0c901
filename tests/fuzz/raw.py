"""Mutations that know nothing of a file's structure."""

import re

from fuzz import values

_TOKEN = re.compile(rb'"[^"\n]*"|-?\d+(?:\.\d+)?|\w+|\S')


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        if not data:
            break
        kind, at, length = rng.random(), rng.randrange(len(data)), rng.randint(1, 16)
        if kind < 0.5:  # small bytes are mostly sizes, indices and tags
            tried = (rng.randrange(len(data)) for _ in range(8))
            at = next((place for place in tried if 0 < data[place] < 24), at)
            data[at] = values.integer(rng, data[at]) & 0xFF
        elif kind < 0.65:
            data[at] ^= 1 << rng.randrange(8)
        elif kind < 0.85:
            at -= at % 4
            old = int.from_bytes(data[at : at + 4], "little", signed=True)
            data[at : at + 4] = values.integer(rng, old, 32).to_bytes(4, "little", signed=True)
        elif kind < 0.89:
            del data[at:]
        elif kind < 0.93:
            del data[at : at + length]
        else:
            other = rng.randrange(len(data))
            data[at : at + length * rng.randrange(2)] = data[other : other + length]
    return bytes(data)


def mutate_text(rng, text):
    """Changes a number, a string, a word or a bracket."""
    tokens = list(_TOKEN.finditer(text))
    numbers = [
        token for token in tokens if token[0][-1:].isdigit() and token[0][:1] in b"-0123456789"
    ]
    token = rng.choice(numbers if numbers and rng.random() < 0.5 else tokens)
    if token in numbers:
        new = str(values.integer(rng) if rng.random() < 0.8 else values.real(rng)).encode()
    elif token[0].startswith(b'"') and rng.random() < 0.5:
        new = f'"{values.name(rng)}"'.encode()
    else:
        new = rng.choice([b"", rng.choice(tokens)[0], rng.choice(tokens)[0], token[0] * 3000])
    return text[: token.start()] + new + text[token.end() :]
