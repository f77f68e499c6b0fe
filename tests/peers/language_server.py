"""A language server that counts in UTF-8 bytes, and misbehaves as its arguments ask."""

import json
import os
import subprocess
import sys


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    sys.stdout.buffer.flush()


def receive():
    length = int(sys.stdin.buffer.readline().split(b":")[1])
    sys.stdin.buffer.readline()
    return json.loads(sys.stdin.buffer.read(length))


def hover(position):
    if "crash" in sys.argv:
        sys.exit("out of cheese")
    secrets = [name for name in os.environ if name.startswith("TOOLGATE_")]
    text = f"byte {position['character']}, helper {helper.pid}, secrets {secrets}"
    return {"contents": text, "range": {"start": position, "end": position}}


print("A banner, as wrapper scripts print.", flush=True)
print("noise " * 50_000, file=sys.stderr, flush=True)
helper = subprocess.Popen(["sleep", "300"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
while True:
    message = receive()
    match message["method"]:
        case "initialize":
            send(id=message["id"], result={"capabilities": {"positionEncoding": "utf-8"}})
        case "initialized" if "indexing" in sys.argv:
            send(method="$/progress", params={"token": 1, "value": {"kind": "begin"}})
        case "initialized" if "unhealthy" in sys.argv:
            send(method="window/showMessage", params={"type": 1, "message": "no compiler"})
        case "textDocument/didOpen":
            params = {"uri": message["params"]["textDocument"]["uri"], "diagnostics": []}
            send(method="textDocument/publishDiagnostics", params=params)
        case "textDocument/hover":
            send(id=message["id"], result=hover(message["params"]["position"]))
        case _ if "id" in message:
            send(id=message["id"], error={"code": -32601, "message": "no such method"})
