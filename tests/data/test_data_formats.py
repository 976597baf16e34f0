import os
import subprocess
import sys
from pathlib import Path

import pytest
from label_fixtures import SIZE, YOLO_ROW, coco, repairs, voc, write

from det_lynx.data.formats import parsing
from det_lynx.data.formats.opening import open_dataset, verify_images
from det_lynx.data.summary import Summary, summarise
from det_lynx.errors import LynxError


def test_what_is_no_data_set_gets_a_message(tmp_path):
    write(tmp_path, {"a.jpg": SIZE, "set.7z": b"7z"})
    for name, cause in (("", "no labels found for its 1 images"), ("gone", "no such"), ("set.7z", "Unpack")):
        with pytest.raises(LynxError, match=cause):
            open_dataset(tmp_path / name)


def test_the_format_that_labels_most_images_wins_and_the_rest_are_counted(tmp_path):
    yolo = {"classes.txt": "cat", "a.txt": YOLO_ROW, "b.txt": YOLO_ROW}
    dataset = open_dataset(
        write(tmp_path, yolo | {"a.jpg": SIZE, "b.jpg": SIZE, "a.xml": voc(), "a.json": coco()})
    )
    assert dataset.format == "yolo"
    assert repairs(dataset) == {"possible VOC labels not read": 1, "possible COCO labels not read": 1}


def test_a_label_studio_export_needs_no_repair(tmp_path):
    files = {"classes.txt": "cat", "notes.json": {"info": {}}, "images/a.jpg": SIZE, "labels/a.txt": YOLO_ROW}
    dataset = open_dataset(write(tmp_path, files))
    assert (dataset.format, dataset.repairs) == ("yolo", [])


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, {"store/a.jpg": SIZE, "set/Annotations/a.xml": voc()})
    (tmp_path / "set/JPEGImages").symlink_to(tmp_path / "store")
    (tmp_path / "set/again").symlink_to(tmp_path / "set")
    assert [sample.name for sample in open_dataset(tmp_path / "set").splits["train"]] == ["a.jpg"]


def test_verifying_names_every_damaged_image(tmp_path):
    write(
        tmp_path,
        {name: content for s in "abc" for name, content in ((f"{s}.jpg", SIZE), (f"{s}.xml", voc()))},
    )
    samples = open_dataset(tmp_path).splits["train"]
    (tmp_path / "a.jpg").unlink()
    (tmp_path / "c.jpg").write_bytes((tmp_path / "c.jpg").read_bytes()[:-30])
    with pytest.raises(LynxError, match=r"a\.jpg: the image is missing.\n.*c\.jpg: .*cut short"):
        verify_images(samples)


def test_summary(tmp_path):
    files = {"classes.txt": "cat\ndog", "a.jpg": SIZE, "a.txt": YOLO_ROW + "0 .5 .5 .1 .1", "b.jpg": SIZE}
    assert summarise(open_dataset(write(tmp_path, files))) == Summary(
        images={"train": 2},
        empty_images={"train": 1},
        boxes={"train": {"cat": 2, "dog": 0}},
        repairs={"image without a label file read as having no objects": [str(tmp_path / "b.jpg")]},
    )


OPEN_UNDER_A_MEMORY_CAP = """
import resource, sys
from det_lynx.data.formats.opening import LynxError, open_dataset
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
for folder in sys.argv[1:]:
    try:
        print(open_dataset(folder).classes)
    except LynxError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_limits_refuse_quickly_and_in_little_memory(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    aliases = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
    cases = [
        ("a.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><annotation>&e12;</annotation>', "entity"),
        ("a.xml", "<a>" * 10**6, "nested too deeply"),
        ("a.json", "[" * 10**6, "nested too deeply"),
        ("data.yaml", "names:\n" + "- " * 10**5, "nested too deeply"),
        ("data.yaml", aliases + "names: *a12", "expected a class name"),
        ("data.yaml", aliases + "names: [cat]\ntrain: *a12", "expected a path"),
        ("a.xml", parsing.MAX_XML_BYTES + 1, "over the limit"),
        ("a.json", parsing.MAX_JSON_BYTES + 1, "over the limit"),
        ("a.json", parsing.MAX_JSON_BYTES, "this machine's memory"),
        ("data.yaml", parsing.MAX_YAML_BYTES + 1, "over the limit"),
        ("classes.txt", parsing.MAX_TEXT_BYTES + 1, "over the limit"),
        ("a.pgm", "P5 20000 20000 255\n", "megapixels"),
    ]
    folders = []
    for index, (name, content, _) in enumerate(cases):
        files = {"a.xml": voc()} if name == "a.pgm" else {"a.jpg": SIZE}
        folders.append(
            write(tmp_path / str(index), files | {name: content if isinstance(content, str) else ""})
        )
        if isinstance(content, int):
            os.truncate(folders[-1] / name, content)  # sparse, so it takes no disk
    command = [sys.executable, "-c", OPEN_UNDER_A_MEMORY_CAP, *folders]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    assert result.stderr == ""
    for (name, _, cause), message in zip(cases, result.stdout.splitlines(), strict=True):
        assert name in message and cause in message


@pytest.mark.parametrize(
    ("name", "format", "images", "classes"),
    [
        ("voc2012", "voc", {"train": 849, "val": 600}, 20),
        ("bccd", "voc", {"train": 205, "val": 87, "test": 72}, 3),
        ("aquarium", "yolo", {"train": 200, "val": 127}, 7),
        ("chess", "coco", {"train": 101, "val": 40}, 13),
    ],
)
def test_published_data_sets_load_as_they_are(name, format, images, classes):
    if not os.environ.get("DET_LYNX_TEST_DATA"):
        pytest.skip("set DET_LYNX_TEST_DATA to the folder that holds voc2012, bccd, aquarium and chess")
    dataset = open_dataset(Path(os.environ["DET_LYNX_TEST_DATA"], name))
    verify_images(sample for samples in dataset.splits.values() for sample in samples)
    assert (dataset.format, summarise(dataset).images, len(dataset.classes)) == (format, images, classes)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak of memory from /proc")
def test_the_readers_benchmark_runs_to_its_table():
    script = Path(__file__).parents[2] / "benchmarks/readers.py"
    table = subprocess.check_output([sys.executable, script, "csv", "--boxes", "10", "100"], text=True)
    assert table.splitlines()[2].startswith("| csv | ")
