"""What has become of a source on another engine. Only new files on a cluster give a delta."""

from __future__ import annotations

import os
from dataclasses import replace

from forerun.engines.protocol import Cluster
from forerun.incremental.deltas import Change, Delta, Recompute
from forerun.plan.nodes import Scan
from forerun.project.sources.versions import PREFIX
from forerun.run.relations import Relations
from forerun.store.cache import CacheFile, key_of


class RemoteChanges:
    def __init__(self, relations: Relations) -> None:
        self._relations, self._context = relations, relations.context
        self._current: dict[str, str] = {}

    def _listing(self, version: str) -> CacheFile[dict[str, str]]:
        return CacheFile(self._context.project.state, PREFIX + version, dict[str, str])

    def files(self, relation: str) -> dict[str, str]:
        name, remote = self._relations.remote[relation]
        return dict(engine.files(remote)) if isinstance(engine := self._context.engines[name], Cluster) else {}

    def version(self, scan: Scan) -> str:
        if scan.relation not in self._current:
            remote = self._relations.remote[scan.relation][1]
            self._current[scan.relation] = key_of(scan.relation, remote.schema, remote.version or os.urandom(8))
        return self._current[scan.relation]

    def remember(self) -> None:
        for relation, version in self._current.items():
            if files := self.files(relation):
                self._listing(version).write(files)

    def since(self, scan: Scan, version: str | None) -> Change:
        name, remote = self._relations.remote[scan.relation]
        new, names = replace(scan, schema=remote.schema), [column for column, _ in remote.schema]
        if version == self.version(scan):
            return Change(names, new, new)
        engine, now, before = (
            self._context.engines[name],
            self.files(scan.relation),
            self._listing(version or "").read(),
        )
        if not (isinstance(engine, Cluster) and before and before.items() < now.items()):
            raise Recompute(f"{name} cannot tell which rows of {scan.label} changed")

        def of(paths: list[str], words: str) -> Scan:
            part = engine.subset(remote, paths)
            return self._relations.elsewhere(f"{scan.relation} {key_of(paths)}", f"{scan.label} ({words})", name, part)

        added = sorted(now.keys() - before.keys())
        return Change(names, of(sorted(before), "before"), new, Delta(of(added, "added")), len(added) / len(now))
