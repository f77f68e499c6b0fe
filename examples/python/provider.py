"""Offers word_count. Usage: provider.py [HOST:PORT], with any key in TOOLGATE_TOKEN."""

import asyncio
import json
import os
import sys
import uuid

import grpc
from toolgate.v1 import provider_pb2 as wire
from toolgate.v1.provider_pb2_grpc import ProviderServiceStub
from toolgate.v1.tool_pb2 import Content, Hints, Tool, ToolError, ToolResult

HELLO = wire.Hello(provider="words", instance_id=uuid.uuid4().hex)
SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
    "additionalProperties": False,
}
TOOL = Tool(
    name="word_count",
    description="Counts the words of a text.",
    input_schema_json=json.dumps(SCHEMA),
    hints=Hints(read_only=True),
)


async def word_count(text: str) -> str:
    return str(len(text.split()))


async def attach(channel: grpc.aio.Channel) -> None:
    token = os.environ.get("TOOLGATE_TOKEN")
    metadata = [("authorization", f"Bearer {token}")] if token else []
    stream = ProviderServiceStub(channel).Attach(metadata=metadata)
    one_at_a_time = asyncio.Lock()
    running: dict[int, asyncio.Task[None]] = {}

    async def send(message: wire.AttachRequest) -> None:
        async with one_at_a_time:
            await stream.write(message)

    async def serve(call: wire.Invoke) -> None:
        try:
            # The gateway has checked the arguments against the schema.
            text = await word_count(**json.loads(call.arguments_json))
            result = ToolResult(content=[Content(text=text)])
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001 - each call needs an answer
            result = ToolResult(error=ToolError(code="WORDS_FAILED", message=repr(error)))
        running.pop(call.call_id)
        finished = wire.CallFinished(call_id=call.call_id, result=result)
        await send(wire.AttachRequest(finished=finished))

    await send(wire.AttachRequest(hello=HELLO))
    register = wire.Register(bundle="words", offers=[wire.Offer(tool=TOOL)])
    await send(wire.AttachRequest(register=register))
    try:
        # The gateway pings every 2 s, so silence means that it is gone.
        while message := await asyncio.wait_for(stream.read(), timeout=10):
            match message.WhichOneof("message"):
                case "ping":
                    await send(wire.AttachRequest(pong=wire.Pong()))
                case "invoke":
                    running[message.invoke.call_id] = asyncio.create_task(serve(message.invoke))
                case "cancel" if message.cancel.call_id in running:
                    running[message.cancel.call_id].cancel()
                case "bundle_status":
                    status = message.bundle_status
                    print(wire.BundleState.Name(status.state), status.reason.message, flush=True)
    finally:
        for task in running.values():
            task.cancel()


async def main(address: str) -> None:
    options = [("grpc.max_receive_message_length", 32 << 20)]
    while True:
        try:
            async with grpc.aio.insecure_channel(address, options) as channel:
                await attach(channel)
        except (grpc.RpcError, asyncio.TimeoutError, asyncio.InvalidStateError) as error:
            print("lost the gateway:", error, file=sys.stderr)
        await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7400"))
