import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from label_fixtures import orientation
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from det_lynx.data.media.images import is_image, load_image, read_header, verify_image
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


def test_importing_us_leaves_pillows_limit_and_its_warning_alone():
    script = """
import io, warnings
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS
import det_lynx.data.media.images
assert Image.MAX_IMAGE_PIXELS == limit
Image.open(io.BytesIO(b"P5 10000 10000 255\\n"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "DecompressionBombWarning" in done.stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".gif", ".avif"])
def test_our_limit_holds_for_us_whatever_the_host_has_set(tmp_path, monkeypatch, suffix):
    NOISE.save(path := tmp_path / f"a{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert load_image(path).crop((0, 0, 60, 40)).size == (60, 40)
    with pytest.raises((Image.DecompressionBombError, UnidentifiedImageError)):
        Image.open(path)


def test_another_thread_keeps_pillows_limit_while_we_decode(tmp_path, monkeypatch):
    NOISE.save(path := tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    load, errors = ImageFile.ImageFile.load, []

    def load_while_the_host_opens(image):
        with ThreadPoolExecutor(1) as host:
            errors.append(type(host.submit(Image.open, path).exception()))
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", load_while_the_host_opens)
    load_image(path)
    assert set(errors) == {Image.DecompressionBombError}


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_encoded_bytes_load_as_their_file_does(tmp_path, kind):
    NOISE.save(path := tmp_path / "a.jpg", exif=orientation(6))
    np.testing.assert_array_equal(load_image(kind(path.read_bytes())), load_image(path))
    for content, cause in ((b"", "not an image"), (path.read_bytes()[:-200], "cut short")):
        with pytest.raises(LynxError, match=cause):
            load_image(kind(content))
    with pytest.raises(LynxError, match="250 megapixels"):
        load_image(kind(b"P5 16000 16000 255\n"))


def save_heic(image, path, **options):
    pytest.importorskip("pillow_heif").from_pillow(image).save(path, quality=-1, chroma=444, **options)


@pytest.mark.parametrize("name", ["a.HEIC", "a.avif", "heic-inside.jpg"])
@pytest.mark.parametrize("value", [1, 3, 6])
@pytest.mark.parametrize("limit", [None, 100])
def test_heic_and_avif_photos_open_upright(tmp_path, monkeypatch, name, value, limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    stored, path = Image.fromarray(GREY_AS_RGB), tmp_path / name
    save = Image.Image.save if name.endswith("avif") else save_heic
    save(stored, path, exif=orientation(value).tobytes())
    upright = np.rot90(GREY_AS_RGB, {1: 0, 3: 2, 6: -1}[value])
    np.testing.assert_allclose(np.asarray(load_image(path), int), upright, atol=6)
    assert is_image(path) and read_header(path) == (*upright.shape[1::-1], value == 6)
    assert "HEIF" not in Image.OPEN  # the host's Pillow gains no plugin


def test_heic_without_its_extra_names_the_extra(tmp_path, monkeypatch):
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(LynxError, match=r"a\.heic.*\[heic\]"):
        read_header(tmp_path / "a.heic")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_sensors_values_fill_the_range_of_their_own_depth(tmp_path, suffix, bits):
    Image.fromarray(GREY.astype(np.uint16) << (bits - 8)).save(path := tmp_path / f"a{suffix}")
    np.testing.assert_allclose(np.asarray(load_image(path), int), GREY_AS_RGB, atol=1)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_so_do_a_colour_sensors(tmp_path, suffix, bits):
    import cv2

    cv2.imwrite(path := tmp_path / f"a{suffix}", np.asarray(NOISE, np.uint16)[..., ::-1] << (bits - 8))
    np.testing.assert_allclose(np.asarray(load_image(path), int), NOISE, atol=1)


@pytest.mark.parametrize(("suffix", "options"), [(".png", []), (".tif", []), (".tif", [259, 1])])  # raw
def test_deep_colour_with_alpha_is_read_without_opencv(tmp_path, monkeypatch, suffix, options):
    import cv2

    pixels = np.dstack(
        [np.asarray(NOISE, np.uint16)[..., ::-1] << 4, np.full(NOISE.size[::-1], 65535, np.uint16)]
    )
    cv2.imwrite(path := tmp_path / f"a{suffix}", pixels, options)
    monkeypatch.setitem(sys.modules, "cv2", None)
    np.testing.assert_allclose(np.asarray(load_image(path.read_bytes()), int), NOISE, atol=1)


def test_a_few_hot_pixels_do_not_darken_a_12_bit_picture():
    pixels = np.full((200, 200), 2048, np.uint16)
    pixels[0, :3] = 65535
    assert np.unique(load_image(pixels)).tolist() == [128, 255]
