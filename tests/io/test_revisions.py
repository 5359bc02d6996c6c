from vislab.io.digests import file_digest, fingerprint
from vislab.io.hub import folder_revision, split_revision


def test_a_folders_revision_is_of_its_matching_files_in_the_order_of_their_names(tmp_path):
    """Stored runs name their encoders and judges by it."""
    for name in ("b.json", "a.txt", "README.md"):
        (tmp_path / name).write_text(name)
    expected = fingerprint(file_digest(tmp_path / "a.txt"), file_digest(tmp_path / "b.json"))
    assert folder_revision(tmp_path, ["*.json", "*.txt"]) == expected


def test_only_the_last_at_sign_starts_a_revision_and_none_in_a_folders_name(tmp_path):
    (folder := tmp_path / "ada@lab").mkdir()
    assert split_revision("owner/name") == ("owner/name", "")
    assert split_revision(str(folder)) == (str(folder), "")
    assert split_revision(f"{folder}@abc") == (str(folder), "abc")
