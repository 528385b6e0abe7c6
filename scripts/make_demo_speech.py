"""Synthesise the demo's speech: `python scripts/make_demo_speech.py`.

Needs `pip install piper-tts huggingface_hub`. The three voices of rhasspy/piper-voices are built
on public-domain recordings. Each sentence goes to one voice.
"""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

HERE = Path(__file__).parent
DESTINATION = HERE.parent / "dsense" / "data" / "demo"
RATE_HZ = 16_000
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}


def main() -> None:
    sentences = (HERE / "demo_sentences.txt").read_text(encoding="utf-8").splitlines()
    for first, (name, file) in enumerate(VOICES.items()):
        voice = PiperVoice.load(
            hf_hub_download("rhasspy/piper-voices", file),
            hf_hub_download("rhasspy/piper-voices", f"{file}.json"),
        )
        (DESTINATION / name).mkdir(parents=True, exist_ok=True)
        for number in range(first, len(sentences), len(VOICES)):
            chunks = [chunk.audio_float_array for chunk in voice.synthesize(sentences[number])]
            speech = soxr.resample(np.concatenate(chunks), voice.config.sample_rate, RATE_HZ)
            speech = np.pad(0.5 * speech / np.abs(speech).max(), RATE_HZ // 5)
            path = DESTINATION / name / f"{number:02d}.ogg"
            soundfile.write(path, speech, RATE_HZ, "VORBIS", compression_level=0.6)


if __name__ == "__main__":
    main()
