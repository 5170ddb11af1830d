from tests.compat.surface import current, recorded


def test_nothing_public_has_gone_or_changed():
    assert sorted(recorded() - current()) == []


def test_everything_public_is_on_record():
    assert sorted(current() - recorded()) == [], "if these are to stay: python -m tests.compat.surface"
