"""The built page in Chromium, with a real studio behind it."""

import errno
import os
import re
import shutil
from threading import Event

import pytest
from studio_kit import PATIENCE, box, boxes_in, client_of

from det_lynx.studio.images import ImageFolder
from det_lynx.studio.suggester import Search
from det_lynx.studio.workspace import Workspace

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=PATIENCE * 1000)

SIDE, MARGIN = 96, 20  # of the tiny images, and around one on the canvas
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH.")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens tabs of one browser, none of which may fail, raise a dialog or ask another host for anything."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.set_default_timeout(PATIENCE * 1000)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda one: "://127.0.0.1:" in one.url or faults.append(one.url))
    context.on("dialog", lambda one: one.accept() if one.type == "beforeunload" else faults.append(one))

    def open_tab(url, *, wait=True):
        page = context.new_page()
        page.goto(url)
        if wait:
            page.wait_for_selector("[data-image]")
        return page

    yield open_tab
    context.close()
    assert faults == []


def on_screen(page, x, y):
    frame = page.locator("[data-image] canvas").first.bounding_box()
    scale = (frame["height"] - 2 * MARGIN) / SIDE
    return frame["x"] + frame["width"] / 2 + (x - SIDE / 2) * scale, frame["y"] + MARGIN + y * scale


def drag(page, x1, y1, x2, y2):
    page.evaluate("new Promise(requestAnimationFrame)")  # the canvas finds handles by what it last drew
    page.mouse.move(*on_screen(page, x1, y1))
    page.mouse.down()
    page.mouse.move(*on_screen(page, x2, y2), steps=3)
    page.mouse.up()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def rows(page, title):
    return page.get_by_role("list", name=title).get_by_role("listitem")


def expect_image(page, name):
    expect(page.locator("[data-image]")).to_have_attribute("data-image", name)


def expect_status(page, text):
    expect(page.get_by_role("banner").get_by_role("status")).to_have_text(text)


def saved(page, client, name="train0.png"):
    expect_status(page, "Saved")
    boxes = client.ask("labels", name=name)["labels"]["boxes"]
    return [(one["label"], *map(round, one["corners"])) for one in boxes]


def draw_first(page, label="red"):
    drag(page, 20, 20, 40, 50)
    page.get_by_role("dialog").get_by_label("Class").fill(label)
    press(page, "Enter")
    expect(rows(page, "Classes")).to_have_count(1)


def test_a_box_is_drawn_moved_resized_renamed_deleted_and_brought_back(visit, client):
    page = visit(client.page_url)
    expect(page.get_by_text("Teach the model in four steps")).to_be_visible()
    assert "token" not in page.url
    draw_first(page)
    assert saved(page, client) == [("red", 20, 20, 40, 50)]
    drag(page, 30, 30, 40, 35)
    assert saved(page, client) == [("red", 30, 25, 50, 55)]
    drag(page, 50, 55, 120, 70)
    assert saved(page, client) == [("red", 30, 25, 96, 70)]
    press(page, "r")
    page.get_by_role("dialog").get_by_label("Class").fill("blue")
    press(page, "Enter", "Delete")
    assert saved(page, client) == []
    press(page, "Control+z", "Control+z")
    assert saved(page, client) == [("red", 30, 25, 96, 70)]
    press(page, "Control+Shift+z")
    page.reload()
    expect(rows(page, "Boxes")).to_have_text(["blue"])


def test_boxes_land_on_the_same_pixels_under_zoom_and_pan(visit, client):
    page = visit(client.page_url)
    press(page, "+")
    page.keyboard.down("Space")
    drag(page, 48, 48, 62, 48)
    page.keyboard.up("Space")
    drag(page, 62, 48, 76, 76)
    page.get_by_role("dialog").get_by_label("Class").fill("red")
    press(page, "Enter")
    assert saved(page, client) == [("red", 48, 48, 58, 68)]


def test_a_folder_is_labelled_by_keys_alone(visit, client, photos):
    for name in ("red", "blue"):
        client.choose(add_class=name)
    page = visit(client.page_url)
    press(page, "w", "2", *["ArrowRight"] * 14, *["Shift+ArrowDown"] * 14, "Enter")
    expect_image(page, "train1.png")
    press(page, "n")
    expect_image(page, "train10.png")
    press(page, "a")
    expect_image(page, "train1.png")
    assert saved(page, client) == [("blue", 45, 39, 63, 63)]
    assert [len(boxes) for boxes in boxes_in(photos).values()] == [1, 0]
    press(page, "?")
    expect(page.get_by_role("dialog")).to_contain_text("Accept all")


def test_suggestions_count_only_once_accepted(visit, model, photos):
    with client_of(model, photos) as client:
        page = visit(client.page_url)
        expect(rows(page, "Suggestions")).to_have_count(1)
        assert saved(page, client) == []
        page.get_by_role("slider").press("End")
        expect(rows(page, "Suggestions")).to_have_count(0)
        button(page, "100%").click()
        button(page, "Reject").click()
        assert saved(page, client) == []
        page.reload()
        expect(page.get_by_text("0 suggestions")).to_be_visible()
        page.get_by_title("train3.png").click()
        expect(rows(page, "Suggestions")).to_have_count(2)
        button(page, "Accept all").click()
        assert {one[0] for one in saved(page, client, "train3.png")} == {"red", "yellow"}
        expect(rows(page, "Suggestions")).to_have_count(0)


def test_the_model_waits_until_the_first_picture_has_come(visit, client, monkeypatch):
    released, asked, picture = Event(), Event(), ImageFolder.picture
    monkeypatch.setattr(ImageFolder, "picture", lambda *given: released.wait(PATIENCE) and picture(*given))
    monkeypatch.setattr(Workspace, "search", lambda _: asked.set() or Search.of([]))
    client.choose(add_class="red")
    page = visit(client.page_url, wait=False)
    try:
        expect(page.get_by_text("Looking…")).to_be_visible()
        assert not asked.wait(1)
    finally:
        released.set()
    expect(page.get_by_text("0 suggestions")).to_be_visible()


def test_names_and_look_alikes_suggest_with_no_model(visit, client):
    page = visit(client.page_url)
    page.get_by_label("New class").fill("red")
    press(page, "Enter")
    page.get_by_role("slider").press("Home")
    expect(rows(page, "Suggestions").first).to_contain_text("red")
    button(page, "Reject all").click()
    drag(page, 20, 20, 36, 36)
    with page.expect_response("**/look-alikes*") as answer:
        button(page, "Look-alikes").click()
    assert answer.value.json()
    expect(button(page, "Look-alikes")).to_be_hidden()


def test_learning_reviewing_and_using(visit, client, new_model, photos, truth):
    client.save_all(truth)
    page = visit(client.page_url)
    button(page, "Learn").click()
    expect(page.get_by_role("region", name="What changed")).to_contain_text(re.compile("Learned .*yellow"))

    client.save("train4.png", [])
    page.get_by_role("tab", name="What next").click()
    button(page, "Look through the folder").click()
    page.get_by_role("region", name="Likely mistakes").get_by_text("train4.png").first.click()
    button(page, "Add it").click()
    assert len(saved(page, client, "train4.png")) == 1

    page.get_by_role("tab", name="Use").click()
    page.get_by_label("Photo", exact=True).set_input_files(photos / "train0.png")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"[1-9] objects? found"))
    button(page, "Close").click()
    for control, name in (("YOLO", "photos-yolo.zip"), ("Download photos", "photos.safetensors")):
        with page.expect_download() as download:
            button(page, control).click()
        assert download.value.suggested_filename == name
    button(page, "Remove photos").click()
    expect(page.get_by_text("The model has no tasks yet")).to_be_visible()
    button(page, "Bring it back").click()
    expect(page.get_by_role("switch")).to_be_checked()

    page.get_by_role("tab", name="Learn").click()
    button(page, "Undo lesson").click()
    expect(page.get_by_text("Undone.")).to_be_visible()
    assert new_model.tasks() == []


@pytest.mark.parametrize(
    ("choice", "kept", "passed_over"), [("Keep mine", "red", "blue"), ("Use theirs", "blue", "red")]
)
def test_an_edit_from_elsewhere_is_never_lost(visit, client, choice, kept, passed_over):
    client.choose(add_class="red")
    page = visit(client.page_url)
    client.save("train0.png", [box("blue", 20, 20, 40, 50)])
    drag(page, 20, 20, 40, 50)
    expect_status(page, "Not saved")
    button(page, choice).click()
    assert saved(page, client) == [(kept, 20, 20, 40, 50)]
    press(page, "Control+z")
    assert saved(page, client) == [(passed_over, 20, 20, 40, 50)]


def test_a_full_disk_is_shown_until_the_edit_is_saved(visit, client, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    client.choose(add_class="red")
    page = visit(client.page_url)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        drag(page, 20, 20, 40, 50)
        expect(page.get_by_role("alert")).to_contain_text("No space left")
        expect_status(page, "Not saved")
    assert saved(page, client) == [("red", 20, 20, 40, 50)]


def test_edits_outlive_both_the_studio_and_the_tab(visit, new_model, photos):
    with client_of(new_model, photos) as client:
        page = visit(client.page_url)
        draw_first(page)
        expect_status(page, "Saved")
    drag(page, 60, 60, 80, 80)
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    page.close()
    with client_of(new_model, photos, port=client.base_url.port) as client:
        page = visit(client.page_url)
        assert saved(page, client) == [("red", 20, 20, 40, 50), ("red", 60, 60, 80, 80)]


def test_names_stay_text(visit, new_model, photos):
    (photos / "train0.png").rename(photos / f"{MARKUP}.png")
    with client_of(new_model, photos) as client:
        page = visit(client.page_url)
        draw_first(page, MARKUP)
        expect(rows(page, "Boxes")).to_have_text([MARKUP])
        expect(page.get_by_role("navigation")).to_contain_text(f"{MARKUP}.png")
        assert page.locator("img[src=x]").count() == 0


def test_the_page_says_what_is_wrong(visit, new_model, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    with client_of(new_model, folder) as client:
        page = visit(client.page_url.partition("#")[0], wait=False)
        expect(page.get_by_text("This page needs its key")).to_be_visible()
        page.goto(client.page_url)
        expect(page.get_by_text("No images yet")).to_be_visible()
        (folder / "cut.png").write_bytes(b"\x89PNG")
        expect(page.get_by_text("This image cannot be opened")).to_be_visible()
