"""The protocol's messages.

They are made from descriptors, in a pool of their own. Generated code would demand one version of
protobuf, and clash with a program's own copy of these messages.
"""

from functools import cache
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_pool = descriptor_pool.DescriptorPool()
_descriptors = files(__package__).joinpath("protos.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_descriptors).file:
    _pool.Add(_file)


@cache
def message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"toolgate.v1.{name}"))


def encodable(text: str) -> str:
    """Protobuf refuses half of a character, which a file's name can hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
