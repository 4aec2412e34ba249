"""Encoding throughput of the bundled model and its baselines, from raw text.

python -m benchmarks.speed DATA_DIR
"""

import sys
from pathlib import Path

import malstm
from benchmarks import baselines


def main(data_directory: Path) -> None:
    english = baselines.read_stsb_sentences(data_directory)
    chinese = malstm.read_pairs(data_directory / "zh/lcqmc/dev.txt").a
    paragraphs = [" ".join(english[start : start + 15]) for start in range(0, 15_000, 15)]
    # Name: (loader, stride with which the texts are sampled).
    encoders = {
        "malstm": (lambda: malstm.load().encode, 1),
        "model2vec": (lambda: baselines.load_model2vec().encode, 1),
        "WordLlama": (baselines.load_wordllama, 1),
        "all-MiniLM-L6-v2, int8 ONNX": (baselines.load_minilm_int8, 8),
        "all-MiniLM-L6-v2, sentence-transformers": (
            lambda: baselines.load_transformer(baselines.MINILM),
            32,
        ),
    }
    print("| Texts a second | English | Chinese | Paragraphs | One a call |\n" + "|---" * 5 + "|")
    for name, (load_encoder, stride) in encoders.items():
        encode, rates, repeats = load_encoder(), [], 7 if stride == 1 else 2
        for texts in (english[::stride], chinese[::stride], paragraphs[::stride]):
            rates.append(len(texts) / baselines.measure_min_seconds(lambda: encode(texts), repeats))  # noqa: B023
        single_texts = english[:: 15 * stride]
        seconds = baselines.measure_min_seconds(
            lambda: [encode([text]) for text in single_texts],  # noqa: B023
            repeats,
        )
        rates.append(len(single_texts) / seconds)
        print(
            f"| {name} |",
            " | ".join(f"{float(f'{rate:.3g}'):,.0f}" for rate in rates),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
