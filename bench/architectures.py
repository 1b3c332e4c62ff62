"""The networks of the group `untuned`, before export. Their weights are random, so nothing is downloaded.

Each takes the inputs of its case as keywords, and returns its outputs by name.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import Tensor, nn

Outputs = dict[str, Tensor]


def configured(architecture: str, **changes: Any) -> nn.Module:
    """One of transformers' classes, with its default configuration but for these changes."""
    network = getattr(transformers, architecture)
    return network(network.config_class(attn_implementation="eager", **changes))


def perceptron(activation: Callable[[], nn.Module], *widths: int) -> nn.Sequential:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), activation())]
    return nn.Sequential(*layers[:-1])


def convolutions_3d(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Conv3d(before, after, 3, padding=1), nn.GroupNorm(4, after), nn.ELU()]
    return nn.Sequential(*layers)


class Level(nn.Module):
    """One resolution of a U-Net, around all the coarser ones."""

    def __init__(self, channels: int, width: int, below: int) -> None:
        super().__init__()
        self.encode = convolutions_3d(channels, width, width)
        self.coarser = None
        if below:
            inner = Level(width, 2 * width, below - 1)
            self.coarser = nn.Sequential(nn.MaxPool3d(2), inner, nn.ConvTranspose3d(2 * width, width, 2, stride=2))
            self.decode = convolutions_3d(2 * width, width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.encode(x)
        return x if self.coarser is None else self.decode(torch.cat((x, self.coarser(x)), dim=1))


class UNet3d(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(Level(1, 16, below=3), nn.Conv3d(16, 4, 1))

    def forward(self, volume: Tensor) -> Outputs:
        return {"logits": self.layers(volume)}


class SuperResolution(nn.Module):
    """After EDSR: residual blocks without normalisation, and a pixel shuffle that doubles the size."""

    def __init__(self, width: int = 64, depth: int = 8) -> None:
        super().__init__()
        conv = partial(nn.Conv2d, kernel_size=3, padding=1)
        self.head = conv(3, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(width, width), nn.ReLU(), conv(width, width)) for _ in range(depth)
        )
        self.tail = nn.Sequential(conv(width, 4 * width), nn.PixelShuffle(2), conv(width, 3))

    def forward(self, image: Tensor) -> Outputs:
        x = shallow = self.head(image)
        for block in self.blocks:
            x = x + block(x)
        return {"enlarged": self.tail(x + shallow)}


class Tagger(nn.Module):
    """Two bidirectional LSTM layers, and a label for each token."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(20000, 100)
        self.recurrent = nn.LSTM(100, 200, num_layers=2, bidirectional=True, batch_first=True)
        self.labels = nn.Linear(400, 9)

    def forward(self, input_ids: Tensor) -> Outputs:
        states, _ = self.recurrent(self.words(input_ids))
        return {"logits": self.labels(states)}


class Recommender(nn.Module):
    """After DeepFM: a table for each field, whose rows feed a factorisation machine and a perceptron."""

    def __init__(self, fields: int = 24, width: int = 16) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(20000, width) for _ in range(fields))
        self.deep = perceptron(nn.ReLU, fields * width, 256, 128, 1)

    def forward(self, ids: Tensor) -> Outputs:
        rows = 0.1 * torch.stack([table(ids[:, n]) for n, table in enumerate(self.tables)], dim=1)
        interactions = (rows.sum(1).square() - rows.square().sum(1)).sum(1, keepdim=True) / 2
        return {"scores": torch.sigmoid(interactions + self.deep(rows.flatten(1)))}


class GraphNetwork(nn.Module):
    """After GraphSAGE: each node joins its own features with the mean of its neighbours'."""

    def __init__(self, width: int = 64, depth: int = 3) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(depth))

    def forward(self, features: Tensor, sources: Tensor, targets: Tensor) -> Outputs:
        def received(values: Tensor) -> Tensor:
            sent = values.index_select(0, sources)
            return torch.zeros_like(values).scatter_add(0, targets.unsqueeze(1).expand_as(sent), sent)

        degrees = received(torch.ones_like(features[:, :1])).clamp(min=1)
        for layer in self.layers:
            features = torch.relu(layer(torch.cat((features, received(features) / degrees), dim=1)))
        return {"embeddings": features}


class Policy(nn.Module):
    """The actor of a controller, so small that the call is most of its cost."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = perceptron(nn.ELU, 48, 128, 64, 12)

    def forward(self, observation: Tensor) -> Outputs:
        return {"action": torch.tanh(self.layers(observation))}


def classifier(family: str, **changes: Any) -> nn.Module:
    return configured(f"{family}ForImageClassification", num_labels=1000, **changes)


_SMALL = dict(hidden_size=256, num_hidden_layers=8, num_attention_heads=4, intermediate_size=1024)
_B0 = dict(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, image_size=224)
_DISENTANGLED = dict(relative_attention=True, pos_att_type="p2c|c2p", position_buckets=256, vocab_size=20000)

NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "mobilenet_v2": partial(classifier, "MobileNetV2", tf_padding=False),
    "efficientnet_b0": partial(classifier, "EfficientNet", **_B0),
    # The default scale, 1e-6, would hide the blocks from the comparison of outputs.
    "convnext_tiny": partial(classifier, "ConvNext", layer_scale_init_value=1.0),
    "swin_tiny": partial(classifier, "Swin"),
    "segformer_b0": partial(configured, "SegformerForSemanticSegmentation", num_labels=19),
    "unet_3d": UNet3d,
    "super_resolution": SuperResolution,
    "deberta": partial(configured, "DebertaV2Model", **_SMALL, **_DISENTANGLED),
    "modernbert": partial(configured, "ModernBertModel", **_SMALL),
    "conformer": partial(configured, "Wav2Vec2BertModel", **_SMALL),
    "bilstm": Tagger,
    "recommender": Recommender,
    "graph_network": GraphNetwork,
    "policy": Policy,
}


def seeded(name: str, example: dict[str, Any]) -> nn.Module:
    """The network, with the same weights every time.

    Its batch norms take their statistics from the example. Otherwise a deep network's values would fade to zero.
    """
    torch.manual_seed(0)
    network = NETWORKS[name]().eval()
    if norms := [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]:
        for norm in norms:
            nn.init.ones_(norm.weight)
            norm.momentum = None  # The plain average of what it sees.
            norm.train()
        with torch.no_grad():
            network(**{key: torch.tensor(value) for key, value in example.items()})
    return network.eval()
