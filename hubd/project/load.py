"""From a package's files to a compiled project, with every problem found on the way."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

from hubd.errors import Invalid, Problem
from hubd.kinds.registry import Kinds
from hubd.kinds.source import ListConfig, ModelConfig
from hubd.project.apis import add_apis
from hubd.project.compiler import Build, PartCompiler
from hubd.project.config import LIST_NAME, FlowsFile, ProjectFile
from hubd.project.connections import read_connection
from hubd.project.effort import Exhausted
from hubd.project.flows import add_flow
from hubd.project.package import PROJECT_FILE
from hubd.project.params import declare
from hubd.project.plan import REQUIRED, Project
from hubd.project.requirements import read_requirements
from hubd.project.samples import fingerprint, read_sample
from hubd.project.scope import handed_on
from hubd.project.spot import MAX_PROBLEMS, Spot, keys_of
from hubd.project.vertices import add_vertex_flows
from hubd.project.wiring import find_cycle
from hubd.project.yaml_file import read_yaml


def is_flow_file(name: str) -> bool:
    return re.fullmatch(r"flows/.+\.ya?ml", name) is not None


def load_project(files: Mapping[str, bytes], kinds: Kinds) -> Project:
    project, problems = check_project(files, kinds)
    refuse(problems)
    return project


def refuse(problems: list[Problem]) -> None:
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise Invalid(f"The project is not valid: {problems[0]}{more}", problems)


def check_project(files: Mapping[str, bytes], kinds: Kinds) -> tuple[Project, list[Problem]]:
    """With problems, the project is only as much as could be read, and must not run."""
    problems: list[Problem] = []
    build = Build(Project("", ZoneInfo("UTC")), kinds, files)
    with suppress(Exhausted):
        _add_files(build, files, problems)
    build.project.requirements = read_requirements(files, problems)
    for plan in build.project.flows.values():
        for node in plan.main.walk():
            node.stateful = node.uses.stateful or node.seals is not None
            node.uses.handed_on = handed_on(node)
    problems.sort(key=lambda problem: (problem.file != PROJECT_FILE, problem.file or "", problem.line or 0))
    return build.project, problems


def _add_files(build: Build, files: Mapping[str, bytes], problems: list[Problem]) -> None:
    def read(name: str) -> Spot | None:
        document = read_yaml(name, files[name], problems)
        if len(problems) >= MAX_PROBLEMS:
            del problems[MAX_PROBLEMS:]
            raise Exhausted
        if document is None:
            return None
        spot = Spot(document, problems, document.value)
        build.effort.read(spot, len(files[name]))
        return spot

    root = None
    if PROJECT_FILE not in files:
        problems.append(Problem(f"there is no {PROJECT_FILE}"))
    elif root := read(PROJECT_FILE):
        _add_project_file(build, root)
    for name in sorted(filter(is_flow_file, files)):
        if file := read(name):
            _add_flow_file(build, file)
        else:
            build.incomplete = True
    # Without project.yaml, all the names that it declares would be reported as unknown.
    for check in build.later if root else ():
        check()


def _add_project_file(build: Build, root: Spot) -> None:
    project = build.project
    variables, lists, data_models, flows, *by_kind = (
        root.meant(key, keys_of(ProjectFile))
        for key in ("variables", "lists", "models", "flows", "sources", "dataflows")
    )
    sections = (lists, data_models, flows, *by_kind)
    build.incomplete = not all(isinstance(part.value, dict | None) for part in sections)
    if config := root.read(ProjectFile):
        project.name, project.timezone = config.name, ZoneInfo(config.timezone)
        project.title, project.description = config.title, config.description
    for name, variable in declare(variables).items():
        variables.at(name).check(LIST_NAME, name)
        project.variables[name] = (
            replace(variable, default=None) if variable.default is REQUIRED else variable
        )
    for name, spot in root.meant("connections", keys_of(ProjectFile)).entries():
        _add_connection(build, name, spot.called(f"connection '{name}'"))
    add_apis(build, root.meant("apis", keys_of(ProjectFile)))
    build.source_names = {name for section in by_kind for name, _ in section.entries()}
    for name, spot in lists.entries():
        spot, known = spot.called(f"list '{name}'"), len(spot.problems)
        _add_list(build, name, spot, spot.read(ListConfig))
        if len(spot.problems) > known:
            build.mentioned.add(name)
    for name, spot in data_models.entries():
        spot = spot.called(f"model '{name}'")
        build.model_names.add(name)
        if (model := spot.read(ModelConfig)) is None:
            build.mentioned.add(name)
        _add_list(build, name, spot, model.as_list() if model else None)
    _add_sources(build, *by_kind)
    for name, spot in flows.entries():
        add_flow(build, name, spot)


def _add_sources(build: Build, *by_kind: Spot) -> None:
    project = build.project
    sources = []
    kinds = {"source": build.kinds.sources, "dataflow": build.kinds.dataflows}
    for (what, models), section in zip(kinds.items(), by_kind, strict=True):
        for name, spot in section.entries():
            spot = spot.called(f"{what} '{name}'")
            source = spot.read_kind(what, models)
            if sample := source and read_sample(build.files, name, spot):
                source = source and sample.applied_to(source)
            sources.append((name, spot, source, sample, what))
            _add_list(build, name, spot, source)
    for name, spot, source, sample, what in sources:
        if source is None:
            build.pass_over(spot)
        else:
            compiler = PartCompiler(build, spot)
            compiled = project.sources[name] = source.compile(compiler)
            compiled.is_dataflow, compiled.fingerprint = what == "dataflow", fingerprint(spot.value)
            compiled.sampled = sample.columns if sample else None
            project.source_uses[name] = compiler.uses
            project.source_places[name] = spot.place
    # A source may read its own last rows, as an incremental load does.
    if cycle := find_cycle({name: uses.lists - {name} for name, uses in project.source_uses.items()}):
        first = next(spot for name, spot, *_ in sources if name == cycle[0])
        first.problem(f"these lists read each other: {' -> '.join(cycle)}")


def _add_connection(build: Build, name: str, spot: Spot) -> None:
    spot.check(LIST_NAME, name)
    build.connection_names.add(name)
    kinds = {model.kind: model for model in build.kinds.connections}
    kind = spot.value.get("type") if isinstance(spot.value, dict) else None
    if not isinstance(kind, str):
        spot.problem(f"a connection is a mapping with a `type`, one of: {', '.join(kinds)}")
    elif kind not in kinds:
        spot.at("type").unknown("type", kind, kinds)
    else:
        build.project.connections[name] = read_connection(name, kinds[kind], spot)


def _add_list(build: Build, name: str, spot: Spot, config: ListConfig | None) -> None:
    project = build.project
    spot.check(LIST_NAME, name)
    # SQL does not tell them apart.
    if twin := build.spellings.get(name.lower()):
        spot.problem(f"there is already a list called '{twin}'")
    build.spellings[name.lower()] = name
    project.lists[name] = (config or ListConfig()).spec(name, project.timezone.key)


def _add_flow_file(build: Build, file: Spot) -> None:
    """It holds `flow:`, `flows:`, one flow that is named like the file, or flows by name."""
    keys = dict(file.entries())
    build.incomplete |= not keys and file.value is not None
    if "flow" in keys:
        return add_vertex_flows(build, file)
    if "steps" in keys or "triggers" in keys or not keys:
        return add_flow(build, PurePosixPath(file.document.file).stem, file)
    if "flows" in keys:
        file.read(FlowsFile)
        keys = dict(keys["flows"].entries())
    for name, spot in keys.items():
        add_flow(build, name, spot)
    return None
