"""Nothing that is stored holds a password, a token, a key or the user's home folder."""

import random
import string

import pytest

import statebench_lite as sb
from statebench_lite.records import without_secrets

ADDRESSES = [
    "http://me:{password}@host:8000/v1",
    "HTTPS://me%40lab:{password}@host/v1",
    "https://{token}@host/v1",
    "https://host/{token}/v1",
    "https://host/v1?key={token}&x=1",
    "https://host/v1#{token}",
    "socks5://:{password}@host",
]


@pytest.mark.parametrize("address", ADDRESSES)
def test_no_part_of_a_secret_stays_in_an_address(address):
    rng = random.Random(address)
    for _ in range(100):
        pieces = ["".join(rng.choices("QXZ", k=3)) for _ in range(4)]
        password = "".join(x + rng.choice(string.punctuation) for x in pieces)
        given = address.format(password=password, token="-".join(pieces))
        for text in given, f"cannot reach '{given}': refused":
            hidden = without_secrets(text)
            assert "host" in hidden and not any(piece in hidden for piece in pieces), given
            assert without_secrets(hidden) == hidden


def test_ordinary_addresses_stay_whole_and_others_stay_apart(monkeypatch):
    monkeypatch.setenv("LOCAL_API_KEY", "ollama")
    for address in "http://ollama:11434/v1", "http://[::1]:80/api/v1beta/", "http://127.0.0.1:8000":
        assert without_secrets(address) == address
    assert len({without_secrets(f"https://host:443/@cf/team-{x}/v1") for x in "ab"}) == 2


def test_an_error_holds_no_short_key_and_no_home_folder(db, monkeypatch, tmp_path):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("LAB_API_KEY", "k3y")
    monkeypatch.setenv("MAX_TOKENS", "401")

    def leaky(prompt):
        raise OSError(f"401 for k3y, see {tmp_path}/log and {tmp_path}2")

    sb.run(leaky, sb.items("traces", lengths=4, samples=1)[:1], name="m", data=db.path)
    stored = db.sql("select error from results").item()
    assert stored == f"OSError: 401 for [hidden], see ~/log and {tmp_path}2"
