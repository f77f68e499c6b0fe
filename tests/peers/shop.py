"""A FastAPI application, which the tests call through its own document."""

import socket
from typing import Annotated

import uvicorn
from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, UploadFile
from fastapi.responses import RedirectResponse
from fastapi.security import APIKeyHeader
from pydantic import BaseModel

app = FastAPI(generate_unique_id_function=lambda route: route.name)


class Category(BaseModel):
    name: str
    parts: list["Category"] = []


@app.get("/items/{name}")
def get_item(
    name: str,
    tag: Annotated[list[str], Query()] = (),
    limit: Annotated[int | None, Query(le=100)] = None,
    x_trace: Annotated[str | None, Header()] = None,
    flavour: Annotated[str | None, Cookie()] = None,
):
    """Gives an item."""
    if name == "none":
        raise HTTPException(404, "no such item")
    return [name, tag, limit, x_trace, flavour]


@app.get("/items/{name}/cost")
def get_cost(name: str):
    return "secret"


@app.get("/items/{name}/undocumented", include_in_schema=False)
def undocumented(name: str):
    return "secret"


@app.put("/categories/{id}")
def put_category(id: int, category: Category):
    return {"id": str(id), **category.model_dump()}


@app.post("/orders")
def order(item: Annotated[str, Form()], sizes: Annotated[list[int], Form()]):
    return [item, sizes]


@app.post("/pictures")
async def upload(files: list[UploadFile], note: Annotated[str, Form()]):
    return [note, *[[it.filename, it.content_type, (await it.read()).hex()] for it in files]]


@app.get("/old")
def old():
    return RedirectResponse("/items/new")


@app.get("/me")
def me(key: Annotated[str, Depends(APIKeyHeader(name="X-Key", scheme_name="key"))]):
    return key[::-1]


listener = socket.create_server(("127.0.0.1", 0))
print(f"server at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
