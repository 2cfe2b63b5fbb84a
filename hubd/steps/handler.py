"""`handler`: runs one of the project's functions."""

from collections.abc import Awaitable, Mapping
from typing import Any

from hubd.errors import StepError
from hubd.kinds.compiler import Compiler
from hubd.kinds.model import HandlerPath, TypeName
from hubd.kinds.step import Action, StepConfig, StepContext
from hubd.project.params import fit
from hubd.values.types import describe, matches


class HandlerStep(StepConfig):
    kind = "handler"

    handler: HandlerPath
    inputs: dict[str, Any] = {}
    """Keyword arguments: each a formula, or a type name for the run's parameter of that name."""
    outputs: dict[str, TypeName] | None = None
    isolate: bool = False
    """Gives the call a process to itself."""

    def compile(self, compiler: Compiler) -> Action:
        return Handler(self, compiler)


class Handler(Action):
    effect = "side_effect"
    encodes = hands_on = True

    def __init__(self, config: HandlerStep, compiler: Compiler) -> None:
        given = config.inputs
        self.path, self.isolate, self.outputs = config.handler, config.isolate, config.outputs
        self.typed = {name: source for name, source in given.items() if compiler.takes_param(name, source)}
        self.inputs = compiler.formulas({n: s for n, s in given.items() if n not in self.typed}, "inputs")
        self.all_params = compiler.receives_all_params and not given
        self.binds = bool(self.all_params or self.typed)
        compiler.calls(self.path, None if self.all_params else given, "handler")

    def bind(self, inputs: dict[str, Any], params: dict[str, Any]) -> None:
        if self.all_params:
            inputs.update(params)
        for name, type_name in self.typed.items():
            try:
                inputs[name] = None if params[name] is None else fit(params[name], type_name)
            except ValueError as error:
                raise StepError("TypeError", f"input '{name}': {error}", final=True) from None

    def run(self, step: StepContext, inputs: dict[str, Any]) -> Awaitable[bytes]:
        call = step.call(self.path, inputs, isolate=self.isolate)
        return _checked(step, call, self.outputs) if self.outputs else call


async def _checked(step: StepContext, call: Awaitable[bytes], declared: Mapping[str, str]) -> bytes:
    data = await call
    if mistake := _compare(await step.read(data), declared):
        raise StepError("OutputError", mistake, final=True)
    return data


def _compare(output: Any, declared: Mapping[str, str]) -> str | None:
    if not isinstance(output, dict):
        return f"`outputs` declares {', '.join(declared)}, but the function returned {describe(output)}"
    for name, type_name in declared.items():
        if name not in output:
            return f"the function did not return the declared output '{name}'"
        if not matches(output[name], type_name):
            return f"output '{name}': expected {type_name}, got {describe(output[name])}"
    return None
