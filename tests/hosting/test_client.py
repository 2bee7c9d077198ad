import subprocess
import sys

import httpx
import pytest

from knockon.errors import InputError
from knockon.host.client import Client, server_address


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("localhost:8000", "http://localhost:8000/"),
        (" http://127.0.0.1:8000/leaderboard?page=2 ", "http://127.0.0.1:8000/"),
        ("http://[::1]:8000", "http://[::1]:8000/"),
        ("challenge.example", "https://challenge.example/"),
        ("https://lab.example/embryo/upload/", "https://lab.example/embryo/"),
    ],
)
def test_addresses_as_people_type_them(typed, meant):
    assert str(server_address(typed)) == meant


def test_a_token_is_not_sent_in_the_clear():
    with pytest.raises(InputError, match="unencrypted"):
        server_address("http://challenge.example")
    assert server_address("http://challenge.example", plain_http=True).scheme == "http"


def answering(handler):
    client = Client("localhost", "ko_1")
    client.close()
    client._http = httpx.Client(base_url=client.address, transport=httpx.MockTransport(handler))
    return client


@pytest.mark.parametrize(
    "answer", [httpx.Response(200, text="<html>"), httpx.Response(200, json=[1]), httpx.Response(302)]
)
def test_another_site_is_named_as_such(answer):
    with pytest.raises(InputError, match="Check --url"):
        answering(lambda _: answer).task()


def test_waiting_outlasts_a_restart():
    answers = iter([httpx.Response(502), httpx.Response(200, json={"id": 1, "state": "scored"})])
    entry = answering(lambda _: next(answers)).wait({"id": 1, "state": "queued", "repeated": False})
    assert entry["state"] == "scored"


WITHOUT_THE_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["fastapi", "uvicorn", "sqlalchemy", "alembic", "starlette"]))
import knockon.host.client, knockon.host.vetting
from knockon.cli.app import run
print(run(["submit", "p.h5ad", "--url", "localhost"]), run(["host", "init", sys.argv[1]]))
"""


def test_without_the_extra(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_EXTRA, tmp_path / "new"], capture_output=True, text=True
    )
    assert done.stdout == "2 2\n"
    assert "KNOCKON_TOKEN is not set" in done.stderr and ".[host]" in done.stderr
