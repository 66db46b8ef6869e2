#!/usr/bin/env python3
"""Keeps docs/plan.png a picture of the real page.

Pixels differ between browsers, so the picture carries a digest of the page that it shows, and only that is compared.
"""

import argparse
import hashlib
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PICTURE = ROOT / "docs/plan.png"
WORDS = "plan --format html --device Ascend910B3 configs/llama2-7b.yaml"
WINDOW = "1120,1190"


def text_chunk(page: bytes) -> bytes:
    text = b"Source\0sha256 " + hashlib.sha256(page).hexdigest().encode()
    return struct.pack(">I", len(text)) + b"tEXt" + text + struct.pack(">I", zlib.crc32(b"tEXt" + text))


def screenshot(page: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "plan.html").write_bytes(page)
        subprocess.run(["chromium", "--headless", "--no-sandbox", "--hide-scrollbars", f"--window-size={WINDOW}",
                        "--disable-background-networking", "--disable-component-update", "--no-first-run",
                        f"--user-data-dir={folder}", f"--screenshot={folder / 'plan.png'}",
                        (folder / "plan.html").as_uri()], check=True, capture_output=True)
        return (folder / "plan.png").read_bytes()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--check", action="store_true", help="fail if the picture is stale, and change nothing")
    options = parser.parse_args()
    page = subprocess.check_output([options.program.resolve(), *WORDS.split()], cwd=ROOT)
    if text_chunk(page) in PICTURE.read_bytes():
        return 0
    if options.check:
        print("docs/plan.png is stale; run scripts/generate", file=sys.stderr)
        return 1
    image = screenshot(page)
    # A chunk's length comes before its name.
    end = image.rindex(b"IEND") - 4
    PICTURE.write_bytes(image[:end] + text_chunk(page) + image[end:])
    return 0


if __name__ == "__main__":
    sys.exit(main())
