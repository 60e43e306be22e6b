"""Messages show no password, wherever a database's URL was given."""

import pytest

import icucast


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@127.0.0.1/icu", "postgresql://127.0.0.1/icu?password=hunter2"]
)
def test_a_url_given_as_a_run_is_quoted_without_its_password(url):
    with pytest.raises(icucast.InputError, match=r"127\.0\.0\.1/icu") as refusal:
        icucast.load(url)
    assert "hunter2" not in str(refusal.value)
