"""`set`: gives variables new values."""

from typing import Any

from hubd.kinds.compiler import Compiler
from hubd.kinds.step import Action, StepConfig, StepContext


class SetStep(StepConfig):
    kind = "set"

    set: dict[str, Any]
    """A formula for each variable. All of them see the values from before the step."""

    def compile(self, compiler: Compiler) -> Action:
        return SetVariables(self.set, compiler)


class SetVariables(Action):
    effect = "internal"
    repeatable = False

    def __init__(self, formulas: dict[str, Any], compiler: Compiler) -> None:
        self.inputs = compiler.formulas(formulas, "set")
        for name in formulas:
            compiler.sets_variable(name, "set", name)

    async def run(self, step: StepContext, inputs: dict[str, Any]) -> dict[str, Any]:
        return {name: await step.assign(name, value) for name, value in inputs.items()}
