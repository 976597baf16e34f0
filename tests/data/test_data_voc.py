import pytest
from label_fixtures import CAT, SIZE, contents, orientation, repairs, voc, voc_object, write
from PIL import Image

from det_lynx.data.formats.opening import open_dataset
from det_lynx.errors import LynxError


def read_one(root, xml):
    return open_dataset(write(root, {"a.jpg": SIZE, "a.xml": xml}))


def devkit(root, lists, stems="abc"):
    files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    for stem in stems:
        files |= {f"JPEGImages/{stem}.jpg": SIZE, f"Annotations/{stem}.xml": voc()}
    return write(root, files)


def names(dataset):
    return {split: "".join(s.path.stem for s in samples) for split, samples in dataset.splits.items()}


@pytest.mark.parametrize(
    ("image", "xml"),
    [
        ("a.jpg", "a.xml"),
        ("a.JPG", "A.XML"),
        ("a.jpg", "a.jpg.xml"),
        ("VOCdevkit/VOC2012/JPEGImages/a.jpg", "VOCdevkit/VOC2012/Annotations/a.xml"),
        ("jpegimages/a.png", "ANNOTATIONS/a.xml"),
        ("photos/a.jpg", "boxes/a.xml"),
        ("test_tubes/a.jpg", "test_tubes/a.xml"),
    ],
)
def test_layouts(tmp_path, image, xml):
    files = {image: SIZE, xml: voc(filename="wrong"), "._a.xml": b"\0", "__MACOSX/a.xml": b"\0"}
    dataset = open_dataset(write(tmp_path, files))
    assert contents(dataset) == {"train": {image.split("/")[-1]: [CAT]}}
    assert (dataset.format, dataset.classes, dataset.repairs) == ("voc", ("cat",), [])


def test_split_folders_may_repeat_a_name(tmp_path):
    files = {
        "train/a.jpg": SIZE,
        "train/a.xml": voc(),
        "valid/a.jpg": SIZE,
        "valid/a.xml": voc(voc_object("dog")),
    }
    expected = {"train": {"a.jpg": [CAT]}, "val": {"a.jpg": [("dog", CAT[1])]}}
    assert contents(open_dataset(write(tmp_path, files))) == expected


def test_pairing_is_by_file_name_first_and_by_filename_second(tmp_path):
    files = {"a.jpg": SIZE, "a.xml": voc(filename="b.jpg"), "b.jpg": SIZE, "c.jpg": SIZE}
    dataset = open_dataset(write(tmp_path, files | {"renamed.xml": voc(filename="C:\\photos\\c")}))
    assert names(dataset) == {"train": "ac"}
    assert repairs(dataset) == {
        "image without a label file left out": 1,
        "label file paired with its image by <filename>": 1,
    }


def test_two_images_of_one_stem_need_filename_to_choose(tmp_path):
    write(tmp_path, {"a.jpg": SIZE, "a.png": SIZE, "a.xml": voc(filename="a.png")})
    assert contents(open_dataset(tmp_path)) == {"train": {"a.png": [CAT]}}
    with pytest.raises(LynxError, match="could label"):
        open_dataset(write(tmp_path, {"a.xml": voc()}))


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (
            {"train": "a\nb", "val": "c", "trainval": "a\nb\nc", "train_val": "a -1"},
            {"train": "ab", "val": "c"},
        ),
        ({"trainval": "a\nb\nc", "val": "c", "cat_train": "a  1"}, {"train": "ab", "val": "c"}),
        ({"trainval": "\ufeffa.jpg\r\n\r\nb \r\n", "test": "c"}, {"train": "ab", "test": "c"}),
        ({"train": "a\nb\nc\na", "valid": "c"}, {"train": "ab", "val": "c"}),
        ({"train": "a\nb\nc", "val": "a\nb\nc"}, {"train": "abc"}),
        ({"default": "a\nb\nc"}, {"train": "abc"}),
    ],
)
def test_split_lists_neither_repeat_nor_leak(tmp_path, lists, expected):
    assert names(open_dataset(devkit(tmp_path, lists))) == expected


def test_the_years_of_a_devkit_are_joined_and_unlisted_files_counted(tmp_path):
    devkit(tmp_path / "VOC2007", {"trainval": "a", "test": "b"}, "ab")
    devkit(tmp_path / "VOC2012", {"train": "a", "val": "c"})
    dataset = open_dataset(write(tmp_path, {"VOC2012/SegmentationClass/a.png": SIZE}))
    assert names(dataset) == {"train": "aa", "val": "c", "test": "b"}
    assert len({sample.name for sample in dataset.splits["train"]}) == 2
    assert repairs(dataset) == {"label file in no split left out": 1}


def test_missing_images_are_named(tmp_path):
    with pytest.raises(LynxError, match=r"train\.txt, line 2: 'gone'"):
        open_dataset(devkit(tmp_path, {"train": "a\ngone"}))
    (devkit(tmp_path, {"train": "a\nb"}) / "JPEGImages/b.jpg").unlink()
    with pytest.raises(LynxError, match=r"b\.xml: its image is missing"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    "xml",
    [
        voc(voc_object(box=("11.0", " 11 ", "3e1", "\n40\n"))),
        voc(voc_object(" cat\n", extra=voc_object("head", (1, 1, 5, 5)).replace("object", "part"))),
        '\ufeff\r\n<?xml version="1.0"?>\r\n' + voc(),
        voc().replace("<annotation>", '<annotation xmlns="urn:tool">'),
        voc().encode("utf-16"),
        voc(size=(0, 0)),
        voc(size=(640, "")),
        voc(size=(640, 480)),
    ],
)
def test_forms_that_mean_the_same(tmp_path, xml):
    dataset = read_one(tmp_path, xml)
    assert contents(dataset) == {"train": {"a.jpg": [CAT]}}
    assert (dataset.splits["train"][0].width, dataset.splits["train"][0].height) == SIZE


def test_boxes_are_clipped_or_dropped_and_counted(tmp_path):
    boxes = [(0, 1, 120, 50), (7, 7, 7, 7), (30, 5, 20, 9), (0, 5, 0, 9), (200, 5, 220, 9)]
    dataset = read_one(tmp_path, voc(*(voc_object(box=box) for box in boxes)))
    assert contents(dataset)["train"]["a.jpg"] == [
        ("cat", box) for box in ([0, 0, 100, 50], [6, 6, 7, 7], [19, 4, 30, 9])
    ]
    assert repairs(dataset) == {
        "box clipped to the image": 1,
        "box with no area in the image dropped": 2,
        "box with swapped corners put right": 1,
    }


def test_names_that_look_alike_are_one_class(tmp_path):
    spellings = ["café cat", "cafe\u0301\xa0cat", "café\n  cat"]
    assert read_one(tmp_path, voc(*map(voc_object, spellings))).classes == ("café cat",)


def test_difficult_objects_are_ignored(tmp_path):
    flags = ["1", "True", "0", "", "Unspecified"]
    dataset = read_one(tmp_path, voc(*(voc_object(extra=f"<difficult>{flag}</difficult>") for flag in flags)))
    assert dataset.splits["train"][0].objects.ignored.tolist() == [True, True, False, False, False]


def with_stated_size(root, size, objects):
    """One image for each object."""
    files = {f"{number}.xml": voc(one, size=size) for number, one in enumerate(objects)}
    return write(root, files | {name.replace("xml", "jpg"): SIZE for name in files})


def test_labels_of_images_that_were_enlarged_are_refused(tmp_path):
    objects = [voc_object(box=(6, 6, 15, 20))] * 9 + [voc_object(box=(31, 11, 51, 26))]
    with pytest.raises(LynxError, match=r"0\.xml.*for a 50x25 image.*100x50.*another size"):
        open_dataset(with_stated_size(tmp_path, (50, 25), objects))


@pytest.mark.parametrize(
    ("size", "last"),
    [((50, 45), (41, 11, 60, 40)), ((99, 49), (11, 11, 30, 40)), ((50, 100), (11, 11, 30, 40))],
    ids=["a box passes it", "off by one", "sides swapped"],
)
def test_a_stale_size_that_is_smaller_than_the_images_is_repaired(tmp_path, size, last):
    dataset = open_dataset(with_stated_size(tmp_path, size, [voc_object()] * 11 + [voc_object(box=last)]))
    assert contents(dataset)["train"]["0.jpg"] == [CAT]
    assert repairs(dataset) == {"missing or stale size taken from the image": 12}


def test_labels_of_a_rotated_photo_must_be_upright(tmp_path):
    Image.new("RGB", SIZE[::-1]).save(tmp_path / "a.jpg", exif=orientation(6))
    assert contents(open_dataset(write(tmp_path, {"a.xml": voc()}))) == {"train": {"a.jpg": [CAT]}}
    with pytest.raises(LynxError, match=r"a\.xml.*50x100.*EXIF"):
        open_dataset(write(tmp_path, {"a.xml": voc(size=SIZE[::-1])}))


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (voc()[:-9], r"a\.xml: not valid XML"),
        (voc(voc_object(box=(1, "nan", 3, 4))), r"a\.xml, object 1, <ymin>"),
        (voc(voc_object(name="")), r"a\.xml, object 1, <name>"),
        (voc("<object><name>cat</name></object>"), "one <bndbox>"),
        ("<annotation/>", "no boxes found"),
        (voc(voc_object(box=(81, 41, 180, 90)), size=(200, 100)), "for a 200x100 image.*another size"),
    ],
)
def test_bad_labels_get_a_message(tmp_path, xml, cause):
    with pytest.raises(LynxError, match=cause):
        read_one(tmp_path, xml)


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (
            {"cat_train": "a.jpg 1\nb.jpg -1", "cat_val": "c.jpg 1", "big_dog_train": "a.jpg -1\nb.jpg  1"},
            {"train": "ab", "val": "c"},
        ),
        ({"cat_trainval": "a 1\nb 0", "cat_test": "c -1"}, {"train": "ab", "test": "c"}),
        ({"default": "a", "Train": "b", "Validation": "c"}, {"train": "ba", "val": "c"}),
    ],
)
def test_the_lists_of_vott_and_cvat(tmp_path, lists, expected):
    dataset = open_dataset(devkit(tmp_path, lists))
    assert (names(dataset), dataset.repairs) == (expected, [])


TURNED = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
POINTS = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in ((10, 40), (20, 10), (30, 25)))


@pytest.mark.parametrize(
    "objects",
    [
        voc_object(box=(30, 40, 11, 11)),
        voc_object(box=(11, 40, 30, 11)),
        voc_object(box=(6, 16, 35, 35), extra=TURNED),
        f"<object><name>cat</name><polygon>{POINTS}</polygon></object>"
        + voc_object(extra="<deleted>1</deleted>"),
        "<object><name>cat</name><robndbox><cx>20</cx><cy>25</cy><w>30</w><h>20</h><angle>1.570796</angle>"
        "</robndbox></object>",
    ],
)
def test_shapes_that_have_the_same_box_are_counted(tmp_path, objects):
    dataset = read_one(tmp_path, voc(objects))
    assert (contents(dataset), len(dataset.repairs)) == ({"train": {"a.jpg": [CAT]}}, 1)


def test_label_studios_files_pair_with_the_original_photos(tmp_path):
    files = {"Annotations/0a1b2c3d-my_cat.xml": voc(), "images/my cat.jpg": SIZE}
    assert contents(open_dataset(write(tmp_path, files))) == {"train": {"my cat.jpg": [CAT]}}
