import numpy as np
import pytest
from label_fixtures import orientation
from PIL import Image, ImageFile, ImageOps

from det_lynx.data.media.images import load_image, read_header, verify_image
from det_lynx.errors import LynxError

GREY = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (16, 1))
GREY_AS_RGB = np.dstack([GREY] * 3)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))


@pytest.mark.parametrize(
    ("image", "suffix"),
    [
        *((Image.fromarray(GREY).convert(mode), ".png") for mode in ("L", "P", "LA", "RGBA")),
        (Image.fromarray(GREY).convert("CMYK"), ".tif"),
        *((Image.fromarray(GREY.astype(np.uint16) * 257), suffix) for suffix in (".png", ".tif", ".pgm")),
        (Image.fromarray(GREY.astype(np.float32) / 255), ".tif"),
    ],
)
def test_every_mode_gives_the_same_picture(tmp_path, image, suffix):
    image.save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(load_image(tmp_path / f"a{suffix}"), GREY_AS_RGB)


def test_transparent_parts_are_white():
    assert load_image(Image.new("RGBA", (2, 2), (9, 9, 9, 0))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("value", range(1, 9))
def test_exif_rotation_is_applied_once_and_agrees_with_the_header(tmp_path, suffix, value):
    path, plain = tmp_path / f"turned{suffix}", tmp_path / f"plain{suffix}"
    NOISE.convert("L").save(path, exif=orientation(value))
    NOISE.convert("L").save(plain)
    stored = load_image(plain)
    stored.info["exif"] = orientation(value).tobytes()
    upright = ImageOps.exif_transpose(stored.copy())
    np.testing.assert_array_equal(load_image(load_image(path)), upright)
    assert read_header(path) == (*upright.size, value >= 5)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_headers_and_whole_files_are_checked_without_decoding(tmp_path, monkeypatch, suffix):
    NOISE.save(tmp_path / f"a{suffix}")
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    verify_image(tmp_path / f"a{suffix}")
    assert read_header(tmp_path / f"a{suffix}") == (64, 48, False)


@pytest.mark.parametrize(
    "array",
    [
        GREY,
        GREY[..., None],
        GREY_AS_RGB,
        np.dstack([GREY_AS_RGB, GREY | 255]),
        GREY_AS_RGB.astype(np.uint16) * 257,
    ],
)
def test_arrays(array):
    np.testing.assert_array_equal(load_image(array), GREY_AS_RGB)


@pytest.mark.parametrize(
    ("source", "cause"),
    [(GREY / 255, "uint8"), (GREY_AS_RGB.transpose(2, 0, 1), "shape"), (GREY[:0], "shape"), (7, "not int")],
)
def test_ambiguous_sources_get_a_message(source, cause):
    with pytest.raises(LynxError, match=cause):
        load_image(source)


@pytest.mark.parametrize("check", [load_image, verify_image])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".webp"])
@pytest.mark.parametrize("share", [0, 0.02, 0.9])
def test_a_file_cut_short_is_named(tmp_path, check, suffix, share):
    path = tmp_path / f"short{suffix}"
    NOISE.save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(LynxError, match=rf"short\{suffix}"):
        check(path)


def test_a_trailer_after_a_whole_jpeg_is_not_damage(tmp_path):
    NOISE.save(path := tmp_path / "motion.jpg")
    path.write_bytes(path.read_bytes() + b"a phone's short film")
    verify_image(path)
    assert load_image(path).size == NOISE.size


def test_the_pixel_limit_is_above_a_200_megapixel_photo(tmp_path):
    (tmp_path / "phone.pgm").write_bytes(b"P5 16320 12240 255\n")
    assert read_header(tmp_path / "phone.pgm").width == 16320
    (tmp_path / "huge.pgm").write_bytes(b"P5 90000 90000 255\n")
    with pytest.raises(LynxError, match="250 megapixels"):
        load_image(tmp_path / "huge.pgm")
