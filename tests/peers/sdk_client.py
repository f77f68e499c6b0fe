"""The Python SDK's client against the suite's provider. tests/sdks/clients.rs sets the scene."""

import asyncio
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

from toolgate import AsyncClient, Client, ContextChange, GatewayError, Progress


def raised(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")


def use():
    client = Client(chat="c")
    add = client.list_tools()[0]
    assert (add.hints, add.input_schema["required"]) == ({"read_only": True}, ["a", "b"])
    assert client.find_tools("two numbers")[0] == add
    assert client.call("add", {"a": 1, "b": 2}, expect_digest=add.digest).text == "3"
    assert len(client.call("large", {"bytes": 6 << 20}).text) == 6 << 20
    errors = [Client(deny=["add"]).call(it).error for it in ["add", "fail"]]
    assert [(it.code, it.may_have_run) for it in errors] == [
        ("UNKNOWN_TOOL", False),
        ("SUITE_FAILED", True),
    ]
    assert raised(GatewayError, Client(allow=["a b"]).call, "add").status == "INVALID_ARGUMENT"
    facts = client.call("facts", meta={"k": 1}, traceparent=f"00-{'a' * 32}-{'b' * 16}-00").text
    assert all(it in facts for it in ['"c"', "a" * 32, '{"k":1}']), facts

    heard = []
    client.call("report", on_progress=heard.append, on_log=lambda it: heard.insert(0, it.data))
    assert (heard[0], heard[-1]) == ("loud", Progress(1000, 1000, "")), heard
    answer = {"action": "accept", "content": {"name": "ada"}}
    assert client.call("ask", on_question=lambda _: answer).text == "Hello, ada"
    assert client.call("ask", on_question=lambda _: 1 / 0).error.code == "QUESTION_FAILED"
    assert (
        client.call("echo", {"text": "", "wait_ms": 9000}, timeout=0.2).error.code == "TOOL_TIMEOUT"
    )

    lists = [client.list_prompts(), client.list_resources(), client.list_resource_templates()]
    assert [len(it) for it in lists] == [1, 1, 1] and "For the suite." in client.instructions()
    assert client.get_prompt("greet", {"name": "ada"})[0]["content"]["text"] == "Greet ada."
    assert client.read_resource("suite://motto")[0]["text"] == "Be exact."
    assert client.complete("greet", "name", "a") == ["ada"]
    changes = client.watch_context(["suite://motto"])
    assert [next(changes).kind, next(changes).kind] == ["prompts", "resources"]
    client.call("touch")
    assert next(changes) == ContextChange("updated", "suite://motto")
    assert next(client.watch_tools())
    warnings.simplefilter("ignore", DeprecationWarning)
    if os.fork() == 0:
        os._exit("forked" not in str(raised(RuntimeError, Client().call, "add")))
    status = os.wait()[1]
    assert status == 0, status
    # grpcio's threads would go on with the parent's work in the child, and can crash it.
    if os.fork() == 0:
        os._exit(len(os.listdir("/proc/self/task")))
    threads = os.waitstatus_to_exitcode(os.wait()[1])
    assert threads == 1, threads


def outlive(path):
    async def cancel():
        async with AsyncClient() as client:
            call = asyncio.create_task(client.call("hold", {"path": path}))
            while not os.path.getsize(path):
                await asyncio.sleep(0.01)
            call.cancel()
            await asyncio.to_thread(input)

    asyncio.run(cancel())
    with Client() as client:
        lost = client.call("hold", {"path": path}).error
        assert (lost.code, lost.may_have_run) == ("OUTCOME_UNKNOWN", True)
        raised(GatewayError, client.call, "hold", {"path": path})
        input("did not run\n")
        assert client.call("add", {"a": 1, "b": 2}).text == "3"


def repeat(path):
    def calls(_):
        while not os.path.exists(f"{path}.go"):
            assert client.call("echo", {"text": "a", "wait_ms": 3}).raise_for_error().text == "a"

    with Client() as client, ThreadPoolExecutor(4) as pool:
        print("calling", len(client.list_tools()))
        list(pool.map(calls, range(4)))


globals()[sys.argv[1]](*sys.argv[2:])
