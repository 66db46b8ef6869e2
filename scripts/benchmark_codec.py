#!/usr/bin/env python3
"""Times the HANS codec beside zstd at level 1, on one core and the same bf16 tensor.

Both work from memory to memory after a warm-up, and are timed in their thread's CPU time. HANS's time includes counting
the pdf, and zstd reuses its contexts. Exits 1 if zstd is faster either way.
"""

import argparse
import ctypes
import ctypes.util
import json
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ELEMENTS = 4 << 20


class Result(NamedTuple):
    ratio: float
    encode_bytes_per_second: float
    decode_bytes_per_second: float


def normal_bf16() -> bytes:
    """8 MiB that look like a model's weights: the upper halves of fp32 values."""
    generator = random.Random(0)
    floats = struct.pack(f"<{ELEMENTS}f", *(generator.gauss(0, 0.02) for _ in range(ELEMENTS)))
    return memoryview(floats).cast("H")[1::2].tobytes()


def run_hans(program: Path, tensor: Path) -> Result:
    # With this much room nothing spills, so every element is packed.
    options = ["--backend", "cpu", "--dtype", "bf16", "--fixed-ratio", "1.25", "--format", "json"]
    run = subprocess.run([program, "--tensor", tensor, *options], stdout=subprocess.PIPE)
    if run.returncode != 0:
        sys.exit(f"benchmark_codec.py: {program} failed")
    report = json.loads(run.stdout)
    return Result(*(report[name] for name in Result._fields))


def load_zstd() -> ctypes.CDLL:
    name = ctypes.util.find_library("zstd")
    if name is None:
        sys.exit("benchmark_codec.py: install libzstd1")
    zstd = ctypes.CDLL(name)
    buffers = [ctypes.c_char_p, ctypes.c_size_t] * 2
    zstd.ZSTD_createCCtx.restype = zstd.ZSTD_createDCtx.restype = ctypes.c_void_p
    zstd.ZSTD_freeCCtx.argtypes = zstd.ZSTD_freeDCtx.argtypes = [ctypes.c_void_p]
    zstd.ZSTD_compressCCtx.argtypes = [ctypes.c_void_p, *buffers, ctypes.c_int]
    zstd.ZSTD_decompressDCtx.argtypes = [ctypes.c_void_p, *buffers]
    zstd.ZSTD_compressCCtx.restype = zstd.ZSTD_decompressDCtx.restype = ctypes.c_size_t
    zstd.ZSTD_versionString.restype = ctypes.c_char_p
    return zstd


def timed(work: Callable[..., int], *arguments: object) -> tuple[int, float]:
    work(*arguments)
    start = time.thread_time()
    size = work(*arguments)
    return size, time.thread_time() - start


def run_zstd(zstd: ctypes.CDLL, tensor: bytes) -> Result:
    packed = ctypes.create_string_buffer(2 * len(tensor))
    restored = ctypes.create_string_buffer(len(tensor))
    encoder, decoder = zstd.ZSTD_createCCtx(), zstd.ZSTD_createDCtx()
    size, encode_seconds = timed(zstd.ZSTD_compressCCtx, encoder, packed, len(packed), tensor, len(tensor), 1)
    _, decode_seconds = timed(zstd.ZSTD_decompressDCtx, decoder, restored, len(restored), packed, size)
    zstd.ZSTD_freeCCtx(encoder)
    zstd.ZSTD_freeDCtx(decoder)
    if restored.raw != tensor:
        sys.exit("benchmark_codec.py: zstd did not restore the tensor")
    return Result(size / len(tensor), len(tensor) / encode_seconds, len(tensor) / decode_seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensor", nargs="?", type=Path, help="a raw bf16 dump (default: 8 MiB of N(0, 0.02))")
    built = Path(__file__).resolve().parent.parent / "build/bin/trainplan-verify"
    installed = shutil.which("trainplan-verify")
    parser.add_argument("--program", type=Path, default=installed if installed and not built.exists() else built,
                        help="trainplan-verify (default: the one in build/bin, or else on the PATH)")
    parser.add_argument("--runs", type=int, default=15, help="the best of this many is shown (default: 15)")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    zstd = load_zstd()
    try:
        tensor = args.tensor.read_bytes() if args.tensor else normal_bf16()
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(tensor)
            # Taking turns exposes both to the same load.
            runs = [(run_hans(args.program, Path(file.name)), run_zstd(zstd, tensor)) for _ in range(args.runs)]
    except OSError as error:
        sys.exit(f"benchmark_codec.py: {error}")
    hans, other = (Result._make(max(column) for column in zip(*results)) for results in zip(*runs))

    print(f"{'codec':<16}{'ratio':>7}{'encode GB/s':>13}{'decode GB/s':>13}")
    for name, (ratio, encode, decode) in (("HANS", hans), (f"zstd {zstd.ZSTD_versionString().decode()} -1", other)):
        print(f"{name:<16}{ratio:>7.3f}{encode / 1e9:>13.2f}{decode / 1e9:>13.2f}")
    return 0 if all(ours > theirs for ours, theirs in zip(hans[1:], other[1:])) else 1


if __name__ == "__main__":
    sys.exit(main())
