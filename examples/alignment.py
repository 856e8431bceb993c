"""Find where a damaged DNA read came from among 256 genomes, and print the alignment."""

from pathlib import Path

import numpy as np

import einc

alignment = einc.load(Path(__file__).with_suffix(".ein"))

genomes = np.random.default_rng(0).choice(np.frombuffer(b"ACGT", np.uint8), size=(256, 5000))
original = genomes[77, 3000:3070].tobytes()
read = np.frombuffer(
    original[:15] + b"NN" + original[15:35] + original[39:55] + b"N" + original[56:], np.uint8
)

genome, (score, i, j) = alignment.search(read, genomes)

top = "".join(chr(read[at]) if at >= 0 else "-" for at in i)
bottom = "".join(chr(genomes[genome, at]) if at >= 0 else "-" for at in j)
print(f"genome {genome}, positions {j[0]} to {j[-1]}, score {score}")
print(top, "".join("|" if a == b else " " for a, b in zip(top, bottom, strict=True)), bottom, sep="\n")
