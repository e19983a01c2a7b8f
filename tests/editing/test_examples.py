"""Each file in an examples directory gets its role, and captions are read as UTF-8."""

import pytest

from icdt.editing.examples import MAX_DESCRIPTION_LENGTH, find_examples

CAPTION = "Süd wall, 敦煌莫高窟"


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def list_examples(directory, task):
    return [
        tuple(path and path.relative_to(directory).as_posix() for path in paths)
        for example in find_examples(directory, task)
        for paths in [(example.image_path, example.mask_path)]
    ]


def read_description(directory, content, name="a.txt"):
    create_files(directory, "a.png")
    (directory / name).write_bytes(content)
    (example,) = find_examples(directory, "underwater")
    return example.description


def test_masks_and_masked_images_are_not_underwater_examples(tmp_path):
    create_files(tmp_path, "reference/a.png", "cracks/a.png", "b.jpg", "b_MASK.png", "c.jpg")
    assert list_examples(tmp_path, "underwater") == [("c.jpg", None)]
    assert set(list_examples(tmp_path, "mural")) == {
        ("reference/a.png", "cracks/a.png"),
        ("b.jpg", "b_MASK.png"),
        ("c.jpg", None),
    }


def test_images_in_the_underwater_directory_are_never_masks(tmp_path):
    create_files(tmp_path, "underwater/reference/a.png", "underwater/raw/a.png")
    assert list_examples(tmp_path, "underwater") == [("underwater/raw/a.png", None)]


@pytest.mark.parametrize("name", ["a.txt", "a.TXT", "A.Txt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_caption_is_read_as_utf8(tmp_path, name, encoding):
    assert read_description(tmp_path, f"{CAPTION}\r\n".encode(encoding), name) == CAPTION


def test_long_caption_without_spaces_is_truncated(tmp_path):
    expected = "窟" * (MAX_DESCRIPTION_LENGTH - 1) + "…"
    assert read_description(tmp_path, ("窟" * 300).encode()) == expected


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Süd wall", "cp1252"), (CAPTION, "gbk"), (CAPTION, "utf-16"), ("Wall", "utf-16-le")],
)
def test_caption_in_another_encoding_names_the_cause(tmp_path, caplog, text, encoding):
    message = read_description(tmp_path, text.encode(encoding))
    assert message.startswith("a.txt is not UTF-8 text") and message in caplog.text
