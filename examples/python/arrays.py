"""Instance norm of channels-last images, and batch norm of data that comes in chunks."""

import numpy as np

import normkit

rng = np.random.default_rng(0)

images = rng.normal(100, 20, (2, 32, 32, 3)).astype(np.float32)
normkit.instance_norm(images, channel_axis=-1, activation=("clamp", -2, 2), out=images)
print("clamped images range from", images.min(), "to", images.max())

# An offset of a million does not blur the statistics, however the rows are divided.
chunks = [rng.normal(1e6, 1, (rows, 4)).astype(np.float32) for rows in (1000, 0, 37)]
op = normkit.Op("batch")
moments = normkit.merge_moments(normkit.measure(op, chunk) for chunk in chunks)
normalized = [normkit.forward(op, chunk, given_moments=moments) for chunk in chunks]
print("standard deviation of each column:", np.concatenate(normalized).std(axis=0).round(4))
