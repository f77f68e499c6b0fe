"""What becomes of a function. The suite in tests/sdks covers what needs a gateway."""

import asyncio
import enum
import functools
import json
import unittest
from dataclasses import dataclass
from datetime import date
from typing import Annotated

from pydantic import BaseModel, Field

from toolgate import Context, Media, Options, Provider, Question, ToolError, ToolResult
from toolgate._results import result_from_wire
from toolgate._templates import Template
from toolgate._threads import Threads
from toolgate._tools import Tool


class Size(enum.Enum):
    SMALL = "s"


class Cup(BaseModel):
    size: Size
    due: date | None = None


def schema(function):
    return json.loads(Tool(function, {"name": "t"}).offer.tool.input_schema_json)


def run(function, arguments=None):
    running = Tool(function, {"name": "t"}).run(json.dumps(arguments or {}), "context", Threads())
    return result_from_wire(asyncio.run(running))


class Schemas(unittest.TestCase):
    def test_each_style_of_docstring_describes_the_tool_and_its_arguments(self):
        for style in [
            "Args:\n    a: Its a.",
            ":param a: Its a.",
            "Parameters\n----------\na : int\n    Its a.",
        ]:

            def tool(a: int): ...

            tool.__doc__ = f"One.\n\nTwo.\n\n{style}"
            self.assertEqual(Tool(tool, {}).offer.tool.description, "One.\n\nTwo.")
            self.assertEqual(
                schema(tool)["properties"], {"a": {"type": "integer", "description": "Its a."}}
            )

    def test_the_other_sections_of_a_docstring_stay_as_written(self):
        for arguments, rest in [
            ("Args:\n    a: Its\n        a.\n", "Returns:\n    Two.\n\nNote: Never call twice."),
            (":param a: Its\n    a.", ":returns: Two."),
            ("Parameters\n----------\na : int\n    Its\n    a.\n", "Notes\n-----\nTwo."),
        ]:

            def tool(a: int): ...

            tool.__doc__ = f"One.\n\n{arguments}\n{rest}"
            self.assertEqual(Tool(tool, {}).offer.tool.description, f"One.\n\n{rest}")
            self.assertEqual(schema(tool)["properties"]["a"]["description"], "Its\na.")

    def test_an_annotation_gives_a_description_or_another_name(self):
        def tool(
            q: Annotated[str, "Its q."],
            from_: Annotated[str, Field(alias="from")],
            in_: str = Field(alias="in", description="Its own."),
        ):
            return q + from_ + in_

        tool.__doc__ = "One.\n\nArgs:\n    from_: Its start.\n    in_: Not this."
        described = {name: it["description"] for name, it in schema(tool)["properties"].items()}
        self.assertEqual(described, {"q": "Its q.", "from": "Its start.", "in": "Its own."})
        self.assertEqual(run(tool, {"q": "a", "from": "b", "in": "c"}).text, "abc")

    def test_any_name_and_default_can_be_a_parameter(self):
        def tool(
            _id: "int",
            /,
            json: Annotated[str, Field(max_length=2)],
            c: Context,
            *,
            model_x=Field(3, description="X."),
        ):
            return [_id, json, c, model_x]

        properties = {
            "_id": {"type": "integer"},
            "json": {"type": "string", "maxLength": 2},
            "model_x": {"default": 3, "description": "X."},
        }
        whole = {"type": "object", "properties": properties, "required": ["_id", "json"]}
        self.assertEqual(schema(tool), whole | {"additionalProperties": False})
        self.assertEqual(
            run(tool, {"_id": 10**30, "json": "a"}).structured, [10**30, "a", "context", 3]
        )

    def test_a_form_has_neither_null_nor_references(self):
        fields = Question.form("?", Cup).params["requestedSchema"]["properties"]
        self.assertEqual(
            (fields["size"]["enum"], fields["due"]), (["s"], {"type": "string", "format": "date"})
        )

    def test_mistakes_are_named_when_the_tool_is_defined(self):
        def unknown_type(a: unittest.TestCase): ...

        def yields():
            yield

        def unknown_name(a: "Later"): ...  # noqa: F821

        async def run_on_a_loop():
            provider.run(Options())

        provider = Provider("p")
        provider.tool(schema)
        for define, words in [
            (lambda: provider.tool(schema), "already"),
            (lambda: provider.tool(lambda: 0), "give a name="),
            (lambda: provider.tool("add"), "name='add'"),
            (lambda: provider.tool(lambda *rest: 0), r"takes \*rest"),
            (lambda: provider.tool(unknown_type), "unknown_type has no JSON Schema"),
            (lambda: provider.tool(unknown_name), "hints of unknown_name .*'Later'"),
            (lambda: provider.tool(Threads.close), "close is a method"),
            (lambda: asyncio.run(run_on_a_loop()), "await provider.serve"),
            (lambda: provider.tool(yields), "not yield"),
            (lambda: provider.tool(run, readonly=True), "no option 'readonly'"),
            (lambda: provider.resource("a://{x}")(schema), "not the variables"),
        ]:
            self.assertRaisesRegex((TypeError, ValueError, RuntimeError), words, define)


class Values(unittest.TestCase):
    def test_models_go_in_and_come_out(self):
        async def tool(cup: Cup) -> list[Cup]:
            return [cup]

        cup = {"size": "s", "due": "2026-01-02"}
        result = run(tool, {"cup": cup})
        self.assertEqual((result.structured, json.loads(result.text)), ([cup], [cup]))
        with self.assertRaisesRegex(ToolError, "INVALID_ARGS: .*cup.due"):
            run(tool, {"cup": {"size": "s", "due": "2026-02-30"}})

    def test_each_kind_of_value_has_its_result(self):
        @dataclass
        class Point:
            x: float

        for value, expected in [
            (None, ToolResult([])),
            ("a\udc80", ToolResult(["a?"])),
            (Media(b"1", "image/png"), ToolResult([Media(b"1", "image/png")])),
            (Point(float("nan")), ToolResult(['{"x":null}'], {"x": None})),
            (False, ToolResult(["false"], False)),
            (
                ToolResult([{"type": "x"}], meta={"a": 1}),
                ToolResult([{"type": "x"}], meta={"a": 1}),
            ),
        ]:
            self.assertEqual(run(lambda: value), expected)  # noqa: B023

    def test_a_value_that_is_not_as_declared_is_refused(self):
        def tool() -> int:
            return "secret"

        for function in [tool, lambda: object()]:
            with self.assertRaisesRegex(ToolError, "^INVALID_RESULT(?!.*secret)"):
                run(function)

    def test_a_schema_of_its_own_gives_the_arguments_by_keyword(self):
        def tool(context: Context, **arguments):
            return [context, arguments]

        running = Tool(tool, {"input_schema": {}}).run('{"a-b": 1}', "context", Threads())
        self.assertEqual(result_from_wire(asyncio.run(running)).text, '["context",{"a-b":1}]')

    def test_methods_partials_and_decorated_functions_are_tools(self):
        class Counter:
            async def __call__(self, a: int):
                return a

            def method(self, a: int, b: int):
                return a + b

        wrapped = functools.wraps(Counter().__call__)(lambda **it: Counter()(**it))
        for function in [Counter(), functools.partial(Counter().method, b=0), wrapped]:
            self.assertEqual(run(function, {"a": 1}).text, "1")


class Addresses(unittest.TestCase):
    def test_a_uri_gives_its_variables(self):
        for template, uri, expected in [
            ("a://{x}/y", "a://1%202/y", {"x": "1 2"}),
            ("a://{x}/y", "a://1/2/y", None),
            ("a.b://{+x}", "a.b://1/2", {"x": "1/2"}),
            ("a://{x}{?p,q}", "a://1?q=2&r=3", {"x": "1", "q": "2"}),
        ]:
            self.assertEqual(Template(template).match(uri), expected)

    def test_the_usual_spellings_name_one_gateway(self):
        urls = Options(gateway=["g:1, http://g:1/mcp/", "https://[::1]"])._urls()
        self.assertEqual(urls, ["http://g:1", "http://g:1", "https://[::1]:443"])
        for url, words in [
            ("7400", "no host"),
            ("g:99999", "malformed"),
            ("a:secret@g", "^(?!.*secret).*user name"),
        ]:
            self.assertRaisesRegex(ValueError, words, Options(gateway=url)._urls)
