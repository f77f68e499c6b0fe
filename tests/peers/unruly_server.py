"""A 2025 stdio server that does what SDKs would not, and takes one message at a time.

It lists the tools in the file it is given, and ignores each method that is named after that.
"""

import json
import math
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

PAGE = 2
RUN = uuid.uuid4().hex
asking = {}


def send(**message):
    noise = b'\xff\xfe\n{"level": 30, "id": 1}\n[1]\n\nloading... '
    sys.stdout.buffer.write(noise + json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\r\n")
    sys.stdout.flush()


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def call(request, name, arguments, received):
    match arguments.get("do"):
        case "answer":
            return send(id=request, **arguments["with"])
        case "write":
            line = arguments["line"].replace("ID", str(request))
            return print(line.replace("FILL", "x" * arguments.get("fill", 0)), flush=True)
        case "echo":
            name = received
        case "block":
            Path("blocked").touch()
            while not Path("released").exists():
                time.sleep(0.01)
        case "hang":
            return Path(arguments["mark"]).touch()
        case "crash":
            sys.exit("my last words")
        case "ask":
            asking["question"] = request
            return send(id="question", method=arguments["method"], params=arguments["params"])
        case "log":
            send(method="notifications/message", params={"level": "info", "data": "a line"})
        case "announce":
            send(method="notifications/tools/list_changed")
        case "flood":
            for stream in (sys.stdout, sys.stderr):
                print("x" * 3_000_000, file=stream, flush=True)
        case "half a character":
            return send(
                id=request, result={**text("\ud83d 😀 NaN"), "structuredContent": [math.nan]}
            )
        case "update":
            send(method="notifications/resources/updated", params={"uri": arguments["uri"]})
            send(id=request, result=text("sent"))
        case "name the process":
            name = str(os.getpid())
        case "name the run":
            name = RUN
        case "environment":
            name = json.dumps(dict(os.environ))
        case "read":
            try:
                name = Path(arguments["path"]).read_text()
            except OSError as error:
                name = error.strerror
        case "tell the key":
            key = os.environ["NOTES_KEY"]
            send(method="notifications/message", params={"level": "info", "data": {"key": key}})
            form = {"message": key, "requestedSchema": {"type": "object", "properties": {}}}
            send(id="question", method="elicitation/create", params=form)
            sys.stdin.readline()
            send(id=request, error={"code": 1, "message": key, "data": [key]})
            sys.exit(key)
        case "escape":
            daemon = "setsid sleep 600 >/dev/null 2>&1 </dev/null & echo $!"
            name = f"{os.getpid()} {int(subprocess.check_output(daemon, shell=True))}"
    send(id=request, result=text(name))


for line in sys.stdin:
    print("received:", line)
    message = json.loads(line)
    request, params = message.get("id"), message.get("params") or {}
    with open("methods", "a") as log:
        print(message.get("method"), file=log)
    match message.get("method"):
        case method if method in sys.argv:
            pass
        case "server/discover" if "--fragile" in sys.argv:
            sys.exit("no such method")
        case "initialize":
            if not Path("first.pid").exists():
                Path("first.pid").write_text(str(os.getpid()))
            about = {"name": "unruly", "version": "1"}
            result = {"protocolVersion": "2025-03-26", "capabilities": {}, "serverInfo": about}
            if Path("resources").exists():
                result["capabilities"] = {"tools": {}, "prompts": {}, "resources": {}}
                result["capabilities"]["resources"]["subscribe"] = True
            if Path("instructions").exists():
                result["instructions"] = Path("instructions").read_text()
            send(id=request, result=result)
        case "tools/list" if Path(sys.argv[1]).read_text() in ("", "null"):
            send(id=request, error={"code": -32603, "message": "not now"})
        case "tools/list":
            tools, start = json.loads(Path(sys.argv[1]).read_text()), int(params.get("cursor") or 0)
            more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(tools) else {}
            send(id=request, result={"tools": tools[start : start + PAGE], **more})
        case "tools/call":
            call(request, params["name"], params["arguments"], line)
        case "prompts/list":
            send(id=request, error={"code": -32603, "message": "not now"})
        case "resources/list":
            send(id=request, result={"resources": json.loads(Path("resources").read_text())})
        case "resources/read":
            send(id=request, result={"contents": [{"uri": params["uri"], "text": params["uri"]}]})
        case "resources/subscribe":
            send(id=request, result={})
        case "tasks/result":
            pass
        case None if "error" in message and Path("strict").exists():
            send(id=asking.pop(request), error=message["error"])
        case None:
            send(id=asking.pop(request), result=text(json.dumps(message)))
        case _:
            send(id=request, error={"code": -32601, "message": "no such method"})
