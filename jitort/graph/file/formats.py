"""Keeps a file from being written in one format under the name of another."""

from __future__ import annotations

import os

from jitort.ir.errors import InvalidArgument

_OWN_SUFFIXES = {"ONNX": (".onnx", ".pb"), "NPZ": (".npz", ".zip"), "HTML": (".html", ".htm")}
# Any other ending, such as .tmp, .bin or .v2, implies no format.
_OTHER_SUFFIXES = (
    ".ort .onnxtxt .onnxtext .onnxjson .textproto .txtpb .pbtxt .prototxt .tflite .gguf .mlmodel .engine .keras "
    ".pt .pth .ckpt .safetensors .npy .pkl .pickle .joblib .h5 .hdf5 .mat .nc .parquet .arrow .feather .sqlite "
    ".csv .tsv .xls .xlsx .json .jsonl .ndjson .xml .yaml .yml .toml .txt .md .rst .tex .py .ipynb .dot .docx .pdf "
    ".svg .png .jpg .jpeg .gif .bmp .tif .tiff .webp .wav .mp3 .flac .ogg .mp4 .tar .tgz .gz .bz2 .xz .zst .lz4 .7z"
)


def require_name_for(format: str, path: str, setting: str) -> None:
    """`setting` is how the user gave the path."""
    suffix, own = os.path.splitext(path)[1].lower(), _OWN_SUFFIXES[format]
    known = set(_OTHER_SUFFIXES.split()).union(*_OWN_SUFFIXES.values())
    if suffix in known and suffix not in own:
        raise InvalidArgument(f"{setting} writes {format}, and cannot write the {suffix} file {path}. Name it {own[0]}")
