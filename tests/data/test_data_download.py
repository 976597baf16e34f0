import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from det_lynx.data.provided.download import fetch_voc2012
from det_lynx.errors import LynxError

MEMBERS = [
    f"VOCdevkit/VOC2012/{name}" for name in ("Annotations/a.xml", "ImageSets/a.txt", "JPEGImages/a.jpg")
]


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve an archive of the given members on the loopback interface; returns its URL and checksum."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def publish(members):
        with tarfile.open(tmp_path / "voc.tar", "w") as tar:
            for name in members:
                tar.addfile(tarfile.TarInfo(name), io.BytesIO())
        digest = hashlib.sha256((tmp_path / "voc.tar").read_bytes()).hexdigest()
        return {"url": f"http://127.0.0.1:{server.server_port}/voc.tar", "checksum": f"sha256:{digest}"}

    yield publish
    server.shutdown()
    server.server_close()


def test_fetches_once_and_discards_what_a_kill_left(tmp_path, publish):
    remote, folder = publish(MEMBERS), tmp_path / "data"
    (folder / ".voc2012-partial/VOCdevkit/VOC2012/half").mkdir(parents=True)
    root = fetch_voc2012(folder, **remote)
    assert sorted(path.relative_to(folder).as_posix() for path in root.glob("*/*")) == MEMBERS
    assert not (root / "half").exists()
    for archive in tmp_path.rglob("*.tar"):
        archive.unlink()
    assert fetch_voc2012(folder, **remote) == root


def test_an_archive_put_there_by_hand_is_used(tmp_path, publish):
    remote = publish(MEMBERS)
    (tmp_path / "voc.tar").rename(tmp_path / "VOCtrainval_11-May-2012.tar")
    assert (fetch_voc2012(tmp_path, **remote) / "Annotations/a.xml").exists()


@pytest.mark.parametrize("fault", ["not found", "checksum", "escaping member", "other content"])
def test_failure_says_where_the_files_go_and_unpacks_nothing(tmp_path, publish, fault):
    members = {"escaping member": [*MEMBERS, "../../escaped"], "other content": ["a.txt"]}.get(fault, MEMBERS)
    remote = publish(members)
    remote |= {"not found": {"url": remote["url"] + "x"}, "checksum": {"checksum": "md5:0"}}.get(fault, {})
    with pytest.raises(LynxError) as caught:
        fetch_voc2012(tmp_path / "data", **remote)
    assert str(tmp_path / "data/VOCdevkit/VOC2012/Annotations") in str(caught.value)
    assert not (tmp_path / "data/VOCdevkit").exists() and not (tmp_path / "escaped").exists()
