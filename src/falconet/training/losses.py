"""A classifier's losses, one value a photo, and a head fitted to them in one go."""

import torch
from torch import Tensor
from torch.nn import functional

_SMOOTHING = 0.1
_TEMPERATURE = 2.0
# For each photo, up to a limit: in a tiny data set, a rare class must not be regularised away.
_HEAD_PENALTY, _MOST_HEAD_PENALTY = 0.004, 1.0


def probabilities(logits: Tensor, multi_label: bool) -> Tensor:
    return logits.sigmoid() if multi_label else logits.softmax(1)


def cross_entropy(logits: Tensor, targets: Tensor, multi_label: bool) -> Tensor:
    """`targets` hold a probability for each class."""
    if multi_label:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)
    return functional.cross_entropy(logits, targets, reduction="none")


def label_loss(logits: Tensor, targets: Tensor, multi_label: bool) -> Tensor:
    if not multi_label:
        targets = targets * (1 - _SMOOTHING) + _SMOOTHING / targets.shape[1]
    return cross_entropy(logits, targets, multi_label)


def distillation_loss(logits: Tensor, teachers: Tensor, multi_label: bool) -> Tensor:
    """Hinton's divergence between softened answers (arXiv 1503.02531)."""
    teachers = teachers / _TEMPERATURE
    targets = probabilities(teachers, multi_label)
    least = cross_entropy(teachers, targets, multi_label)
    return (cross_entropy(logits / _TEMPERATURE, targets, multi_label) - least) * _TEMPERATURE**2


def fit_head(features: Tensor, targets: Tensor, multi_label: bool) -> tuple[Tensor, Tensor]:
    """The weight and bias of a regularised logistic regression.

    Fine-tuning under a head that is already right keeps more of what was pretrained.
    """
    centre = features.mean(0)
    spread = (features - centre).square().sum(1).mean().sqrt()
    # Features that hardly vary must not be magnified into huge weights.
    spread = spread + 0.01 * centre.norm() + 1e-6
    features = (features - centre) / spread
    weight = features.new_zeros(targets.shape[1], features.shape[1]).requires_grad_()
    bias = features.new_zeros(targets.shape[1]).requires_grad_()
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=40, line_search_fn="strong_wolfe")

    penalty = min(_HEAD_PENALTY * len(features), _MOST_HEAD_PENALTY)

    def objective() -> Tensor:
        optimiser.zero_grad()
        losses = label_loss(functional.linear(features, weight, bias), targets, multi_label)
        loss = (losses.sum() + penalty / 2 * weight.square().sum()) / len(features)
        torch.autograd.backward(loss)
        return loss.detach()

    optimiser.step(objective)  # type: ignore[no-untyped-call]
    weight = weight.detach() / spread
    return weight, bias.detach() - weight @ centre
