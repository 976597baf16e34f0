import shutil
import tracemalloc

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import batched_nms

from det_lynx import LynxError
from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.media.video import Video, video_writer
from det_lynx.inference.merge import merged
from det_lynx.inference.suppression import detections_of, unsuppressed
from det_lynx.proposers.protocol import Proposals


@pytest.fixture
def photos(squares, tmp_path):
    return shutil.copytree(squares / "val", tmp_path / "photos", ignore=shutil.ignore_patterns("*.xml"))


def film(path, frames):
    image = tiny.draw_scene(["red"], np.random.default_rng(0))[0].resize((384, 384), Image.Resampling.NEAREST)
    with video_writer(path, 10) as add_frame:
        for _ in range(frames):
            add_frame(image)
    return path


def test_paths_images_and_arrays_give_the_same_boxes(model, photos):
    path = photos / "val0.png"
    by_path = model.predict(path)
    for source in (str(path), Image.open(path), np.asarray(Image.open(path)), [path]):
        assert tiny.same(model.predict(source), by_path)


@pytest.mark.parametrize("stretch", [(20, 1), (1, 20)])
def test_boxes_land_on_the_objects_of_very_wide_and_tall_images(model, photos, stretch):
    image = Image.open(photos / "val0.png")
    stretched = image.resize((96 * stretch[0], 96 * stretch[1]), Image.Resampling.NEAREST)
    plain, long = model.predict([image, stretched])
    assert len(plain.objects) == 1
    np.testing.assert_allclose(long.objects.boxes / (stretch * 2), plain.objects.boxes, atol=1)


def test_prompts_join_the_learned_classes(model, photos):
    [result] = model.predict(photos / "val0.png", prompts=["a dog", "cat"], threshold=0)
    assert set(result.objects.labels) == {"red", "yellow", "a dog", "cat"}


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_auto_labels_read_back_and_are_not_overwritten_unasked(model, photos, format):
    results = {result.name: result for result in model.predict(photos, format=format, out=photos)}
    for sample in open_dataset(photos).splits["train"]:
        assert sample.objects.labels == results[sample.name].objects.labels
        np.testing.assert_allclose(sample.objects.boxes, results.pop(sample.name).objects.boxes, atol=0.01)
    assert not results
    before = {path: path.read_bytes() for path in photos.iterdir()}
    with pytest.raises(LynxError, match="already exists"):
        model.predict(photos, format=format, out=photos, threshold=0)
    assert {path: path.read_bytes() for path in photos.iterdir()} == before
    model.predict(photos, format=format, out=photos, threshold=0, overwrite=True)
    assert {path: path.read_bytes() for path in photos.iterdir()} != before


def test_an_unreadable_image_is_reported_and_the_rest_are_kept(model, photos, tmp_path):
    (photos / "val3.png").write_bytes(b"not a picture")
    results = model.predict(photos, format="voc", out=tmp_path / "labels")
    assert [result.name for result in results if result.error] == ["val3.png"]
    assert [result.name for result in model.visualize(photos, out=tmp_path / "drawn")] == ["val3.png"]
    assert len(list((tmp_path / "labels").iterdir())) == len(list((tmp_path / "drawn").iterdir())) == 7


def test_overlays_show_true_boxes_on_request_and_never_replace_their_source(model, squares, photos, tmp_path):
    source = squares / "val/val0.png"
    model.visualize(source, out=tmp_path / "plain")
    model.visualize(source, out=tmp_path / "truth", truth=squares)
    assert (tmp_path / "plain/val0.png").read_bytes() != (tmp_path / "truth/val0.png").read_bytes()
    with pytest.raises(LynxError, match="replace its own source"):
        model.visualize(photos, out=photos, overwrite=True)


def test_a_video_gives_a_video(model, tmp_path):
    source = film(tmp_path / "clip.avi", 5)
    assert [result.objects.labels for result in model.stream(source)] == [("red",)] * 5
    model.visualize(source, out=tmp_path / "drawn")
    assert len(list(Video(tmp_path / "drawn/clip.mp4").frames())) == 5


def test_one_overlay_goes_to_the_file_that_is_named(model, photos, tmp_path):
    model.visualize(film(tmp_path / "clip.avi", 2), out=tmp_path / "boxes.mp4")
    assert len(list(Video(tmp_path / "boxes.mp4").frames())) == 2
    model.visualize(photos / "val0.png", out=tmp_path / "boxes.jpg")
    assert Image.open(tmp_path / "boxes.jpg").format == "JPEG"
    with pytest.raises(LynxError, match="its own source"):
        model.visualize(photos / "val0.png", out=photos / "val0.png", overwrite=True)


def test_a_video_is_read_only_a_few_frames_ahead(model, tmp_path, monkeypatch):
    frames, decoded = Video.frames, []
    monkeypatch.setattr(Video, "frames", lambda self: (decoded.append(1) or frame for frame in frames(self)))
    for done, _ in enumerate(model.stream(film(tmp_path / "clip.avi", 40)), 1):
        assert len(decoded) <= done + 4
    assert done == 40


def test_memory_does_not_grow_with_the_frames(model, tmp_path):
    def peak(frames):
        source = film(tmp_path / f"{frames}.avi", frames)
        tracemalloc.start()
        model.visualize(source, out=tmp_path / "drawn", threshold=0.05)
        top = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return top

    peak(2)
    assert peak(100) < 1.5 * peak(10)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 2**31), st.integers(1, 60), st.sampled_from([1, 3, 2000]))
def test_suppression_is_torchvisions_per_class_nms(seed, count, classes):
    torch.manual_seed(seed)
    corners, scores = torch.rand(count, 2) / 2, torch.rand(count)
    boxes, labels = (
        torch.cat([corners, corners + 0.3 + torch.rand(count, 2) / 5], 1),
        torch.randint(classes, (count,)),
    )
    assert unsuppressed(boxes, scores, labels).tolist() == batched_nms(boxes, scores, labels, 0.5).tolist()


@pytest.mark.parametrize(("score", "kept"), [(0.9, 400), (0.1, 100)])
def test_the_cap_on_boxes_drops_only_faint_ones(score, kept):
    corners = torch.cartesian_prod(*[torch.arange(20) / 20] * 2)
    candidates = Proposals(torch.cat([corners, corners + 0.04], 1), torch.full((400, 1), score))
    assert len(detections_of(candidates, torch.zeros(1), torch.tensor([0.5])).boxes) == kept


def test_boxes_on_one_object_become_one_candidate():
    boxes = torch.tensor([[0, 0, 0.6, 0.5], [0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])
    found = merged(Proposals(boxes, torch.tensor([[0.3, 0.2], [0.9, 0], [0, 0.4]])))
    torch.testing.assert_close(found, Proposals(boxes[1:], torch.tensor([[0.93, 0.2], [0, 0.4]])))
