"""Bytes as text, for every reader: UTF-8, UTF-16 with its byte order mark, or Windows-1252."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bs4 import UnicodeDammit

from schnetpack_egen.errors import InputError

BLOCK_BYTES = 2**25  # also the limit for UTF-16, whose mark is in the first block only


def text_blocks(stream: IO[bytes] | gzip.GzipFile) -> Iterator[str]:
    """Whole lines, with line feeds for line ends."""
    while block := stream.read(BLOCK_BYTES) + stream.readline():
        text = UnicodeDammit(block, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        yield text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def naming_failures(file: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file}: the compressed file is damaged or cut off ({error})") from error


def text_lines(stream: IO[bytes] | gzip.GzipFile) -> Iterator[str]:
    for block in text_blocks(stream):
        yield from (line[0] for line in re.finditer(".*\n|.+", block))


def file_lines(path: Path) -> Iterator[str]:
    with (
        naming_failures(str(path)),
        (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream,
    ):
        yield from text_lines(stream)
