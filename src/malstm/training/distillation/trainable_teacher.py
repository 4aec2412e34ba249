"""Adapts a transformer to the training loop's `Differentiable` protocol."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malstm.compute.matrices import Floats, copy_aligned
from malstm.errors import import_optional
from malstm.lstm.trainable import Gradient, Gradients
from malstm.text.tokens import Tokens
from malstm.training.distillation.teacher import Teacher

_MIN_PADDING_SAVED = 120  # padding tokens that cost as much as one more forward pass


class TrainableTeacher:
    """Each input sequence is a single id: the index of a text in `texts`.

    Embedding tables are frozen: they hold most of the weights, and few rows would be updated.
    """

    def __init__(self, teacher: Teacher, texts: Sequence[str]) -> None:
        self._torch = torch = import_optional("torch", extra="teacher")
        self._teacher, self._texts = teacher, texts
        network = teacher.network.float().eval()  # no dropout, so the seed determines the result
        for module in network.modules():
            if isinstance(module, torch.nn.Embedding):
                module.requires_grad_(False)
        self._tensors = {
            name: tensor for name, tensor in network.named_parameters() if tensor.requires_grad
        }
        self.parameters = {
            name: copy_aligned(tensor.detach().cpu().numpy())
            for name, tensor in self._tensors.items()
        }

    def sync_parameters(self) -> None:
        """Set the network's tensors to `parameters`. On a CPU they share memory."""
        for name, tensor in self._tensors.items():
            tensor.data = self._torch.from_numpy(self.parameters[name]).to(tensor.device)

    def forward(self, tokens: Tokens) -> tuple[Floats, Callable[[Floats], Gradients]]:
        torch, network = self._torch, self._teacher.network
        self.sync_parameters()
        text_indices, inverse = np.unique(tokens.ids, return_inverse=True)
        texts = [self._texts[index] for index in text_indices]
        lengths = network.preprocess(texts)["attention_mask"].sum(1).numpy()
        buckets = _split_by_length(np.argsort(lengths, kind="stable"), lengths)
        # On short texts, the backward pass of fused attention takes twice as long.
        attention = import_optional("torch.nn.attention", extra="teacher")
        with self._teacher.autocast_bfloat16(), attention.sdpa_kernel(attention.SDPBackend.MATH):
            outputs = [self._encode_bucket([texts[row] for row in bucket]) for bucket in buckets]
        rows = torch.from_numpy(np.argsort(np.concatenate(buckets))[inverse])
        embeddings = torch.nn.functional.normalize(torch.cat(outputs).float()).cpu()[rows]

        def backward(d_embeddings: Floats) -> Gradients:
            tensors, d_outputs = list(self._tensors.values()), torch.from_numpy(d_embeddings)
            gradients = torch.autograd.grad(embeddings, tensors, d_outputs, allow_unused=True)
            return {
                name: Gradient(gradient.cpu().contiguous().numpy())
                for name, gradient in zip(self._tensors, gradients, strict=True)
                if gradient is not None
            }

        return embeddings.detach().numpy(), backward

    def _encode_bucket(self, texts: list[str]) -> Any:
        network = self._teacher.network
        prompt = network.prompts.get(network.default_prompt_name)  # as `network.encode` does
        features = {
            name: value.to(network.device) if self._torch.is_tensor(value) else value
            for name, value in network.preprocess(texts, prompt).items()
        }
        return network(features)["sentence_embedding"]


def _split_by_length(rows: NDArray[np.intp], lengths: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Split `rows`, sorted by length, into buckets while a split saves enough padding."""
    padding_saved = (lengths[rows[-1]] - lengths[rows]) * np.arange(1, len(rows) + 1)
    if padding_saved.max() < _MIN_PADDING_SAVED:
        return [rows]
    shorter, longer = np.split(rows, [padding_saved.argmax() + 1])
    return _split_by_length(shorter, lengths) + _split_by_length(longer, lengths)
