"""What the Python SDK does beyond the suite. tests/sdks/providers.rs sets the scene."""

import multiprocessing
import time
from pathlib import Path

from toolgate import Client, Media, Provider, ToolError

provider = Provider("p")
provider.prompt(lambda: "", name="first")
provider.resource("p://first")(lambda: "")


@provider.tool
def change():
    provider.tool(lambda: "new", name="added")
    provider.remove_tool("change")
    provider.remove_prompt("first")
    provider.remove_resource("p://first")


@provider.tool
def inner(raises: bool):
    result = Client().call("absent")
    return result.raise_for_error() if raises else result


@provider.tool
async def note(path: str):
    with open(path, "a") as notes:  # noqa: ASYNC230
        print("began", file=notes)
    while not Path(f"{path}.go").exists():
        time.sleep(0.01)  # noqa: ASYNC251


class Broken(ToolError):
    def __init__(self): ...


@provider.tool
def odd(kind: str):
    if kind == "broken":
        raise Broken
    for _ in range(20):
        with multiprocessing.get_context("fork").Pool(4) as pool:
            pool.map(abs, range(100))
    return [Media(b"1", "image/png"), "caption"]


provider.run()
