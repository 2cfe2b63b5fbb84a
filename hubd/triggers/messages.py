"""What the triggers on message brokers share: decoding, `where`, `state`, failed runs and reconnecting."""

import asyncio
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from time import monotonic, time
from typing import Any, ClassVar

from hubd.errors import StepError
from hubd.kinds.compiler import Compiler
from hubd.kinds.connection import ConnectionConfig
from hubd.kinds.events import Events
from hubd.kinds.model import Model
from hubd.kinds.trigger import Trigger, TriggerContext
from hubd.triggers.state import Full, Reading, StateOptions, States
from hubd.values import jsonio
from hubd.values.threaded import apart

MAX_MESSAGE_BYTES = 8 << 20
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.2, 5.0
_INLINE_BYTES = 64 << 10


class MessageOptions(Model):
    connection: str
    where: Any = None
    """A formula. A message for which it is false starts no run."""
    state: StateOptions | None = None
    ordered: bool = True
    """Whether the runs of one key, or in MQTT of one topic, go one by one."""


@dataclass(slots=True)
class Message:
    values: dict[str, Any]
    # What it is about, which orders it, and is the default key of `state`.
    subject: Any
    # The changes to the trigger's memory that make it read.
    mark: dict[str, Any]
    stamp: float | None = None


def text_or_bytes(data: bytes | None) -> str | bytes | None:
    try:
        return data if data is None else data.decode()
    except UnicodeDecodeError:
        return data


def decoded(data: bytes, format: str) -> Any:
    """Raises ValueError."""
    if format == "bytes":
        return data
    data = data.removeprefix(BOM_UTF8)
    if format == "json":
        return jsonio.loads(data, pausing=True)
    if format == "auto":
        with suppress(ValueError):
            return jsonio.loads(data, pausing=True)
    return data.decode()


class MessageTrigger(Trigger):
    # It has `listen(trigger, context, events, connection)`, and loads the broker's library.
    listener: ClassVar[str]
    connection_kind: ClassVar[type[ConnectionConfig]]

    def __init__(self, options: MessageOptions, topic: str, format: str, compiler: Compiler) -> None:
        self.connection, self.topic, self.format = options.connection, topic, format
        self.key, self.ordered = f"{self.kind} {self.connection} {topic}", options.ordered
        compiler.connection(self.connection, self.connection_kind, self.kind, "connection")
        self.where = None if options.where is None else compiler.formula(options.where, self.kind, "where")
        self.state_key = self.state_value = None
        self.hold_seconds = 0.0
        if state := options.state:
            if state.key is not None:
                self.state_key = compiler.formula(state.key, self.kind, "state", "key")
            self.state_value = compiler.formula(state.value, self.kind, "state", "value")
            self.hold_seconds = state.for_

    async def serve(self, context: TriggerContext) -> None:
        listen = (await asyncio.to_thread(import_module, self.listener)).listen
        events, wait = await context.events(), FIRST_WAIT_SECONDS
        while True:
            began = monotonic()
            try:
                await listen(self, context, events, context.connection(self.connection, self.connection_kind))
            except StepError as error:
                self.report(events, error.message)
                wait = FIRST_WAIT_SECONDS if monotonic() - began > 2 * LONGEST_WAIT_SECONDS else wait
                await asyncio.sleep(wait)
                wait = min(wait * 2, LONGEST_WAIT_SECONDS)

    def report(self, events: Events, message: str, *, connected: bool = False) -> None:
        events.error(f"connection '{self.connection}': {message}", connected=connected)

    def outdated(self, context: TriggerContext, connection: ConnectionConfig) -> bool:
        """Whether one of its secrets has changed."""
        return context.connection(self.connection, self.connection_kind) != connection


class Feed:
    """Takes messages in order. Each is marked as read in the commit that stores what became of it."""

    def __init__(self, trigger: MessageTrigger, events: Events) -> None:
        self.trigger, self.events = trigger, events
        self.states = States(events, trigger.hold_seconds) if trigger.state_value is not None else None

    async def take(self, message: Message, data: bytes | None, size: int) -> None:
        trigger, values = self.trigger, message.values
        if size > MAX_MESSAGE_BYTES:
            limit = f"the message has {size:,} bytes, over the limit of {MAX_MESSAGE_BYTES >> 20} MiB"
            message.values = {name: value for name, value in values.items() if name not in ("key", "headers")}
            return await self.fail(message, limit, data)
        try:
            if data is None or len(data) <= _INLINE_BYTES:
                values["value"] = None if data is None else decoded(data, trigger.format)
            else:
                values["value"] = await apart(decoded, data, trigger.format)
        except ValueError as error:
            wanted = "JSON" if trigger.format == "json" else "UTF-8 text"
            return await self.fail(message, f"the message is not {wanted}: {error}", data)
        try:
            passes = trigger.where is None or await self.events.evaluate(trigger.where, values)
        except StepError as error:
            return await self.fail(message, f"`where`: {error.message}", data)
        if not passes:
            self.events.count("filtered")
            self.pass_over(message)
        elif self.states is None:
            await self.start(message, size)
        else:
            await self._observe(self.states, message, data, size)

    async def _observe(self, states: States, message: Message, data: bytes | None, size: int) -> None:
        trigger, values, key = self.trigger, message.values, message.subject
        assert trigger.state_value is not None
        try:
            if trigger.state_key is not None:
                key = await self.events.evaluate(trigger.state_key, values)
            name, value = states.checked(key, await self.events.evaluate(trigger.state_value, values))
        except StepError as error:
            return await self.fail(message, f"`state`: {error.message}", data)
        try:
            await states.observe(name, Reading(key, value, time(), message.stamp, values), message.mark, size)
        except Full as error:
            await self.fail(message, f"`state`: {error.message}", data)

    async def start(self, message: Message, size: int) -> None:
        order = message.subject if self.trigger.ordered else None
        order = order.encode() if isinstance(order, str) else order
        await self.events.start(message.values, order=order or None, remember=message.mark)

    def pass_over(self, message: Message) -> None:
        self.events.remember(message.mark)

    async def fail(self, message: Message, reason: str, data: bytes | None) -> None:
        values = {"value": None, **message.values, "raw": data and data[:MAX_MESSAGE_BYTES]}
        await self.events.start(values, remember=message.mark, failure=reason)

    async def tick(self, heard_until: float) -> None:
        """Starts the runs that only time has made due."""
        if self.states is not None:
            await self.states.fire_due(heard_until)
