"""Find the speech in a clip frame by frame, with Silero's published weights, and compare with the original.

It needs the program espeak-ng, which speaks the clip, and:

    pip install onnxruntime safetensors scipy
    pip install --no-deps silero-vad
"""

import io
import subprocess
import wave
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import onnxruntime
from safetensors.numpy import load_file
from scipy.signal import resample_poly

import einc

RATE, CHUNK, CONTEXT = 16_000, 512, 64
PUBLISHED = Path(distribution("silero-vad").locate_file("silero_vad/data"))


def spoken(text):
    said = subprocess.run(["espeak-ng", "--stdout", text], capture_output=True, check=True).stdout
    with wave.open(io.BytesIO(said)) as clip:
        samples = np.frombuffer(clip.readframes(clip.getnframes()), "<i2") / 32768
        return resample_poly(samples, RATE, clip.getframerate())


def original(sound):
    session = onnxruntime.InferenceSession(PUBLISHED / "silero_vad.onnx")
    padded = np.pad(sound, (CONTEXT, 0))
    state, found = np.zeros((2, 1, 128), np.float32), []
    for at in range(0, len(sound), CHUNK):
        chunk = padded[None, at : at + CONTEXT + CHUNK]
        probability, state = session.run(None, {"input": chunk, "state": state, "sr": np.array(RATE)})
        found.append(probability.item())
    return np.array(found)


pause = np.zeros(RATE)
sound = np.concatenate([pause, spoken("Is anybody there?"), pause, spoken("Only a recurrence."), pause])
sound = (sound + np.random.default_rng(0).normal(scale=0.003, size=len(sound))).astype(np.float32)
sound = np.pad(sound, (0, -len(sound) % CHUNK))

weights = load_file(PUBLISHED / "silero_vad_16k.safetensors")
*convolutions, head = (
    (weights[f"{layer}.weight"], weights[f"{layer}.bias"])
    for layer in ("conv1", "conv2", "conv3", "conv4", "final_conv")
)
lstm = tuple(weights[f"lstm_cell.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))

model = einc.load(Path(__file__).with_suffix(".ein"))
layers = dict(zip(("conv1", "conv2", "conv3", "conv4"), convolutions, strict=True))
listen = model.speech.stream("N", fourier=weights["stft_conv.weight"], **layers, lstm=lstm, head=head)

# The stream keeps the LSTM's state and the end of the last frame. Pieces of any length would do.
probability = np.concatenate([listen(frame) for frame in sound.reshape(-1, CHUNK)])

expected = original(sound)
np.testing.assert_allclose(probability, expected, atol=1e-4)

edges = np.flatnonzero(np.diff(probability > 0.5, prepend=False, append=False))
for start, end in edges.reshape(-1, 2) * CHUNK / RATE:
    print(f"speech from {start:.2f} s to {end:.2f} s")
print(f"largest difference from the original: {np.abs(probability - expected).max():.1e}")
