"""Clean a noisy picture of a ring with two loops, and watch a classifier grow surer along the way."""

from pathlib import Path

import numpy as np

import einc

i, j = np.abs(np.mgrid[-1:1:48j, -1:1:48j])
radius = np.hypot(i, j)
masks = {"disc": radius < 0.8, "ring": (radius > 0.4) & (radius < 0.8), "cross": np.minimum(i, j) < 0.25}
shapes = np.where(list(masks.values()), 1.0, -1.0)
image = shapes[1] + np.random.default_rng(0).normal(scale=1.5, size=radius.shape)

# The weights are set by hand: heat flow, a blur with gain, and one template for each class.
diffuse = 0.2 * np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
sharpen = np.full((3, 3), 0.3)
classes = 0.3 * shapes

model = einc.load(Path(__file__).with_suffix(".ein"))
restored, probabilities = model.restore(image, diffuse, sharpen, classes)

for noisy, clean in zip(image[::2], restored[::2], strict=True):
    print(*("".join(np.where(row > 0, "#", " ")) for row in (noisy, clean)), sep=" | ")
for point, row in zip(("image", "first loop", "second loop"), probabilities, strict=True):
    print(f"{point:12}", *(f"{name} {p:.3f}" for name, p in zip(masks, row, strict=True)), sep="  ")
