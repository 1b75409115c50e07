"""The verifier's architecture: a small convolutional network on a stacked pair of patches."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from monitor.detection.patches import GREY_MEAN, GREY_STD
from verifier_training.pairs import Label

DEFAULT_WIDTHS = (16, 16, 32, 32, 48, 48, 48)
STRIDES = (2, 1, 2, 1, 2, 1, 1)


class PairNetwork(nn.Module):
    """Maps (n, 2, height, width) grey levels, reference first, to one logit per Label."""

    def __init__(self, widths: Sequence[int] = DEFAULT_WIDTHS) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, stride in zip((2, *widths), widths, STRIDES, strict=False):
            kernel_size = 4 if inputs == 2 else 3
            convolution = nn.Conv2d(inputs, outputs, kernel_size, stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        self.encoder = nn.Sequential(*layers)
        self.head = nn.Sequential(
            nn.Linear(2 * widths[-1], 64), nn.ReLU(), nn.Linear(64, len(Label))
        )

    def forward(self, pairs: Tensor) -> Tensor:
        features = self.encoder((pairs - GREY_MEAN) / GREY_STD)
        # The maximum lets one contradicting letter outweigh many that agree.
        return self.head(torch.cat([features.mean((2, 3)), features.amax((2, 3))], dim=1))

    def export_onnx(self, path: Path) -> None:
        torch.onnx.export(
            self.cpu().eval(),
            (torch.zeros(1, 2, 56, 56),),
            path,
            input_names=["pair"],
            output_names=["logits"],
            dynamic_axes={"pair": {2: "height", 3: "width"}},
            dynamo=False,
        )
