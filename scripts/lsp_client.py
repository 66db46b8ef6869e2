"""The least that it takes to talk to `trainplan server`, for the benchmark and the tests."""

import json
import subprocess
from pathlib import Path
from typing import Any


class Client:
    def __init__(self, command: list[str], folder: Path) -> None:
        self.process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.requests = 0
        self.versions: dict[str, int] = {}

    def send_bytes(self, data: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, message: object) -> None:
        body = json.dumps(message).encode()
        self.send_bytes(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    def receive(self) -> Any:
        assert self.process.stdout
        length = int(self.process.stdout.readline().partition(b":")[2])
        self.process.stdout.readline()
        return json.loads(self.process.stdout.read(length).decode())

    def notify(self, method: str, **params: object) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def request(self, method: str, **params: object) -> Any:
        """The whole response. Notifications before it are passed over."""
        self.requests += 1
        self.send({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params})
        while (message := self.receive()).get("id") != self.requests:
            pass
        return message

    def diagnostics(self, uri: str) -> Any:
        """The next that are published for the file."""
        while (params := self.receive().get("params", {})).get("uri") != uri:
            pass
        return params["diagnostics"]

    def edit(self, uri: str, text: str) -> Any:
        """Opens the file if need be, and gives the findings of the new text."""
        version = self.versions[uri] = self.versions.get(uri, 0) + 1
        if version == 1:
            self.notify("textDocument/didOpen", textDocument={"uri": uri, "version": 1, "languageId": "", "text": text})
        else:
            self.notify("textDocument/didChange", textDocument={"uri": uri, "version": version},
                        contentChanges=[{"text": text}])
        return self.diagnostics(uri)

    def close(self) -> int:
        self.process.communicate()
        return self.process.returncode
