"""What is particular to each labelling tool's own format."""

import base64
import json
import math
from contextlib import nullcontext

import numpy as np
import pytest
from label_exports import table
from label_fixtures import CAT, SIZE, contents, orientation, repairs, write
from PIL import Image

from det_lynx.data.formats.opening import open_dataset
from det_lynx.errors import LynxError
from det_lynx.workflows.rows import ROW_FORMATS

ONE_CAT = {"train": {"a.jpg": [CAT]}}
TRIANGLE = [[10, 40], [20, 10], [30, 25]]  # the cat's box is around it


def read(root, name, content, more=None):
    text = content if isinstance(content, str) else json.dumps(content)
    return open_dataset(write(root, ({"a.jpg": SIZE} if more is None else more) | {name: text}))


def shape(kind="rectangle", points=((30, 10), (10, 40)), **more):
    return {"label": "cat", "shape_type": kind, "points": points} | more


def labelme(*shapes, **more):
    return {"shapes": shapes or [shape()], "imagePath": "a.jpg", "imageData": None} | more


@pytest.mark.parametrize(
    "content",
    [
        labelme(shape(points=[[10, 10], [30, 10], [30, 40], [10, 40]], score=0.9, attributes={})),
        labelme(shape("rotation", [[20, 10], [30, 20], [20, 40], [10, 30]], direction=0.4)),
        labelme({"label": "cat", "points": TRIANGLE, "line_color": None}),
        labelme(shape("mask", mask="")),
        labelme(shape("polygon", TRIANGLE[:2], group_id=0), shape("polygon", TRIANGLE[1:], group_id=0)),
        labelme(shape(), shape("point", [[1, 1]]), shape("line"), shape(label="__ignore__")),
        labelme(imagePath="..\\photos\\before renaming.jpg"),
    ],
)
def test_labelme(tmp_path, content):
    assert contents(read(tmp_path, "a.json", content)) == ONE_CAT


def test_labelme_circles_groups_of_rectangles_and_difficult_objects(tmp_path):
    shapes = shape("circle", [[20, 20], [23, 24]]), shape(group_id=1), shape(group_id=1, difficult=True)
    dataset = read(tmp_path, "a.json", labelme(*shapes), {"a.jpg": SIZE, "b.jpg": SIZE})
    assert contents(dataset)["train"] == {"a.jpg": [("cat", [15, 15, 25, 25]), CAT, CAT]}
    assert dataset.splits["train"][0].objects.ignored.tolist() == [False, False, True]
    assert repairs(dataset)["image that no label file names left out"] == 1


def test_an_image_inside_a_labelme_file_is_kept_outside_the_set(tmp_path):
    photo = (write(tmp_path, {"a.png": SIZE}) / "a.png").read_bytes()
    inside = labelme(imagePath="b.png", imageData=base64.b64encode(photo).decode())
    dataset = read(tmp_path / "set", "b.json", inside, {"a.jpg": SIZE, "a.json": labelme()})
    assert contents(dataset) == {"train": {"a.jpg": [CAT], "b.png": [CAT]}}
    assert dataset.splits["train"][1].path.read_bytes() == photo
    assert len(list((tmp_path / "set").iterdir())) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (labelme(imageWidth=200, imageHeight=100), "for a 200x100 image"),
        (labelme(shape(points=[[1, "x"]])), r"shapes\[0\]\.points\[0\]\[1\]: expected a number"),
        (labelme(shape(label="")), r"shapes\[0\]\.label: expected a class name"),
        ("", "not valid JSON"),
    ],
)
def test_bad_labelme_files_are_named_among_good_ones(tmp_path, content, cause):
    with pytest.raises(LynxError, match=rf"a\.json.*{cause}"):
        read(tmp_path, "a.json", content, {"a.jpg": SIZE, "b.jpg": SIZE, "b.json": labelme()})


BOX = '<box label="cat" xtl="10" ytl="10" xbr="30" ybr="40"/>'
CUBOID = " ".join(
    f'x{corner}{face}="{x + 5 * (face - 1)}" y{corner}{face}="{y}"'
    for face in (1, 2)
    for corner, x, y in (("tl", 10, 10), ("bl", 10, 40), ("tr", 25, 10), ("br", 25, 40))
)


def cvat(body, meta=""):
    return f"<annotations><version>1.1</version><meta>{meta}</meta>{body}</annotations>"


@pytest.mark.parametrize(
    "shapes",
    [
        '<box label="cat" xtl="5" ytl="15" xbr="35" ybr="35" rotation="270.00"/>',
        '<polygon label="cat" points="10,40;20,10;30,25"><attribute name="age">3</attribute></polygon>',
        '<ellipse label="cat" cx="20" cy="25" rx="15" ry="10" rotation="90"/>',
        '<mask label="cat" rle="0, 600" left="10" top="10" width="20" height="30"/>',
        f'<cuboid label="cat" {CUBOID}/>',
        BOX + '<tag label="day"/><points label="eye" points="1,1"/><polyline label="lane" points="1,1;9,9"/>',
    ],
)
def test_cvat_shapes(tmp_path, shapes):
    body = f'<image id="0" name="a.jpg" width="100" height="50">{shapes}</image>'
    assert contents(read(tmp_path, "annotations.xml", cvat(body))) == ONE_CAT


def test_cvat_projects_give_subsets_and_the_order_of_classes(tmp_path):
    subsets = ("Train", "Validation", "default", "night shift")
    body = "".join(f'<image name="a.jpg" subset="{subset}" task_id="1">{BOX}</image>' for subset in subsets)
    labels = "".join(
        f"<label><name>{name}</name><type>{kind}</type></label>"
        for name, kind in (("dog", "any"), ("day", "tag"), ("cat", "rectangle"))
    )
    images = {f"images/{subset}/a.jpg": SIZE for subset in subsets}
    dataset = read(
        tmp_path, "annotations.xml", cvat(body, f"<project><labels>{labels}</labels></project>"), images
    )
    folders = {split: [s.path.parent.name for s in samples] for split, samples in dataset.splits.items()}
    assert folders == {"train": ["Train", "default", "night shift"], "val": ["Validation"]}
    assert dataset.classes == ("dog", "cat")


def track(*shapes):
    box = '<box frame="{}" outside="{}" xtl="{}" ytl="10" xbr="{}" ybr="40"/>'
    boxes = "".join(box.format(frame, outside, left, left + 20) for frame, outside, left in shapes)
    return f'<track id="0" label="cat">{boxes}</track>'


def lefts(dataset):
    return {sample.path.stem[-1]: sample.objects.boxes[:, 0].tolist() for sample in dataset.splits["train"]}


def test_cvat_tracks_fill_the_frames_between_keys_until_they_leave(tmp_path):
    frames = {f"images/frame_00000{number}.PNG": SIZE for number in range(7)}
    xml = cvat(track((1, 0, 10), (3, 0, 30), (4, 1, 30)), "<job><stop_frame>5</stop_frame></job>")
    expected = {"0": [], "1": [10], "2": [20], "3": [30], "4": [], "5": []}
    assert lefts(read(tmp_path, "annotations.xml", xml, frames)) == expected


@pytest.mark.parametrize(
    "body", [track((2, 0, 10)), f'<image id="2" name="frame_000002" width="100" height="50">{BOX}</image>']
)
def test_cvat_frames_come_from_the_video_if_they_were_not_exported(tmp_path, body):
    pytest.importorskip("av")
    import cv2

    video = cv2.VideoWriter(tmp_path / "belt.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, SIZE)
    for grey in (0, 60, 120, 180):
        video.write(np.full((*SIZE[::-1], 3), grey, np.uint8))
    video.release()
    dataset = read(tmp_path, "annotations.xml", cvat(body), {})
    assert lefts(dataset) == {"2": [10]}
    assert abs(np.median(Image.open(dataset.splits["train"][0].path)) - 120) < 10
    with pytest.raises(LynxError, match=r"belt\.avi ends before"):
        read(tmp_path, "annotations.xml", cvat(track((9, 0, 10))), {})


@pytest.mark.parametrize(
    ("meta", "cause"),
    [("", "frame_000001 is missing"), ("<project><tasks><task/><task/></tasks></project>", "each task")],
)
def test_cvat_tracks_without_known_frames_get_a_message(tmp_path, meta, cause):
    with pytest.raises(LynxError, match=cause):
        read(tmp_path, "annotations.xml", cvat(track((1, 0, 10)), meta))


RECTANGLE = {"x": 10, "y": 20, "width": 20, "height": 60}
SIZED = {"original_width": 100, "original_height": 50}
CAT_REGION = RECTANGLE | {"rectanglelabels": ["cat"]}


def annotation(*values, same_id=False, **more):
    results = [
        SIZED | {"id": "r" if same_id else n, "from_name": "f", "value": v} for n, v in enumerate(values)
    ]
    return {"result": results} | more


def task(*annotations, image="a.jpg"):
    return {"data": {"photo": image, "note": "x"}, "annotations": annotations}


def brush():
    """The cat's box, painted, as runs of equal RGBA values."""
    runs = [(0, 1010), *[(255, 20), (0, 80)] * 29, (255, 20), (0, 1070)]
    bits = f"{4 * 5000:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    bits += "".join(f"111{4 * pixels - 1:016b}{value:08b}" for value, pixels in runs)
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


OTHER = annotation(RECTANGLE | {"rectanglelabels": ["dog"]}, updated_at="2024-05")
FLAT = {"image": "a.jpg", "id": 1, "annotator": 1, "annotation_id": 1}


@pytest.mark.parametrize(
    "content",
    [
        [task(annotation({"x": 30, "y": 20, "width": 30, "height": 40, "rotation": 90, "labels": ["cat"]}))],
        [task(annotation({"points": [[x, 2 * y] for x, y in TRIANGLE], "polygonlabels": ["cat"]}))],
        [task(annotation({"x": 20, "y": 50, "radiusX": 10, "radiusY": 30, "ellipselabels": ["cat"]}))],
        [task(annotation({"format": "rle", "rle": brush(), "brushlabels": ["cat"]}))],
        [task(annotation(RECTANGLE, RECTANGLE | {"labels": ["cat"]}, {"text": ["x"]}, same_id=True))],
        [
            task(
                annotation(
                    CAT_REGION, {"choices": ["day"]}, {"x": 1, "y": 1, "width": 1, "keypointlabels": ["eye"]}
                )
            )
        ],
        [task(annotation(CAT_REGION, updated_at="2024-06"), OTHER)],
        [task(annotation(CAT_REGION, ground_truth=True), OTHER)],
        [task(annotation(CAT_REGION), OTHER | {"was_cancelled": True}), task(image="unlabelled.jpg")],
        [task(annotation(CAT_REGION)) | {"predictions": [OTHER | {"score": 0.5}]}],
        {"data": {"image": "a.jpg"}, "completions": [annotation(CAT_REGION)]},
        [FLAT | {"label": [CAT_REGION | SIZED]}, FLAT | {"image": "b.jpg", "id": 2, "annotation_id": None}],
        [
            FLAT
            | {"bbox": [RECTANGLE | SIZED], "label": [RECTANGLE | SIZED | {"labels": ["cat"]}], "text": ["x"]}
        ],
    ],
)
def test_label_studio(tmp_path, content):
    assert contents(read(tmp_path, "project.json", content)) == ONE_CAT


def test_label_studio_csv_with_a_damaged_cell_gets_a_message(tmp_path):
    text = table([[*FLAT, "label"], [*FLAT.values(), json.dumps([CAT_REGION])[1:]]])
    with pytest.raises(LynxError, match="line 2, label: not valid JSON"):
        read(tmp_path, "project.csv", text)


def test_label_studio_csv(tmp_path):
    text = table([[*FLAT, "label"], [*FLAT.values(), json.dumps([CAT_REGION | SIZED])]])
    assert contents(read(tmp_path, "project.csv", text)) == ONE_CAT


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/0a1b2c3d-my_cat_1.jpg",
        "/data/local-files/?d=pets/my%20cat%20%281%29.jpg",
        "s3://bucket/pets/my cat (1).jpg",
        "https://example.com/my%20cat%20(1).jpg?signature=a/b",
    ],
)
def test_label_studio_addresses_lead_to_the_original_photo(tmp_path, address):
    photos = {"photos/my cat (1).jpg": (200, 100), "photos/my cat (2).jpg": SIZE}
    dataset = read(tmp_path, "project.json", [task(annotation(CAT_REGION), image=address)], photos)
    assert contents(dataset) == {"train": {"my cat (1).jpg": [("cat", [20, 20, 60, 80])]}}


def test_label_studio_regions_that_cannot_be_placed_get_a_message(tmp_path):
    for value, cause in ((RECTANGLE, "has no label"), ({"sequence": [RECTANGLE]}, "only rectangles")):
        with pytest.raises(LynxError, match=cause):
            read(tmp_path, "project.json", [task(annotation(value))])
    Image.new("RGB", SIZE).save(tmp_path / "a.jpg", exif=orientation(6))
    with pytest.raises(LynxError, match="EXIF"):
        read(tmp_path, "project.json", [task(annotation(CAT_REGION))], {})


RECT = {"name": "rect", "x": 10, "y": 10, "width": 20, "height": 30}


def region(shape=RECT, **attributes):
    return {"shape_attributes": shape, "region_attributes": attributes}


def via(*regions):
    return {"a.jpg99": {"filename": "a.jpg", "size": 99, "regions": regions, "file_attributes": {}}}


@pytest.mark.parametrize(
    "content",
    [
        via(
            region(
                {"name": "ellipse", "cx": 20, "cy": 25, "rx": 15, "ry": 10, "theta": math.pi / 2}, pet="cat"
            )
        ),
        via(
            region(
                {"name": "polyline", "all_points_x": [10, 20, 30], "all_points_y": [40, 10, 25]}, pet="cat"
            )
        ),
        via(region(pet={"cat": True, "dog": False}), region({"name": "point", "cx": 1, "cy": 1})),
        via(region(name="Tom", Label="cat\n", quality={"good": True})),
        {"a.jpg99": {"filename": "a.jpg", "regions": {"0": region(pet="cat")}}},
        {
            "_via_settings": {},
            "_via_img_metadata": via(region(pet="1")),
            "_via_attributes": {"region": {"pet": {"type": "dropdown", "options": {"1": "cat"}}}},
        },
        {
            "attribute": {"1": {"aname": "pet", "options": {"0": "dog", "1": "cat"}}},
            "file": {"7": {"fid": "7", "fname": "a.jpg"}},
            "view": {"1": {"fid_list": [7]}},
            "metadata": {"1_x": {"vid": "1", "z": [], "xy": [2, 10, 10, 20, 30], "av": {"1": "1"}}},
        },
    ],
)
def test_via(tmp_path, content):
    assert contents(read(tmp_path, "via.json", content)) == ONE_CAT


@pytest.mark.parametrize("first", ["filename", "#filename"])
def test_via_csv(tmp_path, first):
    header = [first, "region_count", "region_shape_attributes", "region_attributes"]
    text = table([header, ["a.jpg", 1, json.dumps(RECT), '{"pet":"cat"}'], ["b.jpg", 0, "{}", "{}"]])
    dataset = read(tmp_path, "via.csv", text, {"a.jpg": SIZE, "b.jpg": SIZE})
    assert contents(dataset) == {"train": {"a.jpg": [CAT], "b.jpg": []}}


def test_via_without_attributes_has_one_class_and_with_unclear_ones_a_message(tmp_path):
    assert read(tmp_path, "via.json", via(region())).classes == ("object",)
    for content, cause in (
        (via(region(name="Tom", type="cat")), "name, type could be the class"),
        (via(region(pet="cat"), region(pet="")), r"regions\[1\].*has no pet"),
    ):
        with pytest.raises(LynxError, match=cause):
            read(tmp_path, "via.json", content)


def test_create_ml_with_apples_older_keys(tmp_path):
    boxes = [{"label": "cat", "coordinates": {"x": 20, "y": 25, "width": 20, "height": 30}}]
    assert contents(read(tmp_path, "x.json", [{"imagefilename": "a.jpg", "annotation": boxes}])) == ONE_CAT


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,50,cat,10,10,30,40",
        '"image","xmin","ymin","xmax","ymax","label"\n"a.jpg",10,10,30,40,"cat"',
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width\ncat,10,10,20,30,a.jpg,100",
        "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\na,cat,1,0.1,0.3,0.2,0.8",
        ",file,class_id,class_name,x_center,y_center,w,h\n0,a.jpg,3,cat,0.2,0.5,0.2,0.6",
        "path, x, y, width, height, category\nC:\\pets\\a.jpg, 10, 10, 20, 30, cat",
        "image\tx0\ty0\tx1\ty1\tclass\na.jpg\t10\t10\t30\t40\tcat",
        "sep=;\nOur pets;;\n\nImage;Left (px);Top;Right;Bottom;Class;;\n;;;\na.jpg;10,0;10;30,00;40;cat;;",
        "a.jpg,10,10,30,40,cat",
        "image,video,frame,time,track_id,class,score,left,top,right,bottom\n'a.jpg,,,,,'cat,0.5,10,10,30,40",
    ],
)
def test_csv(tmp_path, text):
    assert contents(read(tmp_path, "boxes.csv", text)) == ONE_CAT


HEADER = "image,class,xmin,ymin,xmax,ymax"


@pytest.mark.parametrize(
    ("separator", "sides", "box"),
    [
        (",", ["1.125", "2", "1300", "40"], [1.125, 2, 1300, 40]),
        (",", ["1.5", "2", "1,300", "40"], [1.5, 2, 1300, 40]),
        (",", ["1.125", "2", "1,300.5", "40"], [1.125, 2, 1300.5, 40]),
        (";", ["1,125", "2,5", "1.300", "40"], [1.125, 2.5, 1300, 40]),
        (";", ["1", "2", "1\xa0300", "40"], [1, 2, 1300, 40]),
        (";", ["1", "2", "1.300", "40"], None),
    ],
)
def test_a_tables_other_numbers_show_what_a_mark_means(tmp_path, separator, sides, box):
    text = table([HEADER.split(","), ["a.jpg", "cat", *sides]], separator)
    with nullcontext() if box else pytest.raises(LynxError, match="thousands or decimals"):
        [sample] = read(tmp_path, "boxes.csv", text, {"a.jpg": (2000, 50)}).splits["train"]
        assert sample.objects.boxes.tolist() == [box]


def test_csv_splits_come_from_a_column_and_never_from_predictions(tmp_path):
    text = f"{HEADER},split\na.jpg,cat,10,10,30,40,TRAIN\nb.jpg,cat,10,10,30,40,valid"
    more = {"a.jpg": SIZE, "b.jpg": SIZE, "val.csv": f"{HEADER},score\nb.jpg,dog,1,1,9,9,0.5"}
    assert contents(read(tmp_path, "boxes.csv", text, more)) == ONE_CAT | {"val": {"b.jpg": [CAT]}}


def test_rows_that_predict_wrote_are_predictions_even_with_a_score_of_one(tmp_path):
    rows = ROW_FORMATS["csv"].header + "b.jpg,,,,,dog,1.0,1,1,9,9"
    more = {"a.jpg": SIZE, "b.jpg": SIZE, "val.csv": rows}
    assert contents(read(tmp_path, "boxes.csv", f"{HEADER}\na.jpg,cat,10,10,30,40", more)) == ONE_CAT


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEADER}\n\na.jpg,cat,10,,30,40", "line 3, ymin: expected a number"),
        (f"{HEADER}\na.jpg,cat,10,5,10,30,40", "7 cells for 6 columns"),
        (f'{HEADER}\na.jpg,cat,10,10,"1,030",40', "thousands or decimals"),
        (f"{HEADER},class\na.jpg,cat,10,10,30,40,dog", "two columns"),
        ("image,pet,xmin,ymin,xmax,ymax\na.jpg,cat,10,10,30,40", 'classes "class". It has pet'),
        ("image,class,x,y,w,h\na.jpg,cat,85,25,20,30", "centres"),
        ("a.jpg,50,10,20,30,cat", "Add a header"),
        ("cat,10,10,20,30,a.jpg,100,50", "no header names"),
        (f"{HEADER},width,height\na.jpg,cat,10,10,30,40,200,100", "200x100"),
    ],
)
def test_unclear_tables_get_a_message(tmp_path, text, cause):
    with pytest.raises(LynxError, match=rf"boxes\.csv.*{cause}"):
        read(tmp_path, "boxes.csv", text)
