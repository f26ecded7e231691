"""Fetching one file, and unpacking an archive."""

import gzip
import hashlib
import http.client
import shutil
import ssl
import tarfile
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from http import HTTPStatus
from pathlib import Path

from decoop.datasets import benchmark
from decoop.errors import DecoopError
from decoop.util.console import log, progress
from decoop.util.extras import require

TIMEOUT_SECONDS = 60  # without a byte from the server
RETRY_PAUSES = (2, 10, 30)  # seconds before each further attempt
CHUNK_BYTES = 1 << 20
ALGORITHMS = {32: "md5", 64: "sha256"}  # by the length of a checksum
# What reading an archive raises when the fault is in its bytes.
DAMAGE = (tarfile.ReadError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


def fetch(url: str, path: Path, checksum: str | None) -> Path:
    """`path` appears only when it is whole. What an earlier attempt received is not fetched again."""
    if path.exists():
        return path
    log.info(f"Downloading {url}")
    partial = path.with_name(f"{path.name}.part")
    partial.parent.mkdir(exist_ok=True)
    (_from_drive if url.startswith(benchmark.DRIVE) else _with_retries)(url, partial)
    if checksum and (actual := _checksum(partial, ALGORITHMS[len(checksum)])) != checksum:
        partial.unlink()
        raise DecoopError(f"The download has the checksum {actual}, and should have {checksum}.")
    return partial.rename(path)


def unpack(archive: Path, folder: Path) -> None:
    """Writes only plain files, and only inside `folder`. tarfile can see to that itself only from Python 3.11.4."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(folder)
        return
    with tarfile.open(archive) as tar:  # by content: ImageNetV2's .tar.gz is not compressed
        for member in tar:
            target = (folder / member.name).resolve()
            if not target.is_relative_to(folder.resolve()):
                raise DecoopError(f"{archive.name} holds {member.name}, which would land outside its folder.")
            if content := tar.extractfile(member):  # a link gives the file that it means within the archive
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
        while tar.fileobj.read(CHUNK_BYTES):  # gzip compares its checksum at the end
            pass


def _from_drive(url: str, partial: Path) -> None:
    require("gdown", "download", "Downloading from Google Drive")
    import gdown

    partial.unlink(missing_ok=True)
    gdown.download(url, str(partial), use_cookies=False, timeout=TIMEOUT_SECONDS, retries=len(RETRY_PAUSES))


def _with_retries(url: str, partial: Path) -> None:
    for pause in (*RETRY_PAUSES, None):
        try:
            return _append_the_rest(url, partial)
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            status = getattr(error, "code", None)
            if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # there is no rest
                return
            is_final = status and status < 500 and status not in (408, 429)  # those two mean "later"
            if is_final or pause is None:
                raise
            log.warning(f"The download of {url} failed ({error}). Trying again in {pause} s.")
            time.sleep(pause)


def _append_the_rest(url: str, partial: Path) -> None:
    received = partial.stat().st_size if partial.exists() else 0
    headers = {"User-Agent": "decoop"} | ({"Range": f"bytes={received}-"} if received else {})
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=TIMEOUT_SECONDS) as response:
        mode = "ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb"
        with (
            partial.open(mode) as file,
            progress(partial.stem, total=response.length, unit="B", unit_scale=True) as bar,
        ):
            while chunk := response.read1(CHUNK_BYTES):
                bar.update(file.write(chunk))
        if response.length:  # counts down what was promised
            raise ConnectionError(f"the connection closed {response.length:,} bytes early")


def _checksum(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
