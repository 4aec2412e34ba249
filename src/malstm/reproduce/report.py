"""The HTML report of `malstm reproduce`."""

import io
from collections import defaultdict
from pathlib import Path

from malstm import __version__
from malstm.reporting.report import Image, Section, render_report
from malstm.reproduce.figures import iter_figures
from malstm.reproduce.sources import Sources
from malstm.reproduce.tables import Results, build_tables

_TABLE_DESCRIPTIONS = {
    "recipe": "Row paper is pre-trained on STS 2012-2014, trained with WordNet synonyms, "
    "calibrated, and refitted on all training and trial pairs after a 30% validation set has "
    "selected the epoch. An SVM on its embeddings predicts entailment. The paper used word2vec's "
    "GoogleNews vectors. Of the published metrics, only Pearson was checked against a source.",
    "unseen": "Most sentences of SICK's test file also occur in its training file. These pairs "
    "have at least one that is in neither the training nor the trial file.",
    "comparison": "On SICK test. Each network is the plain recipe with one component replaced, "
    "trained for the same number of epochs on 70% of the pairs. Every row is calibrated on the "
    "other 30%.",
    "gradients": "The paper argues that a Euclidean model cannot separate two unrelated sentences "
    "whose embeddings are close, because its gradient vanishes. The last columns give the norm of "
    "the loss's gradient at such a pair's embedding, by the distance between the two embeddings: "
    "if the claim holds, it approaches 0 with the distance. The other gradients are those of the "
    "weights, during training.",
    "long-range": "A synthetic text is one of 8 key tokens followed by random filler tokens. Two "
    "texts match if their key tokens are equal. Chance is 0.5.",
    "wikiqa": "Ranking the candidate answers of each question that has a correct one. The LSTMs "
    "are the plain recipe, with the epoch selected on the development file.",
    "overlaps": "Rows are compared ignoring case, spacing, end punctuation and order. The overlap "
    "between SICK's own files is part of the benchmark, and is kept. Only row best drops it, with "
    "the training rows that repeat a trial pair.",
}


def render_reproduction_report(results: Results, output_directory: Path, sources: Sources) -> str:
    images: dict[str, list[Image]] = defaultdict(list)
    for table_name, figure, caption in iter_figures(results, output_directory, sources):
        figure.savefig(buffer := io.BytesIO(), format="png")
        images[table_name].append(Image(buffer.getvalue(), caption))
    sections = [
        Section(table.title, _TABLE_DESCRIPTIONS[name], table, images=images[name])
        for name, table in build_tables(results).items()
    ]
    vector_files = ", ".join(sorted(set(results["vectors"].values()))) or "none"
    summary = (
        "Mueller and Thyagarajan, “Siamese Recurrent Architectures for Learning Sentence "
        f"Similarity” (AAAI 2016), reproduced by malstm {__version__}. Word vectors: "
        f"{vector_files}. A value after ± is the standard deviation over seeds."
    )
    return render_report("MaLSTM reproduced", summary, sections)
