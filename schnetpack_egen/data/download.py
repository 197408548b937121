"""Fetch a MARCEL archive from Google Drive."""

import hashlib
import logging
import zipfile
from pathlib import Path

from filelock import FileLock

from schnetpack_egen.errors import InputError

log = logging.getLogger(__name__)

TIMEOUT = 60.0  # seconds without an answer
DRIVE = "https://drive.google.com/uc?id="
# File name, Drive id and SHA-256. The sums are a third party's report, so a mismatch only warns.
ARCHIVES = {
    "kraken": (
        "Kraken.zip",
        "1QrV651Re7s6UF7Lg4KC9PM5QQUMPU7wd",
        "5152df55775da397e39d98c9e856f371d098e87fc55fea329147afc16b6b0fcc",
    ),
    "drugs": (
        "Drugs.zip",
        "1PHgbrxdDyyjnxSUA71zXWG8WNwocDLPH",
        "47dbe1fc06fcfe1c94d9bd381dccfc19016466f637a46c25592db23b770ef830",
    ),
    "bde": ("BDE.zip", "1CWgFDQcwPWLV3a555V8D8soLA1AXoRD6", None),
}


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fetch_archive(dataset: str, folder: Path, url: str | None = None) -> Path:
    """The archive in `folder`, downloaded if it is not there. `url` names a mirror."""
    import gdown  # slow to import, and needed once

    name, drive_id, checksum = ARCHIVES[dataset]
    path, partial, url = folder / name, folder / f".{name}.partial", url or DRIVE + drive_id
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f".{name}.lock"):
        if path.exists():
            return path
        try:
            gdown.download(url, str(partial), use_cookies=False, timeout=TIMEOUT)
            zipfile.ZipFile(partial).close()  # Drive answers a spent quota with a web page
        except Exception as error:  # gdown and requests share no base class
            partial.unlink(missing_ok=True)
            raise InputError(
                f"could not download {name} ({error}). Download it from {url} in a browser and "
                f"save it as {path}, or pass data.source=PATH"
            ) from error
        if checksum and sha256(partial) != checksum:
            log.warning("%s differs from the reported checksum of MARCEL's archive.", path)
        return partial.rename(path)
