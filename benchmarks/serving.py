"""Load tests of `malstm serve`, and of MiniLM (int8 ONNX) behind the same application. Needs wrk.

Run as: python -m benchmarks.serving DATA_DIR [--model DIR] [--seconds 60]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import psutil

import malstm
from benchmarks.baselines import load_minilm_int8
from benchmarks.processes import run_server
from malstm.cli.console import show_log_messages
from malstm.server.running import serve
from malstm.server.settings import MAX_TEXTS, Settings

BATCH_SIZE = 32
_WRK_SCRIPT = """
local requests, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
  end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3, e.connect + e.read + e.write + e.status + e.timeout)
end
"""


class LoadResult(NamedTuple):
    rate: float
    median: float
    p99: float
    errors: float

    def __str__(self) -> str:
        return (
            f"{self.rate:8,.1f} requests/s  median {self.median:6.1f} ms  "
            f"p99 {self.p99:6.1f} ms  {self.errors:.0f} errors"
        )


def run_load_test(
    url: str, bodies: Sequence[Any], connection_count: int, seconds: int
) -> LoadResult:
    with tempfile.TemporaryDirectory() as directory:
        script, bodies_path = Path(directory, "load.lua"), Path(directory, "bodies")
        script.write_text(_WRK_SCRIPT)
        bodies_path.write_text("".join(json.dumps(body) + "\n" for body in bodies))
        options = ["-t1", f"-c{connection_count}", f"-d{seconds}s", "--timeout=10s", f"-s{script}"]
        output = subprocess.check_output(["wrk", *options, url, "--", bodies_path], text=True)
    return LoadResult(*map(float, output.splitlines()[-1].split()))


def serve_minilm() -> None:
    """Serve MiniLM through the same application. Token counting is skipped, in its favor."""
    encode = load_minilm_int8()
    mock_model = SimpleNamespace(
        dimensions=384,
        encode=lambda texts, side: encode(texts),
        scale=(0.0, 1.0),
        threshold=None,
        tied=True,
        score=lambda a, b: float(encode([a, b]).prod(axis=0).sum()),
        tokenizer=SimpleNamespace(encode=lambda texts: SimpleNamespace(ids=())),
    )
    with show_log_messages(quiet=False):
        serve(mock_model, None, Settings(port=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument(
        "--seconds", type=int, default=60, help="of the first test; the others take a tenth each"
    )
    arguments = parser.parse_args()
    long_seconds, short_seconds = arguments.seconds, max(arguments.seconds // 10, 1)
    pairs = malstm.read_pairs(arguments.data / "stsb" / "sts-test.csv")
    pair_bodies = [{"a": a, "b": b} for a, b in zip(pairs.a, pairs.b, strict=True)]
    texts = random.Random(0).sample(pairs.a + pairs.b, 2 * len(pairs))
    batch_bodies = [
        {"input": texts[start : start + BATCH_SIZE], "encoding_format": "base64"}
        for start in range(0, len(texts) - BATCH_SIZE, BATCH_SIZE)
    ]

    model = ["--model", arguments.model] if arguments.model else []
    with (
        run_server("malstm", "serve", "--port", "0", *model) as (url, pid),
        ThreadPoolExecutor() as executor,
    ):
        score_url, embeddings_url = f"{url}/v1/score", f"{url}/v1/embeddings"
        pair_test, megabytes = (
            executor.submit(run_load_test, score_url, pair_bodies, 16, long_seconds),
            [],
        )
        for _ in range(6):
            time.sleep(long_seconds / 6)
            megabytes.append(f"{psutil.Process(pid).memory_info().rss / 1e6:.0f}")
        print(f"malstm, one pair, {long_seconds} s      ", pair_test.result())
        print("  resident MB, at each sixth:", *megabytes)
        malstm_result = run_load_test(embeddings_url, batch_bodies, 4, short_seconds)
        print(f"malstm, {BATCH_SIZE} texts            ", malstm_result)
        large_batch_test = executor.submit(
            run_load_test, embeddings_url, [{"input": texts[:MAX_TEXTS]}], 2, short_seconds
        )
        print(
            "malstm, one pair            ", run_load_test(score_url, pair_bodies, 1, short_seconds)
        )
        print(f"  meanwhile, {MAX_TEXTS:,} texts    ", large_batch_test.result())
    with run_server("benchmarks.serving", "minilm") as (url, _):
        print(
            "MiniLM, one pair            ",
            run_load_test(f"{url}/v1/score", pair_bodies, 16, short_seconds),
        )
        minilm_result = run_load_test(f"{url}/v1/embeddings", batch_bodies, 4, short_seconds)
        print(f"MiniLM, {BATCH_SIZE} texts            ", minilm_result)
    print(f"batches of {BATCH_SIZE}: {malstm_result.rate / minilm_result.rate:.1f} times MiniLM")


if __name__ == "__main__":
    serve_minilm() if sys.argv[1:] == ["minilm"] else main()
