"""The small files that a case finds in its working folder."""

from __future__ import annotations

import json
import struct
from pathlib import Path

import numpy

from ..standins.data import LONGEST_DOCUMENT

VOCABULARY = 128
_IGNORED = -100  # the label of a prompt's token
_INT32 = 4  # the index file's code for the type of a token


def _write_dataset(prefix: Path, documents: list[numpy.ndarray]) -> None:
    """Megatron's indexed format, with one sequence for each document."""
    lengths = numpy.array([len(document) for document in documents], dtype=numpy.int32)
    offsets = 4 * (lengths.cumsum(dtype=numpy.int64) - lengths)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, _INT32, len(lengths), len(lengths) + 1)
    boundaries = numpy.arange(len(lengths) + 1, dtype=numpy.int64)
    Path(f"{prefix}.idx").write_bytes(header + lengths.tobytes() + offsets.tobytes() + boundaries.tobytes())
    Path(f"{prefix}.bin").write_bytes(numpy.concatenate(documents).astype(numpy.int32).tobytes())


def _write_tokenizer(folder: Path) -> None:
    """A Hugging Face tokenizer of numbers, whose last token ends a document as NullTokenizer's does."""
    words = ["<pad>", *map(str, range(1, VOCABULARY - 1)), "<eos>"]
    model = {"type": "WordLevel", "vocab": {word: index for index, word in enumerate(words)}, "unk_token": "<pad>"}
    special = {"eos_token": "<eos>", "pad_token": "<pad>", "tokenizer_class": "PreTrainedTokenizerFast"}
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model}))
    (folder / "tokenizer_config.json").write_text(json.dumps(special))


def write(folder: Path) -> None:
    lengths = numpy.random.default_rng(0).integers(8, LONGEST_DOCUMENT, size=300)
    documents = [numpy.append(numpy.arange(1, length), VOCABULARY - 1) for length in lengths]
    for name in ("corpus", "a", "b", "alpaca_packed_input_ids_document", "alpaca_packed_labels_document"):
        _write_dataset(folder / name, documents)
    _write_dataset(folder / "alpaca_packed_attention_mask_document", [numpy.ones_like(it) for it in documents])
    for answer, source in (("chosen", documents), ("rejected", [numpy.delete(it, 5) for it in documents])):
        _write_dataset(folder / f"pairs_packed_{answer}_input_ids_document", source)
        labels = [numpy.append([_IGNORED] * 4, it[4:]) for it in source]
        _write_dataset(folder / f"pairs_packed_{answer}_labels_document", labels)
    (folder / "blend.txt").write_text("0.5 a 0.5 b\n")
    _write_tokenizer(folder / "hf")
