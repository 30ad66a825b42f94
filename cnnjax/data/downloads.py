"""The published files of a standard set, checked against the checksums that TFDS registers."""

import hashlib
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from cnnjax.data.tfds_setup import check_reachable, fetching, import_tfds


def _is_whole(file: Path, info: Any) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == info.checksum


def download(name: str, mirror: str | None, into: Path) -> list[Path]:
    """The set's files, in the folder `into`. Nothing is fetched if they are all there, whole."""
    with fetching(name, f"With the files on this machine, add data.path=FOLDER to data={name}."):
        tfds = import_tfds()
        checksums = tfds.core.tfds_path("url_checksums") / f"{name}.txt"
        infos = tfds.core.download.checksums.load_url_infos(checksums)
        files = [into / info.filename for info in infos.values()]
        if all(map(_is_whole, files, infos.values())):
            return files
        shutil.rmtree(into, ignore_errors=True)
        into.mkdir()
        if mirror and mirror.startswith("file:"):
            for file, info in zip(files, infos.values(), strict=True):
                local = Path(url2pathname(urlparse(mirror).path), file.name)
                if not _is_whole(Path(shutil.copyfile(local, file)), info):
                    raise OSError(f"{local} does not have the published checksum")
            return files
        if mirror:
            infos = {f"{mirror.rstrip('/')}/{info.filename}": info for info in infos.values()}
        check_reachable(next(iter(infos)))
        manager = tfds.download.DownloadManager(
            download_dir=into, url_infos=infos, force_checksums_validation=True
        )
        paths = manager.download({info.filename: url for url, info in infos.items()})
    return [Path(path).rename(into / filename) for filename, path in paths.items()]
