"""The part of a step's gate that only the run knows: a fingerprint of its resolved inputs.

The rest, its definition and its function's source, can be read from the run's version at any time.
A restored task's gate goes on to say where the work was really done. This is a stored format.
"""

from hashlib import blake2b
from struct import Struct
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from hubd.engine.tasks import Task
from hubd.values.codec import encode_fields

if TYPE_CHECKING:
    from hubd.runtime.attempt import Attempt

_SIZE = 16
_new_hasher = blake2b(digest_size=_SIZE).copy
_ORIGIN = Struct(">16sii")


class Origin(NamedTuple):
    """Names one doing of a step or item, in however many runs it has been restored."""

    run: str
    step: str
    item: int
    generation: int


def digest(encoded_inputs: bytes) -> bytes:
    hasher = _new_hasher()
    hasher.update(encoded_inputs)
    return hasher.digest()


def fingerprint(attempt: "Attempt") -> bytes | None:
    if attempt.inputs is None:
        return None
    return attempt.gate or digest(attempt.encoded_inputs or encode_fields(attempt.inputs))


def seal(inputs: dict[str, Any]) -> tuple[bytes, bytes]:
    """Large inputs, encoded, and their fingerprint. For a thread."""
    data = encode_fields(inputs, pausing=True)
    return data, digest(data)


def sealed_by(task: Task) -> bytes | None:
    """A call that an operator answered for has no gate, but its inputs were kept for them to see."""
    if task.gate is not None:
        return task.gate[:_SIZE]
    return None if task.inputs is None else digest(task.inputs)


def restored_gate(sealed: bytes, origin: Origin) -> bytes:
    return sealed + _ORIGIN.pack(UUID(origin.run).bytes, origin.item, origin.generation)


def origin_of(run_id: str, task: Task) -> Origin:
    if not task.restored or task.gate is None:
        return Origin(run_id, task.node.name, task.item, task.generation)
    run, item, generation = _ORIGIN.unpack(task.gate[_SIZE:])
    return Origin(str(UUID(bytes=run)), task.node.name, item, generation)
