"""The student's training loop, which resumes from its checkpoint."""

import time
from pathlib import Path

import torch

from recipes.bundled.objectives import TrainingData, compute_objectives
from recipes.bundled.sampling import Sampler
from recipes.bundled.settings import Settings
from recipes.bundled.student import Student

_CHECKPOINT_SECONDS = 300
_VALIDATION_BATCHES = 8


def train_student(
    student: Student, data: TrainingData, sampler: Sampler, settings: Settings, checkpoint: Path
) -> None:
    """Train in place with Adam: linear warmup over 3% of the steps, then linear decay to 0."""
    dense = [parameter for name, parameter in student.named_parameters() if name != "offsets"]
    optimizer = torch.optim.Adam(
        [{"params": dense}, {"params": [student.offsets]}], betas=(0.9, 0.99), fused=True
    )
    rates = settings.learning_rate, settings.embedding_learning_rate
    first_step, saved_at = 0, time.monotonic()
    if checkpoint.exists():
        first_step, student_state, optimizer_state = torch.load(checkpoint, map_location="cpu")
        student.load_state_dict(student_state)
        optimizer.load_state_dict(optimizer_state)
    for step in range(first_step, settings.steps):
        torch.manual_seed(step)
        scale = min((step + 1) / (0.03 * settings.steps), 1 - step / settings.steps)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * scale
        loss, _ = compute_objectives(student, data, sampler, settings)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 1.0)
        optimizer.step()
        if step % 1000 == 0:
            print(f"step {step} of {settings.steps}: loss {loss:.3f}")
        if step + 1 == settings.steps or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
            partial = checkpoint.with_suffix(".partial")
            torch.save([step + 1, student.state_dict(), optimizer.state_dict()], partial)
            partial.replace(checkpoint)
            saved_at = time.monotonic()


@torch.no_grad()
def validate_student(
    student: Student, data: TrainingData, sampler: Sampler, settings: Settings
) -> dict[str, float]:
    torch.manual_seed(0)
    batches = [
        compute_objectives(student, data, sampler, settings)[1] for _ in range(_VALIDATION_BATCHES)
    ]
    return {name: float(sum(each[name] for each in batches)) / len(batches) for name in batches[0]}
