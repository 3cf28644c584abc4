from tests.project.public_api import SNAPSHOT, lines


def test_nothing_published_was_removed_or_changed():
    missing = set(SNAPSHOT.read_text(encoding="utf-8").splitlines()) - set(lines())
    assert not missing, "programs rely on these; only a new optional parameter may change such a line"


def test_nothing_was_published_by_accident():
    added = set(lines()) - set(SNAPSHOT.read_text(encoding="utf-8").splitlines())
    assert not added, "if these are meant to stay for ever, run: python -m tests.project.public_api"
