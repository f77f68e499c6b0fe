"""JSON Schemas of Python's types."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode


class _WithoutFieldTitles(GenerateJsonSchema):
    """They only repeat the names, and every one costs a model's context."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> dict[str, Any]:
    schema = adapter.json_schema(mode=mode, schema_generator=_WithoutFieldTitles)
    schema.pop("title", None)
    return schema
