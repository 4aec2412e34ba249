"""Public datasets: their licenses, and downloads verified against pinned checksums."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from malstm.errors import InputError, StorageError, import_optional
from malstm.filesystem.cache import get_cache_directory

_BASE_URL = "https://raw.githubusercontent.com"
_MANIFEST_PATH = Path(__file__).with_name("sources.tsv")
_NO_LICENSE = "No license is stated; ask the authors before any use beyond research."

LICENSES = {
    "sick": "SICK (SemEval 2014), University of Trento. CC BY-NC-SA 3.0: no commercial use.",
    "sts": "SemEval STS 2012-2014, Agirre et al. Terms differ by subset; see the readme files.",
    "stsb": "STS Benchmark, Cer et al. Terms differ by subset; see LICENSE.txt.",
    "quora": f"Samples of Quora Question Pairs, Quora. {_NO_LICENSE}",
    "paws": "PAWS, Google. Free to use.",
    "snli": "SNLI, Stanford NLP Group. CC BY-SA 4.0.",
    "snli_counterfactual": "Counterfactually augmented SNLI, Kaushik et al. CC BY-SA 4.0.",
    "wikiqa": "WikiQA, Microsoft Research. See LICENSE.pdf.",
    "banking77": "Banking77, PolyAI. CC BY 4.0.",
    "cannot": "CANNOT, by its authors. CC BY-SA 4.0.",
    "zh/stsb_zh_cnsd": f"STS Benchmark in Chinese, translated by CNSD. {_NO_LICENSE}",
    "zh/lcqmc": f"LCQMC, Harbin Institute of Technology. {_NO_LICENSE}",
    "zh/afqmc": f"AFQMC, Ant Financial. {_NO_LICENSE}",
    "zh/paws_x": "PAWS-X in Chinese, Google. A translation of PAWS, which is free to use.",
    "zh/chinese_snli": "SNLI in Chinese, translated by CNSD. SNLI itself is CC BY-SA 4.0.",
    "parallel": "Tatoeba, CC BY 2.0 FR, and Microsoft's NTREX, CC BY-SA 4.0.",
}
"""The authors and terms of each dataset. A dataset's name is also its directory."""


@dataclass(frozen=True)
class DatasetFile:
    """One published file: its path in a data directory, and its location on GitHub."""

    file: str
    repository: str
    path: str
    commit: str
    sha256: str


def resolve_dataset_name(name: str) -> str:
    """Return the full name of a dataset: "zh/lcqmc" for "LCQMC"."""
    for full_name in LICENSES:
        if name.lower().strip("/") in (full_name, full_name.removeprefix("zh/")):
            return full_name
    raise InputError(f"unknown dataset {name!r}; expected one of {', '.join(LICENSES)}")


def licence(name: str) -> str:
    return LICENSES[resolve_dataset_name(name)]


def list_dataset_files(name: str) -> list[DatasetFile]:
    prefix = resolve_dataset_name(name) + "/"
    with _MANIFEST_PATH.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return [DatasetFile(**row) for row in rows if row["file"].startswith(prefix)]


def locate(relative_path: str, data: str | os.PathLike[str] | None = None) -> Path:
    """Resolve a path such as "sick/SICK_train.txt" in `data`, or else in the cache.

    It never downloads. A directory is missing unless all of its files exist.
    """
    root = _resolve_data_directory(data)
    requested = Path(relative_path)
    name = next((name for name in LICENSES if requested.is_relative_to(name)), None)
    files = [Path(source.file) for source in list_dataset_files(name)] if name else []
    required_paths = [requested, *(file for file in files if file.is_relative_to(requested))]
    missing = next((root / file for file in required_paths if not (root / file).exists()), None)
    if missing is None:
        return root / requested
    if name is None:
        raise StorageError(f"{missing} is missing. Pass the directory that holds it as --data")
    data_option = "" if data is None else f" --data {root}"
    raise StorageError(f"{missing} is missing. Download it with: malstm data {name}{data_option}")


def fetch(
    name: str, data: str | os.PathLike[str] | None = None, *, base_url: str | None = None
) -> Path:
    """Download the missing or corrupt files of a dataset, and return its directory.

    Files come from `base_url`/repository/commit/path. The default is $MALSTM_DATA_URL, or GitHub.
    """
    name, root = resolve_dataset_name(name), _resolve_data_directory(data)
    pooch = import_optional("pooch", extra="paper")
    base_url = (base_url or os.environ.get("MALSTM_DATA_URL") or _BASE_URL).rstrip("/")
    for file in list_dataset_files(name):
        url = f"{base_url}/{file.repository}/{file.commit}/{quote(file.path)}"
        target = root / file.file
        try:
            pooch.retrieve(url, f"sha256:{file.sha256}", target.name, target.parent)
        except (OSError, ValueError) as error:
            raise StorageError(
                f"could not fetch {url} into {target.parent} ({error}). Try again, set "
                "MALSTM_DATA_URL to a mirror, or pass a directory that holds the dataset as --data"
            ) from error
    return root / name


def _resolve_data_directory(data: str | os.PathLike[str] | None) -> Path:
    return get_cache_directory("data") if data is None else Path(data).expanduser()
