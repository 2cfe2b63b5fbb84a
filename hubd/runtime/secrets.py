"""Setting and deleting secrets through any node, rotating their key, and masking what a node shows."""

import asyncio
import re
from collections.abc import Callable
from typing import Any

import asyncpg

from hubd.errors import Conflict, Invalid, NotFound, TooLarge, suggest
from hubd.kinds.secrets import NAME
from hubd.runtime.host import Host
from hubd.runtime.keyring import WrongKey
from hubd.runtime.project_secrets import load_secrets, read_secrets
from hubd.runtime.relay import on_holder
from hubd.runtime.services import Services
from hubd.store import checkpoint, nodes, projects, secrets
from hubd.store.database import patiently
from hubd.values.masking import NO_MASK, Masker
from hubd.values.threaded import apart

MAX_SECRETS = 200
MAX_SECRET_BYTES = 64 << 10
# The keys of a view under which users' data stands. The rest is the hub's own, and must stay as it is.
_DATA = frozenset({"result", "output", "params", "inputs", "trigger", "rows", "value", "data"})


def _check(name: str, value: object) -> None:
    """No message repeats the value."""
    if not re.fullmatch(NAME, name):
        raise Invalid("A secret's name is up to 64 letters, digits and _, not led by a digit")
    if not isinstance(value, str) or not value.strip():
        raise Invalid(f"The value of the secret '{name}' must be text that is not empty")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise Invalid(f"The value of the secret '{name}' is not UTF-8 text") from None
    if size > MAX_SECRET_BYTES:
        raise TooLarge(f"The secret '{name}' is larger than the limit of {MAX_SECRET_BYTES >> 10} KiB")


async def set_secret(services: Services, project: str, name: str, value: Any) -> None:
    _check(name, value)
    keyring = services.keyring
    # Sealed already, since a request to another node passes through the database.
    await _store(
        services, project, name, {key: keyring.seal(key, project, name, value) for key in keyring.ids}
    )


@on_holder
async def _store(host: Host, name: str, sealed: dict[str, bytes]) -> None:
    keyring = host.services.keyring
    value = next(
        filter(None, (keyring.open(key, host.name, name, data) for key, data in sealed.items())), None
    )
    if value is None:
        raise Conflict(
            f"The node that holds project '{host.name}' has another secret key than this one; "
            "give all nodes the same secret.key or HUBD_SECRET_KEY"
        )
    async with host.changing:
        if name not in host.secrets.values and len(host.secrets.values) >= MAX_SECRETS:
            raise TooLarge(f"A project has at most {MAX_SECRETS} secrets")
        if host.secrets.values.get(name) != value:
            await _write(host, name, value)


async def delete_secret(services: Services, project: str, name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise NotFound(f"There is no secret '{name:.100}'")
    try:
        await _delete(services, project, name)
    except WrongKey:
        # No node can hold the project, and this is the way out when the key is lost.
        pool = services.database.pool
        if not await secrets.erase(pool, (await projects.by_name(pool, project))["id"], name):
            raise


@on_holder
async def _delete(host: Host, name: str) -> None:
    async with host.changing:
        if name not in host.secrets.values:
            raise NotFound(f"There is no secret '{name}'{suggest(name, host.secrets.values)}")
        await _write(host, name, None)


async def _write(host: Host, name: str, value: str | None) -> None:
    keyring = host.services.keyring

    async def attempt() -> None:
        async with host.services.database.pool.acquire() as connection, connection.transaction():
            await secrets.lock(connection)
            await secrets.retire(connection, host.id, name)
            if value is not None:
                key = keyring.preferred(await secrets.keys_in_use(connection))
                await secrets.add(connection, host.id, name, key, keyring.seal(key, host.name, name, value))
            await checkpoint.store(connection, [host.lease], [])
        await load_secrets(host)

    # It can be made twice, and must not end between the commit and the loading.
    await asyncio.shield(patiently(attempt))


async def rotate_key(services: Services) -> dict[str, Any]:
    """Seals every secret anew with this node's first key, in one transaction."""
    keyring = services.keyring
    async with services.database.pool.acquire() as connection, connection.transaction():
        await secrets.lock(connection)
        made = await _make_key_if_needed(services, connection)
        key = keyring.ids[0]
        if lacking := [
            name for name, ids in (await secrets.keys_of_nodes(connection)).items() if key not in ids
        ]:
            raise Conflict(f"Give the new key to every node first; it is missing on {', '.join(lacking)}")
        rows = await secrets.under_other_keys(connection, key)
        resealed = [
            (row, keyring.seal(key, row["project"], row["name"], keyring.open_all(row["project"], [row])[0]))
            for row in rows
        ]
        await secrets.reseal(connection, key, resealed)
    return {"key": key, "new_key": made, "resealed": sum(row["retired_at"] is None for row in rows)}


async def _make_key_if_needed(services: Services, connection: asyncpg.Connection) -> bool:
    """Only a hub that is alone, and keeps its own key, can make one: others would not get it."""
    keyring, node = services.keyring, services.elector.node
    if await secrets.keys_in_use(connection) - {keyring.ids[0]}:
        return False
    if keyring.file is None or (await secrets.keys_of_nodes(connection)).keys() - {node.name}:
        raise Conflict(
            "No secret is under an older key. To rotate, first put a new key before the old one, "
            "in HUBD_SECRET_KEY or secret.key of every node, and restart them"
        )
    keyring.add_new()
    node.key_ids = keyring.ids
    await nodes.renew(services.database.pool, node, services.settings.lease_ttl)
    return True


async def mask_of(services: Services, project: str) -> Masker:
    """Raises WrongKey."""
    host = services.elector.hosts.get(project)
    if host is not None and not host.lease.lost:
        return host.secrets.mask
    return (await read_secrets(services, await projects.by_name(services.database.pool, project))).mask


async def shown(services: Services, project: str, view: Any, *, large: bool = False) -> Any:
    """A view without the project's secrets. What is stored keeps them, as later steps need them."""
    try:
        # An error here would make a caller, whose run has ended, start another.
        mask = await patiently(lambda: mask_of(services, project))
    except WrongKey:
        return await _shown_by_holder(services, project, view)
    if mask is NO_MASK:
        return view
    return await apart(_in_data, view, mask.value) if large else _in_data(view, mask.value)


@on_holder
async def _shown_by_holder(host: Host, view: Any) -> Any:
    return await apart(_in_data, view, host.secrets.mask.value)


def _in_data(view: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(view, dict):
        return {key: change(item) if key in _DATA else _in_data(item, change) for key, item in view.items()}
    return [_in_data(item, change) for item in view] if isinstance(view, list) else view
