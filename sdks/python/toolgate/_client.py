"""Lists and calls a gateway's tools."""

import asyncio
import contextlib
import inspect
import json
import logging
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ._connection import Connection, is_refusal, was_never_sent
from ._events import LOG_LEVELS, Capabilities, Log, LogLevel, Progress, Question
from ._options import Options, header, variable
from ._proto import message
from ._results import GatewayError, ToolError, ToolResult, dumps, result_from_wire

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MAX_CONNECT_ATTEMPTS = 3
_TOOL_RPCS = {"ListTools", "FindTools", "WatchTools", "CallTool", "StreamTool", "AnswerQuestion"}


@dataclass(frozen=True)
class ToolDefinition:
    """A tool as a model is shown it."""

    name: str
    title: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    hints: dict[str, bool]
    digest: str


@dataclass(frozen=True)
class ContextChange:
    """A list has changed, or the resource `uri` has been updated."""

    kind: Literal["prompts", "resources", "updated"]
    uri: str = ""


class Identity(TypedDict, total=False):
    """Who is calling. Each that is not given comes from its variable, such as TOOLGATE_CHAT."""

    token: str
    workspace: str
    chat: str
    model: str
    mode: Literal["direct", "code", "search"]
    allow: Sequence[str]
    deny: Sequence[str]
    ca_cert: str
    client_cert: str
    client_key: str


class CallOptions(TypedDict, total=False):
    timeout: float
    """In seconds, if the tool's own limit does not come first."""
    meta: Mapping[str, Any]
    expect_digest: str
    """Gives TOOL_CHANGED unless the tool still has this digest."""
    traceparent: str
    tracestate: str
    on_progress: Callable[[Progress], object]
    on_log: Callable[[Log], object]
    log_level: LogLevel
    """The least that `on_log` is given. By default, info."""
    on_question: Callable[[Question], Any]
    """A plain or async function that gives the result of the question's method."""
    capabilities: Capabilities
    """What `on_question` can answer. By default, forms."""


class _Lost(GatewayError):
    """The request may have arrived."""


class AsyncClient:
    """A caller's connection. It opens again when a request needs it, and never repeats a call.

    Args:
        gateway: One URL or several, which are tried in turn. By default, TOOLGATE_GATEWAY.
    """

    def __init__(
        self, gateway: str | Sequence[str] | None = None, **identity: "Unpack[Identity]"
    ) -> None:
        given: dict[str, Any] = {"gateway": gateway, **identity}
        given = {name: it for name, it in given.items() if it is not None}
        self._headers = []
        for name in ("workspace", "chat", "model", "mode", "allow", "deny"):
            if (value := given.pop(name, variable(name))) is not None:
                text = value if isinstance(value, str) else ",".join(value)
                self._headers.append(header(f"toolgate-{name}", text))
        options = Options(**given)
        self._headers += options._authorization()
        self._connection = Connection(options)

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes its connection, once the requests that are under way have ended."""
        await self._connection.close()

    async def call(
        self, tool: str, arguments: object = None, /, **options: "Unpack[CallOptions]"
    ) -> ToolResult:
        """Makes a call, at most once. Cancelling the task cancels it.

        A failure is the result's `error`, whose `may_have_run` says what became of the call.

        Raises:
            GatewayError: The call did not run.
        """
        if unknown := options.keys() - CallOptions.__annotations__.keys():
            raise TypeError(f"a call has no option {min(unknown)!r}; its arguments go in a dict")
        call = {
            "tool": tool,
            "arguments_json": "" if arguments is None else dumps(arguments),
            "expected_digest": options.get("expect_digest"),
            "meta_json": dumps(dict(options["meta"])) if "meta" in options else None,
        }
        try:
            if options.keys() & {"on_progress", "on_log", "on_question"}:
                return await self._follow(call, options)
            return result_from_wire((await self._unary("CallTool", options, call=call)).result)
        except _Lost as error:
            if error.status == "DEADLINE_EXCEEDED":
                late = "The deadline has passed with no result. The call may have run."
                return ToolResult(error=ToolError("TOOL_TIMEOUT", late))
            lost = (
                f"The call was sent, and its answer is lost ({error}), so it may or may not have "
                "run. Check its effects before repeating it."
            )
            return ToolResult(error=ToolError("OUTCOME_UNKNOWN", lost))

    async def _follow(self, call: dict[str, Any], options: CallOptions) -> ToolResult:
        request: dict[str, Any] = {"call": call}
        if "on_log" in options:
            request["log_level"] = LOG_LEVELS.index(options.get("log_level", "info"))
        if "on_question" in options:
            request["capabilities"] = asdict(options.get("capabilities", Capabilities(form=True)))
        answering: dict[str, asyncio.Task[None]] = {}
        try:
            async with contextlib.aclosing(
                self._responses("StreamTool", request, options)
            ) as events:
                async for event in events:
                    match event.WhichOneof("event"):
                        case "result":
                            return result_from_wire(event.result)
                        case "progress" if on_progress := options.get("on_progress"):
                            it = event.progress
                            total = it.total if it.HasField("total") else None
                            await _tell(on_progress, Progress(it.done, total, it.message))
                        case "log" if on_log := options.get("on_log"):
                            data = json.loads(event.log.data_json or "null")
                            level = LOG_LEVELS[event.log.level]
                            await _tell(on_log, Log(level, event.log.logger, data))
                        case "question":
                            answer = self._answer(event.question, options["on_question"])
                            answering[event.question.id] = asyncio.create_task(answer)
                        case "withdrawn" if event.withdrawn in answering:
                            answering.pop(event.withdrawn).cancel()
        finally:
            for task in answering.values():
                task.cancel()
        raise _Lost("the stream ended before its result")

    async def _answer(self, wire: Any, on_question: Callable[[Question], Any]) -> None:
        try:
            question = Question(wire.method, json.loads(wire.params_json))
            # On a thread, since a plain function may wait for a person.
            answer = {
                "result_json": dumps(await _awaited(await asyncio.to_thread(on_question, question)))
            }
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
        # The question may be over. If the gateway is gone, so is the call's stream.
        with contextlib.suppress(GatewayError):
            await self._unary("AnswerQuestion", id=wire.id, **answer)

    async def list_tools(self) -> list[ToolDefinition]:
        """The tools that this caller may use, by name."""
        return [_definition(it) for it in (await self._unary("ListTools")).tools]

    async def find_tools(self, query: str, limit: int = 5) -> list[ToolDefinition]:
        """The best matches among the tools that this caller can call now."""
        found = await self._unary("FindTools", query=query, limit=limit)
        return [_definition(it) for it in found.tools]

    async def watch_tools(self) -> AsyncGenerator[str, None]:
        """The revision of this caller's list, now and after each change."""
        async with contextlib.aclosing(self._responses("WatchTools", {}, {})) as responses:
            async for it in responses:
                yield it.revision
        raise GatewayError("the watch ended")

    async def list_prompts(self) -> list[dict[str, Any]]:
        return await self._items("PROMPT")

    async def list_resources(self) -> list[dict[str, Any]]:
        return await self._items("RESOURCE")

    async def list_resource_templates(self) -> list[dict[str, Any]]:
        return await self._items("RESOURCE_TEMPLATE")

    async def instructions(self) -> str:
        return str((await self._unary("GetInstructions")).instructions)

    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> list[Any]:
        """Its messages, as MCP has them. A failure is raised as a ToolError."""
        text = dumps(dict(arguments or {}))
        return list((await self._value("GetPrompt", name=name, arguments_json=text))["messages"])

    async def read_resource(self, uri: str) -> list[Any]:
        """Its contents, as MCP has them. A failure is raised as a ToolError."""
        return list((await self._value("ReadResource", uri=uri))["contents"])

    async def complete(self, target: str, argument: str, value: str = "") -> list[str]:
        """Suggests values for an argument of a prompt, or of a resource template."""
        kind = {"uri_template" if "{" in target else "prompt": target}
        found = await self._value("Complete", argument=argument, value=value, **kind)
        return list(found["completion"]["values"])

    async def watch_context(self, uris: Sequence[str] = ()) -> AsyncGenerator[ContextChange, None]:
        """Each change to this caller's prompts and resources, and each update of `uris`.

        The first two say that both lists may have changed, and so that the watch has begun.
        """
        async with contextlib.aclosing(self._responses("WatchContext", {"uris": uris}, {})) as all:
            async for it in all:
                if it.uri:
                    yield ContextChange("updated", it.uri)
                if not it.uri and it.list <= 1:
                    yield ContextChange("prompts")
                if not it.uri and it.list != 1:
                    yield ContextChange("resources")
        raise GatewayError("the watch ended")

    async def _items(self, kind: str) -> list[dict[str, Any]]:
        items, token = [], ""
        while True:
            page = await self._unary("ListItems", kind=f"ITEM_KIND_{kind}", page_token=token)
            items += [json.loads(it) for it in page.items_json]
            if not (token := page.next_page_token):
                return items

    async def _value(self, rpc: str, /, **fields: Any) -> Any:
        response = await self._unary(rpc, **fields)
        return result_from_wire(response.result).raise_for_error().structured

    async def _unary(self, rpc: str, options: CallOptions | None = None, /, **fields: Any) -> Any:
        responses = [it async for it in self._responses(rpc, fields, options or {})]
        if not responses:
            raise _Lost("the gateway sent no response")
        return responses[0]

    async def _responses(
        self, rpc: str, fields: dict[str, Any], options: CallOptions
    ) -> AsyncGenerator[Any, None]:
        import grpc

        path = f"/toolgate.v1.{'Tool' if rpc in _TOOL_RPCS else 'Context'}Service/{rpc}"
        request = message(f"{rpc}Request")(**fields).SerializeToString()
        trace = {name: options.get(name) for name in ("traceparent", "tracestate")}
        metadata = self._headers + [header(name, str(it)) for name, it in trace.items() if it]
        for attempts_left in reversed(range(_MAX_CONNECT_ATTEMPTS)):
            async with self._connection.channel() as channel:
                start, has_answered = channel.unary_stream(path), False
                call = start(request, metadata=metadata, timeout=options.get("timeout"))
                try:
                    async for response in call:
                        has_answered = True
                        yield message(f"{rpc}Response").FromString(response)
                    return
                except grpc.aio.AioRpcError as error:
                    is_unsent = was_never_sent(error)
                    if has_answered or not (is_unsent and attempts_left):
                        did_not_run = not has_answered and (is_unsent or is_refusal(error))
                        kind = GatewayError if did_not_run else _Lost
                        raise kind(error.details() or "", error.code().name) from None
                finally:
                    call.cancel()


async def _tell(callback: Callable[[Any], object], news: object) -> None:
    """Its exception must not leave `call`, where it could pass for "did not run"."""
    try:
        await _awaited(callback(news))
    except Exception:
        logging.getLogger("toolgate").exception("a callback has failed, and its call goes on")


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _definition(wire: Any) -> ToolDefinition:
    return ToolDefinition(
        name=wire.name,
        title=wire.title,
        description=wire.description,
        input_schema=json.loads(wire.input_schema_json),
        output_schema=json.loads(wire.output_schema_json or "null"),
        hints={field.name: value for field, value in wire.hints.ListFields()},
        digest=wire.digest,
    )
