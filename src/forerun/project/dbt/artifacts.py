"""run_results.json and manifest.json, for the tools that read them."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from forerun.project.dbt.memory import Memory
from forerun.project.dbt.records import Outcome
from forerun.project.dbt.secrets import holds_value
from forerun.sql import quoting
from forerun.store.cache import key_of
from forerun.store.ledger import file_version


def _result(memory: Memory, outcome: Outcome) -> dict[str, object]:
    node, rendering = memory.by_id.get(outcome.id), memory.kept.renderings.get(outcome.id)
    code = rendering.code if rendering and not rendering.holds_secret and outcome.status != "skipped" else ""
    return {
        "status": outcome.status,
        "timing": [],
        "thread_id": "main",
        "execution_time": outcome.seconds,
        "adapter_response": {},
        "message": outcome.message,
        "failures": outcome.failures,
        "unique_id": outcome.id,
        "compiled": bool(code),
        "compiled_code": code or None,
        "relation_name": ".".join(map(quoting.name, node.location)) if node and node.location else None,
        "batch_results": None,
    }


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def write(memory: Memory, outcomes: Sequence[Outcome], seconds: float) -> None:
    """dbt writes the manifest. A run without dbt puts back a copy of the last one, if that has been replaced."""
    if not memory.graph.target_folder:
        return
    (folder := Path(memory.graph.target_folder)).mkdir(parents=True, exist_ok=True)
    manifest, copy = folder / "manifest.json", memory.state / f"manifest-{key_of(memory.call.target)[:8]}.json"
    is_copied = memory.kept.manifest.startswith(f"{memory.kept.signature} ") and copy.exists()
    is_there = memory.kept.manifest == f"{memory.kept.signature} {file_version(manifest)}"
    if memory.has_session or not (is_copied or is_there):
        codes = {id: each.code for id, each in memory.kept.renderings.items() if each.code}
        memory.session.write_manifest(str(folder), codes, memory.kept.secret)
        copy.unlink(missing_ok=True)
        if not holds_value(manifest.read_text("utf-8"), memory.variables):
            shutil.copyfile(manifest, copy)
    elif not is_there:
        shutil.copyfile(copy, manifest)
    memory.kept.manifest = f"{memory.kept.signature} {file_version(manifest)}"
    own = {
        "generated_at": _time(datetime.now(UTC)),
        "invocation_started_at": _time(memory.clock),
        "invocation_id": uuid.uuid4(),
    }
    document = memory.graph.header | {
        "metadata": memory.graph.header["metadata"] | own,
        "results": [_result(memory, outcome) for outcome in outcomes],
        "elapsed_time": seconds,
        "args": {"which": "build", **memory.call._replace(vars=None)._asdict()},
    }
    aside = folder / f".run_results.{os.getpid()}"
    aside.write_bytes(msgspec.json.encode(document))
    aside.replace(folder / "run_results.json")
