"""A mutated file gives a result or a `MalstmError`. MALSTM_FUZZ sets the iteration count."""

import contextlib
import gzip
import io
import json
import os
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import malstm
from malstm.data.reading import open_texts, stream_pairs
from malstm.data.source_table import load_source_table
from malstm.data.writing import table_writer
from malstm.errors import MalstmError
from tests.data.test_reading import VARIANTS

ITERATION_COUNT = int(os.environ.get("MALSTM_FUZZ", 100))
NAMES = ["id", "sentence1", "sentence2", "label"]
ROWS = [
    (1, "It rains, I think.", "今天下雨", 0.5),
    (2, 'Say "no".', "Café\nopen", 1),
    (3, "a", "b", 0),
]
MUTATION_BYTES = [
    *b'\0 " , ; \t \r \n [ ] { } \xff \xff\xfe \\ud800 null 1e999 [] {} 9999999999'.split(b" "),
    b"",
]
VALUES = [
    None,
    True,
    -1,
    0,
    1e-320,
    1e308,
    10**400,
    float("nan"),
    "",
    "\ud800",
    [],
    [[]],
    {},
    {"a": 1},
]


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        offset = rng.randint(0, len(content))
        noise = rng.choice(
            [*MUTATION_BYTES, rng.randbytes(2), content[rng.randint(0, offset) : offset]]
        )
        content[offset : offset + rng.choice([0, 1, 1, 5, 40])] = noise
    return bytes(content)


def mutate_json(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    (value := value.copy())[key] = mutate_json(value[key], rng)
    return value


def mutate_table(name, content, rng):
    if name.endswith(".gz") and rng.random() < 0.5:
        return gzip.compress(mutate_bytes(gzip.decompress(content), rng))
    if name.endswith(".json") and rng.random() < 0.5:
        return json.dumps(mutate_json(json.loads(content), rng)).encode()
    if not name.endswith(".xlsx"):
        return mutate_bytes(content, rng)
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as new,
    ):
        for member in old.namelist():
            should_mutate = rng.random() < (0.7 if "sheet1" in member else 0.1)
            new.writestr(
                member, mutate_bytes(old.read(member), rng) if should_mutate else old.read(member)
            )
    return out.getvalue()


def copy_texts(path, out):
    with open_texts(path, column=1) as (table, column), table_writer(out, table.names) as write:
        for rows in table.batches():
            assert len(table.texts(rows, column)) == len(rows)
            write(rows)


def copy_records(path, output_path, rng):
    source = load_source_table(path, column=1)
    with source.open_writer(output_path) as write:
        write(range(len(source)), rng.choice([None, {"added": source.texts}]))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "jsonl", "json", "parquet", "xlsx"])
def test_mutated_table_is_read_or_rejected(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(os, "fsync", id)
    required_module = {"parquet": "pyarrow.parquet", "xlsx": "openpyxl"}.get(suffix)
    outputs = [
        "csv",
        "jsonl",
        *[suffix] * bool(required_module and pytest.importorskip(required_module)),
    ]
    path, rng = tmp_path / f"in.{suffix}", random.Random(0)
    if suffix == "json":
        path.write_text(json.dumps([dict(zip(NAMES, row, strict=True)) for row in ROWS]))
    else:
        with table_writer(path, NAMES) as write:
            write(ROWS)
    original_bytes, outcomes = path.read_bytes(), set()
    for _ in range(ITERATION_COUNT // (5 if required_module else 1)):
        path.write_bytes(mutate_table(path.name, original_bytes, rng))
        for read_file in (
            lambda: malstm.read_pairs(path),
            lambda: copy_records(path, tmp_path / f"out.{rng.choice([*outputs, suffix])}", rng),
            lambda: list(stream_pairs(path, header=rng.choice([None, True, False]))),
            lambda: copy_texts(path, tmp_path / f"out.{rng.choice(outputs)}"),
        ):
            try:
                read_file()
                outcomes.add("read")
            except MalstmError:
                outcomes.add("rejected")
    assert outcomes == {"read", "rejected"}


def test_mutated_csv_variant_is_read_or_rejected(write_file):
    rng, forms = (
        random.Random(0),
        [f.encode() if isinstance(f, str) else f for f in VARIANTS.values()],
    )
    for _ in range(2 * ITERATION_COUNT):
        with contextlib.suppress(MalstmError):
            assert (
                1 <= len(malstm.read_pairs(write_file(mutate_bytes(rng.choice(forms), rng)))) <= 64
            )


def mutate_model_file(directory, name, rng):
    path = directory / name
    if rng.random() < 0.3:
        path.write_bytes(mutate_bytes(path.read_bytes(), rng))
    elif name.endswith(".json"):
        path.write_text(json.dumps(mutate_json(json.loads(path.read_bytes()), rng)))
    else:
        arrays = load_file(path)
        key = rng.choice(sorted(arrays))
        array, dtype = arrays[key], rng.choice(["f2", "f8", "i1", "u8", "?", "c8"])
        with np.errstate(all="ignore"):
            invalid = [array.T, array[1:], array[..., 1:], array.ravel()[0], array.astype(dtype)]
            invalid += [array * rng.choice([0, -1, 1e30, np.inf]), np.repeat(array, 2, -1)]
        other = rng.choice([key] * 5 + ["x", "weights.x", "document_" + key])
        save_file(arrays | {other: np.array(rng.choice(invalid), order="C")}, path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_mutated_model_is_loaded_or_rejected(tmp_path, name):
    # The format-1 fixture has no checksums, so the mutations reach the validation itself.
    shutil.copytree(Path(__file__).parents[1] / "saved/model-1", directory := tmp_path / "model")
    original_bytes, rng, rejected = (directory / name).read_bytes(), random.Random(0), 0
    for _ in range(ITERATION_COUNT):
        (directory / name).write_bytes(original_bytes)
        mutate_model_file(directory, name, rng)
        try:
            model = malstm.load(directory)
        except MalstmError:
            rejected += 1
            continue
        assert np.isfinite(model.score(["the man", ""], ["会员 zxqv", "a"])).all()
        assert not model.classifier or np.isfinite(model.class_probabilities("a", "man")).all()
        assert repr(model)
        assert model.score_to_distance(model.scale[1]) >= 0
    assert rejected > ITERATION_COUNT / 3
