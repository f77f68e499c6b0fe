"""Lists the tools, and calls one. Usage: caller.py [HOST:PORT], with any key in TOOLGATE_TOKEN."""

import json
import os
import sys

import grpc
from toolgate.v1.caller_pb2 import Call, CallToolRequest, ListToolsRequest
from toolgate.v1.caller_pb2_grpc import ToolServiceStub


def main(address: str) -> None:
    token = os.environ.get("TOOLGATE_TOKEN")
    metadata = [("authorization", f"Bearer {token}")] if token else []
    options = [("grpc.max_receive_message_length", 32 << 20)]
    with grpc.insecure_channel(address, options) as channel:
        gateway = ToolServiceStub(channel)
        listing = gateway.ListTools(ListToolsRequest(), metadata=metadata, timeout=10)
        print("tools:", *(tool.name for tool in listing.tools))

        call = Call(tool="word_count", arguments_json=json.dumps({"text": "one two three"}))
        result = gateway.CallTool(CallToolRequest(call=call), metadata=metadata, timeout=10).result
        # A refusal is a result. After a grpc.RpcError, the call may or may not have run.
        if result.HasField("error"):
            sys.exit(f"{result.error.code}: {result.error.message}")
        print("words:", result.content[0].text)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7400")
