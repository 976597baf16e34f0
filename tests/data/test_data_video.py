import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from films import beep_time, film, number_of, numbered, overwrite, packets
from PIL import Image

from det_lynx.data.media.sources import Frame, Unreadable, open_source
from det_lynx.data.media.video import Video, video_writer
from det_lynx.errors import LynxError

UNEVEN = [0, 0.1, 0.2, 0.9, 1.5, 1.533, 2.3]
QUIET_X265 = {"x265-params": "log-level=none"}


def read(path):
    """The frames' numbers and times, and what was reported."""
    items = list(open_source(path))
    frames = [item for item in items if isinstance(item, Frame)]
    reasons = [item.reason for item in items if isinstance(item, Unreadable)]
    return [number_of(frame.image) for frame in frames], [frame.moment.time for frame in frames], reasons


def copy(source, target):
    video = Video(source)
    with video_writer(target, video.fps, like=video) as add_frame:
        for time, image in video.frames():
            add_frame(image, time)
    return target


def remux(source, target, shift=0.0, skip=0):
    """As an editor cuts without encoding again. MP4 hides what is shifted before 0 with an edit list."""
    with av.open(source) as old, av.open(target, "w") as new:
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        for packet in [packet for packet in old.demux() if packet.size][skip:]:
            ticks = round(shift / packet.time_base)
            packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
            packet.stream = streams[packet.stream_index]
            new.mux(packet)
    return target


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((f"a.{suffix}", "libx264") for suffix in ("mp4", "MOV", "mkv", "avi", "flv", "ts", "m2ts", "h264")),
        ("a.mp4", "libx265"),
        ("a.webm", "libvpx-vp9"),
        ("a.avi", "mjpeg"),
        ("a.wmv", "wmv2"),
        ("%d http:é.mp4", "libx264"),
    ],
)
def test_every_frame_comes_with_its_time(tmp_path, capfd, name, codec):
    path = film(tmp_path / name, codec=codec, options=QUIET_X265 if codec == "libx265" else None)
    assert read(path) == (list(range(12)), pytest.approx(np.arange(12) / 10), [])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_uneven_times_are_no_damage(tmp_path, suffix):
    assert read(film(tmp_path / f"a.{suffix}", UNEVEN)) == (list(range(7)), pytest.approx(UNEVEN), [])


def test_a_trimmed_clip_starts_at_its_cut(tmp_path):
    path = remux(film(tmp_path / "whole.mp4"), tmp_path / "cut.mp4", -0.7)
    assert read(path) == ([7, 8, 9, 10, 11], pytest.approx(np.arange(5) / 10), [])


@pytest.mark.parametrize("second_starts", [0, 3600])
def test_time_goes_on_where_a_transport_stream_changes_its_clock(tmp_path, second_starts):
    first = film(tmp_path / "first.ts")
    second = remux(first, tmp_path / "second.ts", second_starts)
    (tmp_path / "both.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert read(tmp_path / "both.ts") == (list(range(12)) * 2, pytest.approx(np.arange(24) / 10), [])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_phone_clips_come_upright(tmp_path, quarters, mirrored):
    def turn(stream):
        stream.set_display_rotation(90 * quarters, hflip=mirrored)

    path = film(tmp_path / "a.mov", 1, prepare=turn, options={"crf": "1"})
    shown = np.rot90(numbered(0), quarters)[:, :: -1 if mirrored else 1]
    for video in (path, copy(path, tmp_path / "copy.mp4")):
        [frame] = open_source(video)
        grey = np.asarray(frame.image.convert("L"), float)
        assert np.abs(grey - Image.fromarray(shown).convert("L")).mean() < 10


@pytest.mark.parametrize(
    ("pixels", "matrix", "span"),
    [("yuv420p", 1, 1), ("yuv420p", 1, 2), ("yuv420p", 5, 1), ("yuv420p10le", 9, 1)],
)
def test_colours_follow_the_files_own_description(tmp_path, pixels, matrix, span):
    def describe(stream):
        stream.cctx.colorspace, stream.cctx.color_range = matrix, span
        if matrix == 9:  # a phone's HDR
            stream.cctx.color_primaries, stream.cctx.color_trc = 9, 18

    plain = np.full((48, 64, 3), (30, 200, 60), np.uint8)
    conversion = {"pixels": pixels, "dst_colorspace": matrix, "dst_color_range": span}
    path = film(tmp_path / "a.mp4", 1, draw=lambda _: plain, prepare=describe, **conversion)
    for video in (path, copy(path, tmp_path / "copy.mp4")):
        np.testing.assert_allclose(next(iter(open_source(video))).image, plain, atol=6)


@pytest.mark.parametrize("which", [0, 14, 23])
@pytest.mark.parametrize("value", [0, 255])
@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "libx264"), ("mkv", "libx264"), ("avi", "mjpeg")])
def test_a_destroyed_frame_is_reported_and_later_ones_keep_coming(tmp_path, suffix, codec, value, which):
    path = film(tmp_path / f"clip.{suffix}", 24, codec=codec, options={"g": "1"})
    numbers, _, [reason] = read(overwrite(path, *packets(path)[which], value))
    assert f"{path}: the video is damaged" in reason
    assert which not in numbers and len(numbers) >= 18 and numbers == sorted(numbers)


def test_the_report_says_where_and_the_other_frames_keep_their_times(tmp_path):
    path = film(tmp_path / "clip.mkv", 24, options={"g": "1"}, muxing={"cluster_time_limit": "1"})
    numbers, times, [reason] = read(overwrite(path, *packets(path)[14]))
    assert "near 0:01," in reason
    assert times == pytest.approx(np.array(numbers) / 10) and numbers[-1] == 23


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_a_frame_that_the_decoder_patches_up_is_reported(tmp_path, suffix):
    path = film(tmp_path / f"clip.{suffix}", 24, options={"g": "6"})
    start, size = packets(path)[6]
    assert len(read(overwrite(path, start + size // 2, size // 3, 1))[2]) == 1


def test_a_frame_that_a_transport_stream_has_lost_is_reported(tmp_path):
    path = film(tmp_path / "clip.ts", 24, options={"g": "1"})
    (start, _), (end, _) = packets(path)[14:16]
    path.write_bytes(path.read_bytes()[:start] + path.read_bytes()[end:])
    numbers, _, reasons = read(path)
    assert (len(numbers), len(reasons)) == (23, 1)


def test_frames_before_the_first_key_frame_are_reported(tmp_path):
    whole = film(tmp_path / "whole.ts", options={"g": "6", "bf": "0", "sc_threshold": "0"})
    numbers, times, reasons = read(remux(whole, tmp_path / "late.ts", skip=2))
    assert (numbers, times[0], len(reasons)) == (list(range(6, 12)), 0, 1)


@pytest.mark.parametrize("inside", [0, 99])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_video_that_is_cut_short_is_reported(tmp_path, suffix, inside):
    path = film(tmp_path / f"a.{suffix}", 24, muxing={"movflags": "faststart"} if suffix == "mp4" else {})
    path.write_bytes(path.read_bytes()[: packets(path)[20][0] + inside])
    numbers, _, reasons = read(path)
    assert len(numbers) >= 19 and len(reasons) == 1


def test_an_avi_that_ends_in_empty_ticks_is_whole(tmp_path):
    path = remux(film(tmp_path / "a.mp4", codec="mpeg4"), tmp_path / "a.avi")
    assert read(path) == (list(range(12)), pytest.approx(np.arange(12) / 10, abs=0.01), [])


def test_a_browsers_recording_with_no_stated_length_is_whole(tmp_path):
    path = film(tmp_path / "a.webm", codec="libvpx", beep=("libopus", 0.5), muxing={"live": "1"})
    assert read(path)[::2] == (list(range(12)), [])


def test_a_file_of_sound_alone_is_refused(tmp_path):
    with av.open(film(tmp_path / "a.mp4", beep=("aac", 0))) as old, av.open(tmp_path / "b.mp4", "w") as new:
        track = new.add_stream_from_template(old.streams.audio[0])
        for packet in list(old.demux(audio=0))[:-1]:
            packet.stream = track
            new.mux(packet)
    with pytest.raises(LynxError, match=r"b\.mp4: there is no video"):
        open_source(tmp_path / "b.mp4")


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_a_copy_keeps_uneven_times(tmp_path, suffix):
    path = copy(film(tmp_path / "a.mkv", UNEVEN), tmp_path / f"copy.{suffix}")
    assert read(path) == (list(range(7)), pytest.approx(UNEVEN), [])


@pytest.mark.parametrize(
    ("suffix", "sound", "shift"),
    [
        ("mp4", "aac", 0),
        ("mp4", "aac", -0.4),
        ("ts", "ac3", 50),
        ("mov", "pcm_s16le", 0),
        ("mkv", "libopus", 0),
    ],
)
def test_a_copy_keeps_its_sound_in_step(tmp_path, suffix, sound, shift):
    source = film(tmp_path / f"a.{suffix}", beep=(sound, 0.8))
    if shift:
        source = remux(source, tmp_path / f"shifted.{suffix}", shift)
    assert beep_time(source) == pytest.approx(0.8 + min(shift, 0), abs=0.02)
    assert beep_time(copy(source, tmp_path / "copy.mp4")) == pytest.approx(beep_time(source), abs=0.005)


def test_a_copy_keeps_sound_that_changes_its_channels_and_clock_midway(tmp_path):
    silent = film(tmp_path / "a.ts", beep=("ac3", 99), layout="5.1(side)")
    loud = film(tmp_path / "b.ts", beep=("ac3", 0.5))
    (tmp_path / "both.ts").write_bytes(silent.read_bytes() + loud.read_bytes())
    assert beep_time(copy(tmp_path / "both.ts", tmp_path / "copy.mp4")) == pytest.approx(1.7, abs=0.05)


def test_a_copy_is_what_browsers_play(tmp_path):
    def widen(stream):
        stream.cctx.sample_aspect_ratio = Fraction(4, 3)

    odd = {"draw": lambda index: numbered(index)[:47, :63], "pixels": "yuv444p"}
    path = copy(film(tmp_path / "a.mov", prepare=widen, beep=("pcm_s16le", 0), **odd), tmp_path / "copy.mp4")
    with av.open(path) as container:
        video, sound = (stream.cctx for stream in container.streams)
        assert (video.name, video.pix_fmt, video.width, video.height) == ("h264", "yuv420p", 62, 46)
        assert (sound.name, video.sample_aspect_ratio) == ("aac", Fraction(4, 3))
        assert container.duration / av.time_base == pytest.approx(1.2, abs=0.03)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")  # it plays while it loads


def test_frames_are_found_again_in_any_order(tmp_path):
    video = Video(film(tmp_path / "a.mp4"))
    assert [number_of(video.image_at(index)) for index in (3, 4, 9, 9, 0, 11)] == [3, 4, 9, 9, 0, 11]


def test_without_the_extra_images_work_and_video_names_the_command(tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    script = (
        "import sys; sys.modules['av'] = None; from det_lynx.data.media.sources import open_source;"
        "print(len(list(open_source(sys.argv[1])))); open_source(sys.argv[2])"
    )
    arguments = [tmp_path / "a.png", film(tmp_path / "a.mp4")]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.stdout == "1\n" and done.stderr.endswith('pip install ".[video]"\n')
