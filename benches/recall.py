"""How often find_tools gives the right tool, on two public data sets. docs/search.md has the method.

Usage: recall.py TOOLGATE METATOOL_FOLDER LIVEMCPBENCH_FOLDER [SETTINGS_FILE] [--offset N]
"""

import argparse
import csv
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Tool = dict[str, Any]
# A query, and the tools that answer it.
Case = tuple[str, set[str]]


def serve(tools: list[Tool]) -> None:
    """Is a stdio MCP server that lists these."""
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "data", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "ping": {},
    }
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = results.get(request["method"])
            unknown = {"error": {"code": -32601, "message": "no such method"}}
            answer = unknown if result is None else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


def legal(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def toole(folder: Path, offset: int) -> tuple[list[Tool], dict[str, list[Case]]]:
    described = json.loads((folder / "dataset/plugin_des.json").read_bytes())
    tools = [{"name": legal(name), "description": text} for name, text in described.items()]
    with (folder / "dataset/data/all_clean_data.csv").open(encoding="utf-8", newline="") as file:
        cases = [(row["Query"], {legal(row["Tool"])}) for row in csv.DictReader(file)]
    return tools, {"ToolE": cases[offset::20]}


def live(folder: Path) -> tuple[list[Tool], dict[str, list[Case]]]:
    tools: list[Tool] = []
    for project in json.loads((folder / "tools/LiveMCPTool/tools.json").read_bytes()):
        for server, listing in project["tools"].items():
            for tool in listing["tools"]:
                prefix = legal(server).strip("_").replace("__", "_")[: 62 - len(tool["name"])]
                tools.append({**tool, "name": f"{prefix}__{legal(tool['name'])}"})
    tasks: list[Case] = []
    steps: list[Case] = []
    for task in json.loads((folder / "annotated_data/all_annotations.json").read_bytes()):
        used, said = (
            [re.sub(r"^\d+\.", "", line).strip() for line in text.strip().splitlines()]
            for text in (task["Annotator Metadata"][key] for key in ("Tools", "Steps"))
        )
        wanted = [legal(name) for name in used]
        tasks.append((task["Question"], set(wanted)))
        if len(said) == len(wanted):
            steps.extend((step, {name}) for step, name in zip(said, wanted))
    return tools, {"LiveMCPBench, steps": steps, "LiveMCPBench, whole tasks": tasks}


def ask(address: str, mode: str, method: str, params: dict[str, Any]) -> Any:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    headers = {"content-type": "application/json", "toolgate-mode": mode}
    request = urllib.request.Request(f"http://{address}/mcp", body, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)["result"]


def find(address: str, query: str) -> Any:
    params = {"name": "find_tools", "arguments": {"query": query}}
    return ask(address, "search", "tools/call", params)["structuredContent"]


@contextmanager
def gateway(program: str, settings: list[str], tools: list[Tool]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "tools.json")
        listing.write_text(json.dumps([{"inputSchema": {"type": "object"}, **it} for it in tools]))
        bridge = ["provide", "mcp", "--gateway", address, "--name=data", "--no-prefix", "--"]
        commands = [
            ["serve", "--listen", address, "--data-dir", folder, *settings],
            [*bridge, sys.executable, __file__, "--serve", str(listing)],
        ]
        running = [subprocess.Popen([program, *it], stderr=subprocess.DEVNULL) for it in commands]
        try:
            for _ in range(600):
                time.sleep(0.5)
                found = find(address, tools[-1]["name"])
                if found["tools"] and "note" not in found:
                    break
            else:
                sys.exit("the tools are not served, or have no embeddings")
            yield address
        finally:
            for process in running:
                process.kill()
                process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("toolgate", "metatool", "livemcpbench"):
        parser.add_argument(name)
    parser.add_argument("settings", nargs="?")
    parser.add_argument("--offset", type=int, default=0, help="of the first ToolE query")
    given = parser.parse_args()
    settings = ["--config", given.settings] if given.settings else []
    for tools, sets in (toole(Path(given.metatool), given.offset), live(Path(given.livemcpbench))):
        with gateway(given.toolgate, settings, tools) as address:
            listing = ask(address, "search", "tools/list", {})
            print(f"{len(tools)} tools, listed in {len(json.dumps(listing))} bytes")
            for name, cases in sets.items():
                total = 0.0
                for query, wanted in cases:
                    found = find(address, query)
                    if found["tools"] and "note" in found:
                        sys.exit(found["note"])
                    names = {it["name"].split("__", 1)[-1] for it in found["tools"]}
                    total += len(wanted & names) / len(wanted)
                print(f"{name}: recall at 5 is {total / len(cases):.3f} on {len(cases)} queries")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(json.loads(Path(sys.argv[2]).read_bytes()))
    else:
        main()
