"""Against a server on loopback."""

import dataclasses
import hashlib
import io
import shutil
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from decoop.datasets import benchmark, dataset_class, download, transfer
from decoop.datasets.benchmarks import BENCHMARKS
from decoop.datasets.imagenet_variants import IMAGENET_VARIANTS
from decoop.errors import DecoopError
from support import write_benchmark, write_picture


class Mirror:
    def __init__(self, folder, monkeypatch):
        self.folder, self.patch, self.fetched = folder, monkeypatch, []
        self.faults, self.ranges, self.closing = {}, [], threading.Event()  # faults: for each path, one a request
        mirror = self

        class Handler(SimpleHTTPRequestHandler):
            def do_GET(self):
                fault = (mirror.faults.get(self.path) or [None]).pop(0)
                if fault == "silence":
                    mirror.closing.wait(30)
                elif isinstance(fault, int):
                    self.send_error(fault)
                elif fault in ("half", "range"):
                    content = (folder / self.path[1:]).read_bytes()
                    start = int(self.headers.get("Range", "bytes=0-")[6:-1])
                    mirror.ranges.append(start)
                    self.send_response(206 if start else 200)
                    self.send_header("Content-Length", len(content) - start)
                    self.end_headers()
                    self.wfile.write(content[start : len(content) // 2 if fault == "half" else None])
                else:
                    super().do_GET()

            def log_request(self, *_):
                mirror.fetched.extend([self.path] if self.command == "GET" else [])

            def log_error(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.server.handle_error = lambda *_: None  # clients hang up without a goodbye
        self.url = f"http://127.0.0.1:{self.server.server_port}/"
        # Nothing here may reach a real host.
        monkeypatch.setattr(benchmark, "DRIVE", self.url + "drive/")
        for dataset in BENCHMARKS + IMAGENET_VARIANTS:
            if dataset.index_url:
                monkeypatch.setattr(dataset, "index_url", f"{self.url}drive/{dataset.index}")
            if dataset.archive:
                monkeypatch.setattr(
                    dataset, "archive", dataclasses.replace(dataset.archive, url=self.url + dataset.archive.filename)
                )

    def publish(self, name, content, form="gztar"):
        """Packs the folder `content` as that dataset's archive."""
        dataset = dataset_class(name)
        path = self.folder / dataset.archive.filename
        Path(shutil.make_archive(content.parent / "packed", "zip" if path.suffix == ".zip" else form, content)).rename(
            path
        )
        if checksum := dataset.archive.checksum:
            checksum = (hashlib.md5 if len(checksum) == 32 else hashlib.sha256)(path.read_bytes()).hexdigest()
        self.patch.setattr(dataset, "archive", dataclasses.replace(dataset.archive, checksum=checksum))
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
    monkeypatch.setattr(transfer, "RETRY_PAUSES", (0, 0, 0))
    (tmp_path / "served/drive").mkdir(parents=True)
    mirror = Mirror(tmp_path / "served", monkeypatch)
    threading.Thread(target=mirror.server.serve_forever, args=(0.01,), daemon=True).start()
    yield mirror
    mirror.closing.set()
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


@pytest.mark.parametrize(("name", "folder"), [("imagenet_a", "n01"), ("imagenet_r", "n01"), ("imagenetv2", "0")])
def test_imagenets_variants_are_plain_tars_with_checksums(decoop, mirror, tmp_path, name, folder):
    write_picture(tmp_path / "content" / dataset_class(name).image_folders[0] / folder / "a.jpg", 0, 0)
    (tmp_path / "served/drive/classnames.txt").write_text("n01 tench\n")
    archive = mirror.publish(name, tmp_path / "content", "tar")
    whole = archive.read_bytes()
    archive.write_bytes(whole + bytes(512))
    decoop("download", name, fails="has the checksum")
    archive.write_bytes(whole)
    decoop("download", name)
    assert "1 test images, no fault" in decoop("check", name).out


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
        patch.setattr(download, "unpack", half_unpacked)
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


def test_passing_faults_are_retried_from_where_the_download_broke_off(decoop, mirror, tmp_path, monkeypatch):
    archive = mirror.publish_split_benchmark("eurosat", "2750", tmp_path)
    monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 1)
    mirror.faults = {"/EuroSAT.zip": [503, "silence", "half", "range"], "/drive/split_zhou_EuroSAT.json": ["silence"]}
    assert "timed out" in decoop("download", "eurosat").err
    assert mirror.ranges == [0, archive.stat().st_size // 2]
    assert "no fault" in decoop("check", "eurosat").out


def test_a_server_that_cannot_resume_sends_it_all_again(decoop, mirror, tmp_path):
    mirror.publish_split_benchmark("eurosat", "2750", tmp_path)
    mirror.faults = {"/EuroSAT.zip": ["half"]}
    decoop("download", "eurosat")
    assert "no fault" in decoop("check", "eurosat").out


@pytest.mark.parametrize(("status", "attempts"), [(503, 4), (404, 1)])
def test_a_lasting_fault_ends_the_download(decoop, mirror, tmp_path, status, attempts):
    mirror.publish_split_benchmark("eurosat", "2750", tmp_path)
    mirror.faults = {"/EuroSAT.zip": 9 * [status]}
    decoop("download", "eurosat", fails=f"HTTP Error {status}")
    assert mirror.fetched.count("/EuroSAT.zip") == attempts


def test_an_archive_that_could_not_be_unpacked_is_kept(decoop, mirror, tmp_path, monkeypatch):
    mirror.publish_split_benchmark("ucf101", "UCF-101-midframes", tmp_path)  # it has no published sum
    with monkeypatch.context() as patch:
        patch.setattr(download, "unpack", None)
        decoop("download", "ucf101", fails="Unpack data/ucf101/.download/UCF-101-midframes.zip so that")
    mirror.fetched.clear()
    decoop("download", "ucf101")
    assert mirror.fetched == []


def test_without_gdown_the_extra_is_named(decoop, mirror, tmp_path, monkeypatch):
    mirror.publish_split_benchmark("eurosat", "2750", tmp_path)
    monkeypatch.setitem(sys.modules, "gdown", None)
    decoop("download", "eurosat", fails='pip install -e ".[download]"')
    assert (tmp_path / "data/eurosat/2750").is_dir()


def write_tar(path, *members):
    """Each member is a name, and its content or a type and the target of its link."""
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
            else:
                member.type, member.linkname = content
                tar.addfile(member)
    return path


def test_unpacking_needs_no_filter_and_writes_links_as_files(tmp_path, monkeypatch):
    for name in ("extract", "extractall"):  # before Python 3.11.4 these have no filter, and follow any path
        monkeypatch.delattr(tarfile.TarFile, name)
    links = [("d/hard", (tarfile.LNKTYPE, "d/a")), ("d/soft", (tarfile.SYMTYPE, "a"))]
    transfer.unpack(write_tar(tmp_path / "x.tgz", ("d/a", b"1"), *links, ("d/z", b"2")), tmp_path / "out")
    files = {path.name: path.read_bytes() for path in (tmp_path / "out/d").iterdir() if not path.is_symlink()}
    assert files == {"a": b"1", "hard": b"1", "soft": b"1", "z": b"2"}


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_unpacking_stays_inside_its_folder(tmp_path, way):
    members = {
        "parent": [("../escaped", b"1")],
        "absolute": [(str(tmp_path / "escaped"), b"1")],
        "link": [("up", (tarfile.SYMTYPE, "..")), ("up/escaped", b"1")],
    }[way]
    with pytest.raises((DecoopError, KeyError), match=r"outside its folder|linkname"):
        transfer.unpack(write_tar(tmp_path / "x.tgz", *members), tmp_path / "out")
    assert not (tmp_path / "escaped").exists()
