"""Against a server on loopback."""

import dataclasses
import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from decoop.datasets import benchmark, dataset_class, download
from decoop.datasets.benchmarks import BENCHMARKS
from support import write_benchmark, write_picture


class Mirror:
    def __init__(self, folder, monkeypatch):
        self.folder, self.patch, self.fetched = folder, monkeypatch, []
        mirror = self

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_):
                mirror.fetched.extend([self.path] if self.command == "GET" else [])

            def log_error(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.server.handle_error = lambda *_: None  # clients hang up without a goodbye
        self.url = f"http://127.0.0.1:{self.server.server_port}/"
        # Nothing here may reach a real host.
        monkeypatch.setattr(benchmark, "DRIVE", self.url + "drive/")
        for dataset in BENCHMARKS:
            if dataset.index_url:
                monkeypatch.setattr(dataset, "index_url", f"{self.url}drive/{dataset.index}")
            if dataset.archive:
                monkeypatch.setattr(
                    dataset, "archive", dataclasses.replace(dataset.archive, url=self.url + dataset.archive.filename)
                )

    def publish(self, name, content):
        """Packs the folder `content` as that dataset's archive."""
        dataset = dataset_class(name)
        path = self.folder / dataset.archive.filename
        Path(
            shutil.make_archive(content.parent / "packed", "zip" if path.suffix == ".zip" else "gztar", content)
        ).rename(path)
        md5 = dataset.archive.md5 and hashlib.md5(path.read_bytes()).hexdigest()
        self.patch.setattr(dataset, "archive", dataclasses.replace(dataset.archive, md5=md5))
        return path

    def publish_split_benchmark(self, name, images, tmp_path):
        dataset = dataset_class(name)
        write_benchmark(tmp_path / "content", images, dataset.index)
        (tmp_path / "content" / dataset.index).rename(self.folder / "drive" / dataset.index)
        if inner := dataset.archive.inner:
            folder = tmp_path / "content" / images
            shutil.make_archive(folder.parent / inner.removesuffix(".tar.gz"), "gztar", folder.parent, folder.name)
            shutil.rmtree(folder)
        return self.publish(name, tmp_path / "content")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served/drive").mkdir(parents=True)
    mirror = Mirror(tmp_path / "served", monkeypatch)
    threading.Thread(target=mirror.server.serve_forever, args=(0.01,), daemon=True).start()
    yield mirror
    mirror.server.shutdown()
    mirror.server.server_close()


@pytest.mark.parametrize(
    ("name", "images"), [("eurosat", "2750"), ("dtd", "dtd/images"), ("caltech101", "caltech-101/101_ObjectCategories")]
)
def test_download_once(decoop, mirror, tmp_path, name, images):
    mirror.publish_split_benchmark(name, images, tmp_path)
    decoop("download", name)
    assert "no fault" in decoop("check", name).out
    mirror.fetched.clear()
    decoop("download", name)
    assert mirror.fetched == []
    assert not list(tmp_path.glob("data/*/.download/"))


def test_aircraft_brings_its_own_lists(decoop, mirror, tmp_path):
    data = tmp_path / "content/fgvc-aircraft-2013b/data"
    for number, part in enumerate(("train", "val", "test")):
        write_picture(data / f"images/{number}.jpg", 0, number)
        (data / f"images_variant_{part}.txt").write_text(f"{number} A 380\n")
    (data / "variants.txt").write_text("A 380\n")
    archive = mirror.publish("fgvc_aircraft", tmp_path / "content")
    whole = archive.read_bytes()
    archive.write_bytes(whole[:-200])  # it has no published sum, so only unpacking shows this
    decoop("download", "fgvc_aircraft", fails="Cannot download")
    archive.write_bytes(whole)
    decoop("download", "fgvc_aircraft")
    assert "no fault" in decoop("check", "fgvc_aircraft").out


def test_a_sweep_fetches_a_missing_dataset(decoop, mirror, tiny, tmp_path):
    mirror.publish_split_benchmark("eurosat", "2750", tmp_path)
    sweep = ["sweep", "--trainers", "CLIP", "--datasets", "eurosat", "--seeds", 1, "--backbone", tiny]
    decoop(*sweep, status=1, fails="decoop download eurosat")
    assert "| CLIP " in decoop(*sweep, "--download").out


def test_a_wrong_checksum_leaves_no_dataset(decoop, mirror, tmp_path):
    archive = mirror.publish_split_benchmark("eurosat", "2750", tmp_path)
    archive.write_bytes(archive.read_bytes() + b"0")
    decoop("download", "eurosat", fails="so that data/eurosat/2750 exists")
    assert not (tmp_path / "data/eurosat/2750").exists()


def test_an_interrupted_download_is_finished_without_fetching_again(decoop, mirror, tmp_path, monkeypatch):
    mirror.publish_split_benchmark("eurosat", "2750", tmp_path)

    def half_unpacked(archive, folder):
        (folder / "2750/c0").mkdir(parents=True)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(download, "_unpack", half_unpacked)
        decoop("download", "eurosat", status=130)
    decoop("check", "eurosat", fails="eurosat/2750")
    mirror.fetched.clear()
    decoop("download", "eurosat")
    assert mirror.fetched == []
    assert "no fault" in decoop("check", "eurosat").out


def test_a_split_that_cannot_be_had_is_never_replaced_by_another(decoop, mirror, tmp_path):
    mirror.publish_split_benchmark("eurosat", "2750", tmp_path)
    (tmp_path / "served/drive/split_zhou_EuroSAT.json").write_text("<html>Quota exceeded</html>")
    decoop("download", "eurosat", fails="as data/eurosat/split_zhou_EuroSAT.json")
    assert [path.name for path in (tmp_path / "data/eurosat").glob("[!.]*")] == ["2750"]


def test_sources_that_need_a_person_say_what_goes_where(decoop, mirror):
    error = decoop("download", "imagenet", "stanford_cars", "sun397", fails="needs an account").err
    assert all(part in error for part in ("imagenet/images/val/WNID", "stanford_cars/cars_train/", "sun397/SUN397/"))
