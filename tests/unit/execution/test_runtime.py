"""Process-wide settings that several threads enter."""

from contextlib import contextmanager

from market_te.execution.runtime import make_reference_counted


def test_reference_counted_setting_is_restored_by_last_exit():
    calls = []

    @contextmanager
    def apply_setting():
        calls.append("apply")
        yield
        calls.append("restore")

    enter_setting = make_reference_counted(apply_setting)
    with enter_setting():
        with enter_setting():
            pass
        assert calls == ["apply"]
    assert calls == ["apply", "restore"]
