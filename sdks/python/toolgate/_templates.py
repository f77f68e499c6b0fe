"""Matches URIs against the templates of RFC 6570 that name a resource."""

import re
from urllib.parse import parse_qsl, unquote


class Template:
    """It has `{name}` within a segment, `{+name}` or `{name*}` across them, and a last `{?a,b}`."""

    def __init__(self, text: str) -> None:
        path, has_query, query = text.partition("{?")
        self._in_query = query.removesuffix("}").split(",") if has_query else []
        literals, expressions = (parts := re.split(r"\{([^{}]*)\}", path))[::2], parts[1::2]
        self._in_path = [it.removeprefix("+").removesuffix("*") for it in expressions]
        self.variables = self._in_path + self._in_query
        if not all(it.isidentifier() for it in self.variables):
            raise ValueError(f"{text!r} may have only {{name}}, {{+name}}, {{name*}} and {{?a,b}}")
        groups = ["([^/?]+?)" if it.isidentifier() else "(.+?)" for it in expressions] + [""]
        pattern = "".join(re.escape(a) + b for a, b in zip(literals, groups, strict=True))
        self._pattern = re.compile(pattern, re.DOTALL)

    def match(self, uri: str) -> dict[str, str] | None:
        path, _, query = uri.partition("?") if self._in_query else (uri, "", "")
        if not (found := self._pattern.fullmatch(path)):
            return None
        values = {name: value for name, value in parse_qsl(query) if name in self._in_query}
        return values | dict(zip(self._in_path, map(unquote, found.groups()), strict=True))
