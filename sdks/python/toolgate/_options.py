"""Where a gateway is, and as whom to connect to it."""

import argparse
import os
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ._relay import Endpoint

_HELP = {
    "gateway": "The gateway to attach to. Several, with commas, are tried in turn",
    "workspace": "The workspace to serve, or '*' for every caller",
    "token": "The credential to present",
    "max_concurrent_calls": "How many calls to take at once [default: the gateway's limit]",
    "ca_cert": "Trust the authorities in this PEM file instead of the system's",
    "client_cert": "The certificate to present, for mutual TLS",
    "client_key": "That certificate's private key",
}


def variable(name: str) -> str | None:
    return os.environ.get(f"TOOLGATE_{name.upper()}") or None


def _calls() -> int | None:
    text = variable("max_concurrent_calls")
    if text is not None and not text.strip().isdecimal():
        raise ValueError("TOOLGATE_MAX_CONCURRENT_CALLS is not a whole number")
    return None if text is None else int(text)


@dataclass(kw_only=True)
class Options:
    """Each field that is not given comes from its variable, such as TOOLGATE_GATEWAY."""

    gateway: str | Sequence[str] = field(
        default_factory=lambda: variable("gateway") or "127.0.0.1:7400"
    )
    workspace: str | None = field(default_factory=lambda: variable("workspace"))
    token: str | None = field(default_factory=lambda: variable("token"), repr=False)
    max_concurrent_calls: int | None = field(default_factory=_calls)
    ca_cert: str | Path | None = field(default_factory=lambda: variable("ca_cert"))
    client_cert: str | Path | None = field(default_factory=lambda: variable("client_cert"))
    client_key: str | Path | None = field(default_factory=lambda: variable("client_key"))

    @staticmethod
    def from_command_line(arguments: Sequence[str] | None = None) -> "Options":
        """Reads the flags, such as --gateway. Exits on --help or wrong usage."""
        parser = argparse.ArgumentParser(description="Offers tools to a Toolgate gateway")
        for name, text in _HELP.items():
            parser.add_argument(
                f"--{name.replace('_', '-')}",
                action="append" if name == "gateway" else "store",
                type=int if name == "max_concurrent_calls" else str,
                default=argparse.SUPPRESS,
                help=f"{text} [env: TOOLGATE_{name.upper()}]",
            )
        try:
            flags, unknown = parser.parse_known_args(arguments)
            if unknown:
                raise ValueError(
                    f"there is no option {unknown[0].partition('=')[0]}. A program with flags of "
                    "its own calls provider.run(Options())"
                )
            options = Options(**vars(flags))
            options._check()
        except ValueError as error:
            parser.error(str(error))
        return options

    def _urls(self) -> list[str]:
        lists = [self.gateway] if isinstance(self.gateway, str) else self.gateway
        return [_normalized(url) for it in lists for url in it.split(",")]

    def _check(self) -> None:
        """Finds the mistakes that would fail with any gateway."""
        urls = self._urls()
        if not urls:
            raise ValueError("no gateway URL was given")
        if bool(self.client_cert) != bool(self.client_key):
            raise ValueError("a client certificate and its key must be given together")
        if not 0 <= (self.max_concurrent_calls or 0) < 2**32:
            raise ValueError("the number of concurrent calls is out of range")
        if (self.ca_cert or self.client_cert) and not any(it.startswith("https") for it in urls):
            raise ValueError("certificates are given, but the URL does not begin with https://")
        for url in urls:
            self._endpoint(url)
        self._authorization()

    def _authorization(self) -> list[tuple[str, str]]:
        return [header("authorization", f"Bearer {self.token.strip()}")] if self.token else []

    def _endpoint(self, url: str) -> Endpoint:
        """The files are read each time, so that they can be renewed in place."""
        scheme, _, target = url.partition("://")
        roots = self.ca_cert or ssl.get_default_verify_paths().cafile
        files = [roots, self.client_key, self.client_cert]
        return {"target": target, "pem": [_pem(it) for it in files] if scheme == "https" else None}


def header(name: str, value: str) -> tuple[str, str]:
    if not (value := value.strip()).isascii() or not value.isprintable():
        raise ValueError(f"the value for {name} holds a control character, or one outside ASCII")
    return name, value


def _pem(path: str | Path | None) -> str | None:
    try:
        text = Path(path).read_text("utf-8-sig", "replace") if path else None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if text is not None and "-----BEGIN" not in text:
        raise ValueError(f"{path} is not a PEM file")
    return text


def _normalized(text: str) -> str:
    text = text.strip()
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    except ValueError:
        problem = "it is malformed"
    else:
        if url.scheme not in ("http", "https"):
            problem = "only http:// and https:// are supported"
        elif not host or host.isdecimal():
            problem = "it has no host"
        elif url.username is not None:
            problem = "it has a user name"
        elif url.path.rstrip("/") not in ("", "/mcp") or url.query:
            problem = "it has a path"
        else:
            return f"{url.scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    shown = text.rpartition("@")[2]
    raise ValueError(f"{shown!r} is not a usable URL ({problem}); write it as http://HOST:PORT")
