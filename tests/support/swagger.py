"""Checks a request or an answer against a Swagger 2 description, unknown fields included."""

import json
import re
from urllib.parse import unquote_plus

import jsonschema

_FORMS = {"integer": r"-?\d+", "boolean": "true|false", "string": "(?s).*"}


class Swagger:
    def __init__(self, path):
        description = json.loads(path.read_text())
        self._definitions = _closed(description["definitions"])
        # A literal segment wins over a variable one.
        self._routes = [
            (re.sub(r"\{[^}]+\}", "[^/:]+", template), operations)
            for template, operations in sorted(
                description["paths"].items(), key=lambda route: route[0].count("{")
            )
        ]

    def request_faults(self, method, path, query, body, files=()):
        operation = self._operation(method, path)
        if operation is None:
            return [f"there is no {method} {path}"]
        parameters = operation.get("parameters", [])
        known = {item["name"]: item for item in parameters if item["in"] == "query"}
        faults = [f"unknown parameter {name}" for name in query if name not in known]
        for name in query.keys() & known.keys():
            value, declared = query[name], known[name]
            if not re.fullmatch(_FORMS[declared["type"]], value):
                faults.append(f"{name}={value} is no {declared['type']}")
            elif value not in declared.get("enum", [value]):
                faults.append(f"{name}={value} is none of {declared['enum']}")
        if "filter" in query:
            reference = {"$ref": "#/definitions/v2beta1Filter"}
            faults += self._faults(json.loads(unquote_plus(query["filter"])), reference)
        for item in parameters:
            if item["in"] == "body":
                faults += self._faults(body, item["schema"])
            if item["in"] == "formData" and item["name"] not in files:
                faults.append(f"the file {item['name']} is missing")
        return faults

    def answer_faults(self, method, path, body):
        return self._faults(body, self._operation(method, path)["responses"]["200"]["schema"])

    def _operation(self, method, path):
        for pattern, operations in self._routes:
            if re.fullmatch(pattern, path) and method.lower() in operations:
                return operations[method.lower()]
        return None

    def _faults(self, value, schema):
        validator = jsonschema.Draft4Validator(schema | {"definitions": self._definitions})
        return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(value)]


def _closed(definitions):
    return {
        name: {"additionalProperties": False} | schema if "properties" in schema else schema
        for name, schema in definitions.items()
    }
