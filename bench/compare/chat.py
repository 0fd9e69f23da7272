"""A coding agent's chat in Anthropic's format, in which each request repeats all that came before.

Its tool results hold source code from Python's library, URLs, JSON inside strings, UUIDs, logs with timestamps and
images. A `cache_control` marker sits on the last message, and so moves in every turn.
"""

import base64
import json
import random
import sysconfig
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

PATH = "/v1/messages"

type Json = dict[str, Any]

_MODULES = ("argparse", "ast", "dataclasses", "difflib", "inspect", "statistics", "tarfile", "typing")
_TOOLS = ("read", "edit", "write", "bash", "grep", "glob", "fetch", "screenshot", "issues", "todo", "notebook", "task")
_MARKER = {"cache_control": {"type": "ephemeral"}}
_PAST = datetime(2024, 3, 4, 9, 30, tzinfo=UTC)


def turns(
    count: int, *, dated: bool = False, changed: bool = False, noisy: bool = False, seed: int = 2
) -> Iterator[tuple[bytes, bytes]]:
    """Each turn's request and answer.

    `dated` puts the present time in the system prompt and in each tool result. `changed` rewords the system prompt and
    each tool result, so that every turn misses. `noisy` adds a test's duration and a commit hash, which are new in
    every run.
    """
    project = _Project(random.Random(seed))
    tools = json.dumps([project.tool(name) for name in _TOOLS])
    system = f"You are a {'careful' if changed else 'coding'} agent. See https://docs.example.com/agent.\n"
    system += project.prose(1500)
    history: list[str] = []
    content: Json = {"type": "text", "text": f"Fix https://git.example.com/acme/app/issues/{seed}. {project.prose(60)}"}
    for step in range(count):
        now = f"\nThe time is {datetime.now(UTC).isoformat()}." * dated
        messages = ", ".join([*history, json.dumps({"role": "user", "content": [content | _MARKER]})])
        prompt = json.dumps([{"type": "text", "text": system + now, **_MARKER}])
        request = (
            f'{{"model": "claude-sonnet-4-5", "max_tokens": 8192, "system": {prompt}, '
            f'"tools": {tools}, "messages": [{messages}]}}'
        )
        name, arguments, output = project.call(step)
        call = {"type": "tool_use", "id": f"toolu_{project.uuid().hex[:24]}", "name": name, "input": arguments}
        said = {"role": "assistant", "content": [{"type": "text", "text": project.prose(50)}, call]}
        usage = {"input_tokens": len(request) // 4, "output_tokens": 120}
        answer = {"id": f"msg_{step:024}", "type": "message", **said, "stop_reason": "tool_use", "usage": usage}
        yield request.encode(), json.dumps(answer).encode()
        history += [json.dumps({"role": "user", "content": [content]}), json.dumps(said)]
        output[0]["text"] += f"\n{'Done' if changed else 'Finished'}." + now
        if noisy:
            output[0]["text"] += f"\n12 passed in {random.random():.2f}s\n[main {random.randbytes(4).hex()[:7]}] Fix it"
        content = {"type": "tool_result", "tool_use_id": call["id"], "content": output}


class _Project:
    """What the agent works on."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        library = Path(sysconfig.get_path("stdlib"))
        self._files = {name: (library / f"{name}.py").read_text("utf-8").splitlines() for name in _MODULES}
        self._words = [word for line in self._files["difflib"] for word in line.split() if word.isalpha()]

    def uuid(self) -> uuid.UUID:
        return uuid.UUID(int=self._chance.getrandbits(128), version=4)

    def prose(self, words: int) -> str:
        starts = (self._chance.randrange(len(self._words) - 15) for _ in range(max(words // 15, 1)))
        return "\n".join(" ".join(self._words[start : start + 15]) + "." for start in starts)

    def tool(self, name: str) -> Json:
        properties = {each: {"type": "string", "description": self.prose(15)} for each in ("path", "input", "note")}
        schema = {"type": "object", "properties": properties, "required": ["path", "input"]}
        return {"name": name, "description": self.prose(120), "input_schema": schema}

    def call(self, step: int) -> tuple[str, Json, list[Json]]:
        """A tool's name, its arguments and the blocks of its result."""
        module = self._chance.choice(_MODULES)
        start = self._chance.randrange(len(self._files[module]) - 100)
        lines, path = self._files[module][start : start + 100], f"src/app/{module}.py"
        if step % 40 == 15:
            data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + self._chance.randbytes(30_000)).decode()
            image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
            return "screenshot", {"path": "http://localhost:3000/"}, [_text("The page:"), image]
        match step % 5:
            case 0 | 1:
                listing = "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, start + 1))
                return "read", {"path": path}, [_text(listing)]
            case 2:
                edit = {"path": path, "old": "\n".join(lines[:15]), "new": "\n".join(lines[15:35])}
                return "edit", edit, [_text(f"Edited {path}:\n" + "\n".join(lines[10:40]))]
            case 3:
                log = (f"{self._moment()} INFO {module} request={self.uuid()} {self.prose(15)}" for _ in range(12))
                return "bash", {"input": f"tail -n 12 logs/{module}.log"}, [_text("\n".join(log))]
        return "issues", {"input": module}, [_text(json.dumps({"issues": [self._issue() for _ in range(6)]}))]

    def _issue(self) -> Json:
        url = f"https://git.example.com/acme/app/issues/{self._chance.randrange(1000)}?tab=comments"
        return {"id": str(self.uuid()), "url": url, "created_at": self._moment(), "body": self.prose(45)}

    def _moment(self) -> str:
        return (_PAST + timedelta(seconds=self._chance.randrange(10**7))).isoformat()


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
