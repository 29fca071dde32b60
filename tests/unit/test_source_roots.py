"""Finding a Java source by its package and name."""

import zipfile

import pytest

from ncai._source_roots import Roots


def put(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(path)


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        (".", "a/B.java"),
        ("src", "a/B.java"),
        ("src/test/java", "a/B.java"),
        ("libs/core/src/main/java", "a/B.java"),
        ("app/src/main/kotlin", "a/B.kt"),
        ("src/main/java", "a/B.kt"),
    ],
)
def test_the_usual_layouts(tmp_path, folder, file):
    put(tmp_path, f"{folder}/{file}")
    assert Roots(str(tmp_path)).find(file).read() == f"{folder}/{file}".encode()


def test_a_file_that_two_modules_have_is_not_guessed_at(tmp_path):
    put(tmp_path, "one/src/main/java/a/B.java", "two/src/main/java/a/B.java")
    roots = Roots(str(tmp_path))
    with pytest.raises(ValueError, match=r"could be .*one.* or .*two"):
        roots.find("a/B.java")
    roots.add(str(tmp_path / "two"))
    assert roots.find("a/B.java").read().startswith(b"two/")


def test_a_target_s_name_for_a_file_cannot_lead_out_of_a_root(tmp_path):
    put(tmp_path, "Secret.java", "root/a/B.java", "root/notes.txt")
    roots = Roots(str(tmp_path / "root"))
    for file in ("../Secret.java", "a/../../Secret.java", f"{tmp_path}/Secret.java", "notes.txt"):
        assert roots.find(file) is None


def test_archives_with_and_without_modules(tmp_path):
    archive, roots = tmp_path / "src.zip", Roots(str(tmp_path))
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("java.base/java/lang/A.java", "a")
        writer.writestr("shop/B.java", "b")
    roots.add(str(archive))
    assert roots.find("java/lang/A.java").read() == b"a"
    assert roots.find("shop/B.java").read() == b"b"
    assert roots.find("B.java") is None
    archive.write_text("no longer")
    with pytest.raises(OSError, match="damaged"):
        roots.find("shop/B.java").read()
    with pytest.raises(ValueError, match="no ZIP or JAR"):
        roots.add(str(archive))
