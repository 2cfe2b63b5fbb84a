"""JSON replies as clients of every age see them, on the bare socket."""

import asyncio
import json
from email import message_from_bytes
from email.utils import parsedate_to_datetime

import pytest

from tests.support.hub import TOKEN


async def connect(hub):
    return await asyncio.open_connection("127.0.0.1", int(hub.url.rpartition(":")[2]))


async def read_head(reader):
    status, _, headers = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
    return int(status.split()[1]), message_from_bytes(headers)


async def read_reply(reader):
    status, headers = await read_head(reader)
    return status, headers, json.loads(await reader.readexactly(int(headers["Content-Length"])))


@pytest.mark.parametrize(
    ("version", "asked", "told"),
    [("1.1", "", None), ("1.1", "close", "close"), ("1.0", "", "close"), ("1.0", "keep-alive", "keep-alive")],
)
async def test_the_connection_stays_only_if_the_client_expects_that(hub, version, asked, told):
    reader, writer = await connect(hub)
    request = f"GET /healthz HTTP/{version}\r\nHost: hub\r\nConnection: {asked}\r\n\r\n".encode()
    writer.write(request)
    status, headers, body = await read_reply(reader)
    assert (status, headers["Connection"], body) == (200, told, {"status": "ok"})
    assert parsedate_to_datetime(headers["Date"]).tzinfo is not None
    if told == "close":
        assert await reader.read() == b""
    else:
        writer.write(request)
        assert (await read_reply(reader))[0] == 200
    writer.close()


async def test_head_has_the_length_but_no_body(hub):
    reader, writer = await connect(hub)
    writer.write(b"HEAD /healthz HTTP/1.1\r\nHost: hub\r\n\r\nGET /v1/runs HTTP/1.1\r\nHost: hub\r\n\r\n")
    assert (await read_head(reader))[1]["Content-Length"] == str(len('{"status":"ok"}'))
    status, headers, _ = await read_reply(reader)
    assert (status, headers["WWW-Authenticate"]) == (401, "Bearer")
    writer.close()


async def test_a_client_that_asks_whether_to_send_its_body_is_told_each_time(hub):
    project = await hub.deploy("flows: {f: {triggers: [call], steps: [{assert: 'true'}], result: 1}}")
    reader, writer = await connect(hub)
    head = f"POST {project.path}/flows/f/call HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {TOKEN}\r\n"
    for _ in range(2):
        writer.write(f"{head}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n".encode())
        assert (await read_head(reader))[0] == 100
        writer.write(b"{}")
        assert (await read_reply(reader))[2]["result"] == 1
    writer.close()


async def test_connections_that_come_at_once_are_all_served(hub):
    async def ask():
        reader, writer = await connect(hub)
        writer.write(b"GET /healthz HTTP/1.1\r\nHost: hub\r\n\r\n")
        status = (await read_reply(reader))[0]
        writer.close()
        return status

    assert await asyncio.gather(*(ask() for _ in range(200))) == [200] * 200
