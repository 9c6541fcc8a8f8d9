import http.client
import json

import pytest

from resect.report.pages import render_page
from resect.runtime.errors import InputError
from resect.workflows.serving import MAX_BODY_BYTES, serving


def double(number):
    if number is None:
        raise InputError("give a number")
    return 2 * number


@pytest.fixture
def server():
    with serving(render_page("page.html"), {"double": double}, browser=False) as server:
        yield server


def post(server, path, body, **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("POST", path, body, headers)
    with connection.getresponse() as response:
        return response.status, json.load(response)


def test_a_page_calls_its_handlers(server, page):
    page.goto(server.url)
    assert page.evaluate("fetch('double', {method: 'POST', body: '21'}).then(r => r.json())") == 42


def test_only_the_page_is_answered(server):
    path = f"/{server.secret}/double"
    assert server.server_address[0] == "127.0.0.1" and post(server, path, "4") == (200, 8)
    assert post(server, "/guess/double", "4")[0] == post(server, path, "4", Host="other.invalid")[0] == 404
    assert post(server, path, "", **{"Content-Length": str(MAX_BODY_BYTES + 1)})[0] == 413
    assert post(server, path, "{")[0] == 400 and post(server, path, "null") == (400, {"error": "give a number"})
