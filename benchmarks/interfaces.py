"""One table of every feature through Python, the command line and HTTP. Needs Linux.

python -m benchmarks.interfaces DATA_DIR [FEATURE ...] [--size N] [--work DIR]
"""

import argparse
import http.client
import json
import os
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import malstm
from benchmarks.inputs import write_inputs
from benchmarks.jobs import JOBS, Job, build_index
from benchmarks.processes import run_python, run_server

CONNECTION_COUNT = 2


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_warm_seconds(function: Callable[[], object]) -> float:
    """Return the median duration of the calls that start within half a second."""
    durations = [measure_seconds(function)]
    while sum(durations) < 0.5:
        durations.append(measure_seconds(function))
    return sorted(durations)[len(durations) // 2]


def load_texts(name: str) -> list[str]:
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def measure_python_calls(job: Job) -> None:
    """Run in a new process, so that the first call includes the imports and loading."""
    texts, loaded_sources = load_texts(job.input_name), []

    def run_cold_call() -> None:
        loaded_sources.append(job.load_source())
        job.run_in_python(loaded_sources[0], texts)

    print(
        measure_seconds(run_cold_call),
        measure_warm_seconds(lambda: job.run_in_python(loaded_sources[0], texts)),
    )


def measure_http_requests(job: Job, options: list[str]) -> tuple[float, float]:
    """Time a new server. Bodies are serialized beforehand, and responses are not parsed."""
    bodies = [
        json.dumps(body, ensure_ascii=False).encode()
        for body in job.create_bodies(load_texts(job.input_name))
    ]
    with run_server("malstm", "serve", "--port", "0", *options) as (url, _):
        connections = [
            http.client.HTTPConnection(url.removeprefix("http://")) for _ in range(CONNECTION_COUNT)
        ]

        def send_requests(connection_index: int) -> None:
            for body in bodies[connection_index::CONNECTION_COUNT]:
                connections[connection_index].request(
                    "POST", job.route, body, {"Content-Type": "application/json"}
                )
                with closing(connections[connection_index].getresponse()) as response:
                    response_body = response.read()
                if response.status != 200:
                    raise SystemExit(f"{job.route} returned {response_body[:300]!r}")

        def send_all_requests() -> object:
            return (
                list(executor.map(send_requests, range(CONNECTION_COUNT)))
                if bodies[1:]
                else send_requests(0)
            )

        with ThreadPoolExecutor(CONNECTION_COUNT) as executor:
            return measure_seconds(send_all_requests), measure_warm_seconds(send_all_requests)


def remove_outputs() -> None:
    """Commands do not replace an existing output directory by default."""
    for directory in Path().glob("out-*"):
        shutil.rmtree(directory)


def measure_job(job: Job) -> list[str]:
    def create_empty_cache() -> dict[str, str]:  # So that a cold `distill` runs its teacher.
        return {"MALSTM_CACHE": tempfile.mkdtemp(dir=".")}

    remove_outputs()
    script = f"import benchmarks.interfaces as i; i.measure_python_calls(i.JOBS[{JOBS.index(job)}])"
    cold_seconds, warm_seconds = map(
        float, run_python("-c", script, **create_empty_cache()).output.split()
    )
    remove_outputs()
    source_options = ["--index" if job.uses_index else "--model", job.source] if job.source else []
    command = run_python(
        "-m",
        "malstm",
        *job.command,
        *([] if job.uses_index else source_options),
        "--quiet",
        **create_empty_cache(),
    )
    http_cells = (
        [format_duration(seconds) for seconds in measure_http_requests(job, source_options)]
        if job.route
        else ["", ""]
    )
    durations = [
        format_duration(seconds) for seconds in (cold_seconds, warm_seconds, command.seconds)
    ]
    return [
        job.feature,
        job.input_description,
        *durations,
        f"{command.peak_megabytes:,.0f}",
        *http_cells,
    ]


def format_duration(value: float) -> str:
    unit, factor = ("s", 1) if value >= 0.1 else ("ms", 1e3) if value >= 1e-4 else ("µs", 1e6)
    return f"{float(f'{value * factor:.2g}'):g} {unit}"


def prepare_inputs(data_directory: Path, size: int) -> None:
    """Write the inputs, a model with a classifier and two indexes, and compile the kernels."""
    Path("data").symlink_to(data_directory)
    write_inputs(data_directory, Path(), size)
    malstm.train(data_directory / "sick/SICK_train.txt", classifier=True, epochs=1).save(
        "classifier"
    )
    for directory, name in (("small-index", "queries"), ("large-index", "en")):
        build_index(None, load_texts(name), directory)
    malstm.Index.load("small-index").search("warm")
    malstm.deduplicate(load_texts("queries"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("features", nargs="*")
    parser.add_argument("--size", type=int, default=1_000_000, help="the number of texts")
    parser.add_argument("--work", type=Path, help="keep the inputs here for the next run")
    arguments = parser.parse_args()
    data_directory, paths = arguments.data.resolve(), [str(Path(__file__).parents[1]), *sys.path]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    with tempfile.TemporaryDirectory() as directory:
        (working_directory := arguments.work or Path(directory)).mkdir(exist_ok=True)
        os.chdir(working_directory)
        if not Path("large-index").exists():
            prepare_inputs(data_directory, arguments.size)
        print("| | Input | Python, cold | warm | Command | its MB | HTTP, cold | warm |")
        print("|---" * 8 + "|")
        for job in JOBS:
            if job.feature in arguments.features or not arguments.features:
                print("|", " | ".join(measure_job(job)), "|", flush=True)


if __name__ == "__main__":
    main()
