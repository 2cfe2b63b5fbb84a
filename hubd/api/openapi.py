"""The OpenAPI document, made from the routes' declarations when it is first asked for."""

import re
from collections import defaultdict
from functools import cache
from importlib.metadata import version
from typing import Any, TypedDict

import msgspec

from hubd.api.router import served
from hubd.api.routes import ANY_METHOD, Media, Route

_ALL_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_REFERENCE = "#/components/schemas/{name}"


class Problem(TypedDict):
    message: str
    file: str | None
    line: int | None
    code: str | None


class Error(TypedDict):
    code: str
    message: str
    problems: list[Problem]


class Refusal(TypedDict):
    error: Error


@cache
def document(public_metrics: bool) -> bytes:
    routes = served(public_metrics)
    models = [Refusal, *(model for r in routes for model in _each(r.body) + _each(r.answer))]
    models = [model for model in dict.fromkeys(models) if not isinstance(model, Media)]
    found, components = msgspec.json.schema_components(models, ref_template=_REFERENCE)
    schemas = dict(zip(models, found, strict=True))
    paths: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for route in routes:
        for method in _ALL_METHODS if route.method == ANY_METHOD else (route.method,):
            paths[route.plain_path][method.lower()] = _operation(route, method, schemas)
    description = "A token needs one of an operation's scopes, or `admin`."
    return msgspec.json.encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "hubd", "version": version("hubd"), "description": description},
            "paths": paths,
            "components": {
                "schemas": components,
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        }
    )


def _each(models: Any) -> tuple[Any, ...]:
    return () if models is None else models if isinstance(models, tuple) else (models,)


def _operation(route: Route, method: str, schemas: dict[Any, Any]) -> dict[str, Any]:
    answers = {
        str(status): {"description": meaning, "content": _content(route.answer, schemas)}
        for status, meaning in route.statuses.items()
    }
    refusal = {"description": "Refused or failed", "content": _content(Refusal, schemas)}
    operation = {
        "operationId": "_".join([method.lower(), *re.findall(r"\w+", route.plain_path.removeprefix("/v1"))]),
        "summary": route.summary,
        "tags": [route.handler.__module__.rpartition(".")[2]],
        "security": [{"token": [scope]} for scope in sorted(route.scopes)],
        "parameters": _parameters(route),
        "responses": {**answers, "default": refusal},
    }
    if route.body is not None and method != "GET":
        operation["requestBody"] = {"content": _content(route.body, schemas)}
    return operation


def _parameters(route: Route) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = []
    for name, pattern in re.findall(r"/\{(\w+)(:\[0-9\])?", route.path):
        schema = {"type": "integer" if pattern else "string"}
        parameters.append({"name": name, "in": "path", "required": True, "schema": schema})
    if route.query not in (None, dict):
        (model,) = msgspec.json.schema_components([route.query])[1].values()
        for name, schema in model["properties"].items():
            required = name in model.get("required", ())
            parameters.append({"name": name, "in": "query", "required": required, "schema": schema})
    for name, meaning in route.headers.items():
        parameters.append(
            {"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}}
        )
    return parameters


def _content(models: Any, schemas: dict[Any, Any]) -> dict[str, Any]:
    content: dict[str, Any] = {model.type: {} for model in _each(models) if isinstance(model, Media)}
    if shapes := [schemas[model] for model in _each(models) if not isinstance(model, Media)]:
        content["application/json"] = {"schema": shapes[0] if len(shapes) == 1 else {"anyOf": shapes}}
    return content
