import os

import pytest
from support.pictures import write

from falconet.vision.images import ImageError
from falconet.vision.sources import find_images


@pytest.fixture
def found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (
        *("photos/b.JPG", "photos/a.png", "photos/deep/c.jpeg", "photos/é.webp"),
        *("photos/.hidden.jpg", "photos/._a.png", "photos/.cache/d.jpg", "photos/__MACOSX/e.jpg"),
        *("photos/notes.txt", "photos/Thumbs.db", "trip [2024]/x[1].jpg", "trip [2024]/x1.jpg"),
    ):
        write(tmp_path / name)
    (tmp_path / "empty").mkdir()
    return lambda source: [path.as_posix() for path in find_images(source)]


EVERY_PHOTO = ["photos/a.png", "photos/b.JPG", "photos/deep/c.jpeg", "photos/é.webp"]


@pytest.mark.parametrize("source", ["photos", "photos/", "photos/*", "photos/**", "ph*", "p*/**/*"])
def test_folders_and_globs_give_visible_images_once_in_name_order(found, source):
    assert found(source) == EVERY_PHOTO


def test_globs_select(found, tmp_path, monkeypatch):
    assert found("photos/*.png") == ["photos/a.png"]
    assert found("**/c.*") == ["photos/deep/c.jpeg"]
    monkeypatch.setenv("HOME", str(tmp_path))
    assert found("~/photos/?.png") == [f"{tmp_path}/photos/a.png"]


def test_names_with_glob_characters_are_literal(found):
    assert found("trip [2024]/x[1].jpg") == ["trip [2024]/x[1].jpg"]
    both = ["trip [2024]/x1.jpg", "trip [2024]/x[1].jpg"]
    assert found("trip [2024]") == found("trip [2024]/*.jpg") == both


def test_a_named_file_is_taken_whatever_its_name(found):
    assert found("photos/notes.txt") == ["photos/notes.txt"]
    assert found("photos/.hidden.jpg") == ["photos/.hidden.jpg"]
    assert found("photos/.cache") == ["photos/.cache/d.jpg"]


def test_links_are_followed_but_not_round_a_loop(found, tmp_path):
    (tmp_path / "photos/deep/up").symlink_to(tmp_path / "photos")
    (tmp_path / "empty/album").symlink_to(tmp_path / "photos/deep/c.jpeg")
    (tmp_path / "empty/broken.jpg").symlink_to(tmp_path / "nowhere")
    (tmp_path / "empty/loop.jpg").symlink_to(tmp_path / "empty/loop.jpg")
    (tmp_path / "empty/trip").symlink_to(tmp_path / "trip [2024]")
    os.mkfifo(tmp_path / "empty/pipe.jpg")
    assert found("photos") == EVERY_PHOTO
    assert found("empty") == [
        *("empty/broken.jpg", "empty/loop.jpg"),
        *("empty/trip/x1.jpg", "empty/trip/x[1].jpg"),
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("empty", "empty: no images in this folder"),
        ("gone.jpg", "gone.jpg: no such file or folder"),
        ("photos/*.gif", "no image matches"),
        ("", "an empty name"),
        ("x" * 5000, "no such file or folder"),
        ("https://user:secret@example.invalid/a.jpg?size=2", "^addresses are not read"),
    ],
    ids=range(6),
)
def test_finding_nothing_is_an_error(found, source, message):
    with pytest.raises(ImageError, match=message):
        found(source)
