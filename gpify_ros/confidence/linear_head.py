"""A logistic head on a backbone's final feature."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

_NEVER = -1e4


def fit_linear_head(features: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """scikit-learn's logistic regression. A class with no photos never wins."""
    present = labels.unique()
    rows = torch.zeros(1, features.shape[1] + 1)
    if len(present) > 1:
        fitted = LogisticRegression(max_iter=2000).fit(features.numpy(), labels.numpy())
        rows = torch.tensor(np.c_[fitted.coef_, fitted.intercept_], dtype=torch.float32)
    if len(present) == 2:
        # One logit, shared out so that softmax is its sigmoid.
        rows = torch.cat([-rows, rows]) / 2
    head: nn.Linear = nn.utils.skip_init(nn.Linear, features.shape[1], classes)
    head.requires_grad_(False)
    head.weight.zero_()[present] = rows[:, :-1]
    head.bias.fill_(_NEVER)[present] = rows[:, -1]
    return head


def origin(head: nn.Linear) -> Tensor:
    """The origin of the residual score, `-pinv(W) b`."""
    present = head.bias > _NEVER
    # A softmax head's rows sum to zero but for rounding, which the inverse would magnify.
    return torch.neg(torch.linalg.pinv(head.weight[present], rtol=1e-3) @ head.bias[present])
