"""Read and write golden files. A path that ends in ``.gz`` is compressed."""

import gzip
import json
from pathlib import Path

RELEASE_DIRECTORIES = sorted(Path(__file__).parent.glob("v[0-9]*"))


def read_bytes(path):
    content = path.read_bytes()
    return gzip.decompress(content) if path.suffix == ".gz" else content


def read_json(path):
    return json.loads(read_bytes(path))


def write_bytes(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


def write_json(path, value):
    write_bytes(path, json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n")
