"""Clean ten seconds of stereo sound: notch out mains hum, and limit a passage that is too loud."""

from pathlib import Path

import numpy as np

import einc

audio = einc.load(Path(__file__).with_suffix(".ein"))

rate = 48_000
t = np.arange(10 * rate) / rate
tones = np.where(t < 8, 0.1, 0.8) * np.sin(2 * np.pi * np.array([[440], [660]]) * t)
sound = tones + sum(0.2 / k * np.sin(2 * np.pi * 50 * k * t) for k in (1, 2, 3))

cleaned = audio.clean(sound, rate)

# One second of the left channel, so that each bin of its spectrum is one hertz.
before, after = (np.abs(np.fft.rfft(each[0, rate : 2 * rate])) for each in (sound, cleaned))
decibels = {hertz: 20 * np.log10(after[hertz] / before[hertz]) for hertz in (50, 100, 150, 440)}
for hertz, change in decibels.items():
    print(f"{hertz} Hz: {change:+.1f} dB")
print(f"peak before: {np.abs(sound).max():.2f}, after: {np.abs(cleaned).max():.2f}")
