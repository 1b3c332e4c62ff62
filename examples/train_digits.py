"""Trains digits.onnx, and saves the images that it never saw. Needs torch, onnxscript and scikit-learn.

The images are the test set of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, 1998; UCI
Machine Learning Repository, CC BY 4.0), as scikit-learn ships it.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 360

torch.manual_seed(0)
digits = load_digits()
images, labels = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)
network = nn.Sequential(
    *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(512, 10)),
)
optimizer = torch.optim.Adam(network.parameters(), 3e-3)
for _ in range(30):
    for batch in torch.randperm(len(images) - HELD_OUT).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
        optimizer.step()

classifier = nn.Sequential(network, nn.Softmax(1)).eval()
exported = torch.onnx.export(
    classifier, (images[:2],), input_names=["images"], output_names=["probabilities"], dynamic_shapes=({0: "batch"},)
).model_proto
for node in exported.graph.node:
    del node.metadata_props[:]  # Stack traces, with this machine's paths.
onnx.save(exported, HERE / "digits.onnx")
np.savez_compressed(
    HERE / "digits.npz", images=digits.images[-HELD_OUT:].astype(np.uint8), labels=digits.target[-HELD_OUT:]
)
