"""The OpenAPI document, from the route table and the types that validate requests."""

import re
from importlib.metadata import version
from types import NoneType
from typing import Any

import msgspec

from dispatcher.manage.views import Problem
from dispatcher.web.routes import Route


def document(routes: list[Route]) -> dict[str, Any]:
    kinds = [Problem, *(k for r in routes for k in (r.answer, r.query, r.body) if k is not None)]
    references, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    schema_of = dict(zip(kinds, references, strict=True))

    def content(kind: Any) -> dict[str, Any]:
        return (
            {}
            if kind is NoneType
            else {"content": {"application/json": {"schema": schema_of[kind]}}}
        )

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"\{(\w+)\}", route.path)
        ]
        if route.query is not None:
            parameters += _query_parameters(schemas[route.query.__name__])
        operation = {
            "operationId": route.operation.__qualname__.lower().replace(".", "_"),
            "tags": [route.path.split("/")[2]],
            "summary": route.summary,
            "parameters": parameters,
            "responses": {
                str(route.status): {"description": "Done", **content(route.answer)},
                "4XX": {"description": "Refused", **content(Problem)},
                "503": {"description": "A fault on the daemon's machine", **content(Problem)},
            },
        }
        if route.body is not None:
            required = bool(schemas[route.body.__name__]["required"])
            operation["requestBody"] = {"required": required, **content(route.body)}
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "dispatcher", "version": version("webhook-dispatcher")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"bearer": []}],
    }


def _query_parameters(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """A query string has no null, so an optional parameter is simply left out."""
    return [
        {
            "name": name,
            "in": "query",
            "required": name in schema["required"],
            "schema": next((x for x in field.get("anyOf", ()) if x != {"type": "null"}), field),
        }
        for name, field in schema["properties"].items()
    ]
