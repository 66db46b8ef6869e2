"""The small files that a case finds in its working folder."""

from __future__ import annotations

import itertools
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


def _document(length: int) -> numpy.ndarray:
    return numpy.append(numpy.arange(length - 1) % (VOCABULARY - 2) + 1, VOCABULARY - 1)


def _write_instructions(folder: Path, lengths: list[int], argv: list[str]) -> None:
    """A job that packs gets data that was packed for it: each sample is three documents that fill its length."""
    full = dict(itertools.pairwise(argv)).get("--seq-length", "")
    samples = [[length] for length in lengths]
    if "--reset-attention-mask" in argv and full.isdigit() and int(full) >= 32:
        heads = (4 + length % (int(full) // 4) for length in lengths)
        samples = [[head, head, int(full) - 2 * head] for head in heads]
    tokens = [numpy.concatenate([_document(length) for length in sample]) for sample in samples]
    numbers = [numpy.repeat(numpy.arange(len(sample)) * ("--neat-pack" in argv) + 1, sample) for sample in samples]
    for field, values in (("input_ids", tokens), ("labels", tokens), ("attention_mask", numbers)):
        _write_dataset(folder / f"alpaca_packed_{field}_document", values)


def write(folder: Path, argv: list[str]) -> None:
    lengths = numpy.random.default_rng(0).integers(8, LONGEST_DOCUMENT, size=300).tolist()
    documents = [_document(length) for length in lengths]
    for name in ("corpus", "a", "b"):
        _write_dataset(folder / name, documents)
    _write_instructions(folder, lengths, argv)
    for answer, source in (("chosen", documents), ("rejected", [numpy.delete(it, 5) for it in documents])):
        _write_dataset(folder / f"pairs_packed_{answer}_input_ids_document", source)
        labels = [numpy.append([_IGNORED] * 4, it[4:]) for it in source]
        _write_dataset(folder / f"pairs_packed_{answer}_labels_document", labels)
    (folder / "blend.txt").write_text("0.5 a 0.5 b\n")
    _write_tokenizer(folder / "hf")
