"""Every op, on every type and target, is native, expanded or refused; and the docs say which."""

import pytest

from scripts import write_ops_page as page


@pytest.mark.parametrize("device", page.GENERATORS)
def test_only_a_missing_type_is_refused(device):
    refused = [
        op
        for code in page.listed_codes()
        for _, op in page.instances(code)
        if page.status(op, device) == page.REFUSED
    ]
    assert all(max(value.type.bits for value in (op, *op.args)) == 64 for op in refused)
    assert bool(refused) == (device == "browser")


def test_the_page_is_current():
    assert page.PAGE.read_text() == page.page_text(), "run `python scripts/write_ops_page.py`"
