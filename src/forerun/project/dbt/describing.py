"""dbt's manifest and profile as a `Graph`: what each node is, and whether forerun can build it by itself."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec
from dbt.artifacts.schemas.run import RunResultsArtifact

from forerun.project.dbt.records import HOOKS, Graph, Node, Profile
from forerun.project.dbt.secrets import holds_value
from forerun.sql import quoting
from forerun.store.cache import key_of

_OWN_PACKAGES = ("dbt", "dbt_duckdb")
_PLAIN = ("table", "view", "ephemeral", "test")
_STRATEGIES = (None, "default", "append", "delete+insert", "merge")
_TABLE_CONFIGS = ("indexes", "grants", "partitioned_by", "partition_by", "sorted_by", "sort_by", "table_options")
_SQL_CONFIGS = (
    *("sql_header", "incremental_predicates", "predicates", "merge_clauses"),
    *("merge_insert_condition", "merge_update_condition", "merge_update_set_expressions"),
)
"""They hold SQL, which may read more than the model does."""
_ADDS_FILES = re.compile("(?i)append|uuid")
_NOT_RENDERED_FROM = ("created_at", "compiled", "compiled_code", "compiled_path", "build_path", "extra_ctes")
_PROJECT_FILES = ("dbt_project.yml", "packages.yml", "dependencies.yml", "selectors.yml", "catalogs.yml", ".dbtignore")
_SPELLED_OUT = re.compile(r'(?i)\b(?:from|join|into|update)\s+(?:(?:[\w"]+|\{\{[^}]*\}\})\.)*"?(\w+)')
_SECRET = re.compile(r"(?i)secret|password|token|credential|key|://|\bhost=")


def files_of(config: Any, flags: Any) -> list[str]:
    """With the places where another profiles.yml would come before the one in use."""
    found = {os.path.join(folder, "profiles.yml") for folder in (flags.PROFILES_DIR, config.project_root)}
    for project in config.load_dependencies().values():
        if project.project_name not in _OWN_PACKAGES:
            paths = (*_PROJECT_FILES, *project.all_source_paths, *project.docs_paths)
            found |= {os.path.abspath(os.path.join(project.project_root, path)) for path in paths}
    return sorted({*found, os.path.abspath(os.path.join(config.packages_install_path, "*"))})


def profile_of(config: Any) -> Profile:
    credentials = config.credentials

    def assignments(scope: str, settings: dict[str, Any] | None) -> list[str]:
        return [f"SET {scope}{name} = {quoting.string(str(value))}" for name, value in (settings or {}).items()]

    settings = assignments("", credentials.settings)
    setup = [
        *assignments("GLOBAL ", credentials.config_options),
        *(f"INSTALL {name}; LOAD {name}" for name in map(quoting.name, map(str, credentials.extensions or ()))),
        *credentials.secrets_sql(),
        *(attachment.to_sql() for attachment in credentials.attach or ()),
    ]
    owner = key_of(config.project_name, config.target_name, credentials.schema)
    return Profile(os.path.abspath(credentials.path), credentials.database, tuple(setup), tuple(settings), owner)


def _without_secrets(profile: Profile, variables: Collection[str]) -> Profile:
    statements = "\n".join((*(profile.setup or ()), *profile.settings))
    is_secret = _SECRET.search(statements) or holds_value(statements, variables)
    return msgspec.structs.replace(profile, setup=None, settings=()) if is_secret else profile


def _bare_of_secrets(node: Node, variables: Collection[str]) -> Node:
    is_secret = (node.external or node.meta) and holds_value(f"{node.external} {node.meta}", variables)
    return msgspec.structs.replace(node, external="", meta={}) if is_secret else node


def _beyond_a_file(credentials: Any) -> str:
    """What makes the database more than a file that forerun can open as dbt would."""
    reasons = {
        "the database is in memory": credentials.path.startswith(":memory:") or credentials.database == "memory",
        "the database is not a local file": bool(re.match(r"\w\w+:", credentials.path)),
        "the profile has plugins": credentials.plugins,
        "the profile has filesystems": credentials.filesystems,
        "the profile has module_paths": credentials.module_paths,
        "the profile uses DuckLake": credentials.is_ducklake,
        "the profile takes extensions from a repository of its own": credentials.extension_repositories
        or not all(isinstance(each, str) for each in credentials.extensions or ()),
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


class _Describer:
    def __init__(self, task: Any, common: str) -> None:
        self._manifest, self._config, self._common = task.manifest, task.config, common
        self._flags, self._edges = task.args, task.graph.graph
        macros = self._manifest.macros.values()
        self._overriding = {_bare(macro.name): macro for macro in macros if macro.package_name not in _OWN_PACKAGES}
        self.key, self.reads, self.rewritten = cache(self._key), cache(self._reads), cache(self._rewritten)

    def _node(self, id: str) -> Any:
        return self._manifest.expect(id)

    def _needs(self, node: Any) -> list[Any]:
        return [self._node(id) for id in getattr(node, "depends_on_nodes", ())]

    def _key(self, id: str) -> str:
        node = self._node(id)
        own = {name: value for name, value in node.to_dict(omit_none=True).items() if name not in _NOT_RENDERED_FROM}
        own["depends_on"] = sorted(getattr(node, "depends_on_nodes", ()))
        inlines = node.resource_type == "unit_test"
        around = [
            self.key(each.unique_id)
            if inlines or each.resource_type == "source" or getattr(each, "is_ephemeral_model", False)
            else getattr(each, "relation_name", "")
            for each in self._needs(node)
        ]
        seed = Path(node.root_path, node.original_file_path).read_bytes() if node.resource_type == "seed" else b""
        return key_of(
            self._common, msgspec.json.encode(own, enc_hook=str, order="sorted"), sorted(map(str, around)), seed
        )

    def _reads(self, id: str) -> tuple[str, ...]:
        needs = self._needs(self._node(id))
        inlined = (
            read for each in needs if getattr(each, "is_ephemeral_model", False) for read in self.reads(each.unique_id)
        )
        return tuple(sorted({*(each.unique_id for each in needs), *inlined}))

    def _replaces(self, name: str) -> bool:
        """Only the project's own macros replace dbt's, and those of a package that it dispatches dbt's to."""
        packages = [self._config.project_name, *(self._config.get_macro_search_order("dbt") or ())]
        return name in self._overriding and any(
            macro.package_name in packages and _bare(macro.name) == name for macro in self._manifest.macros.values()
        )

    def _rewritten(self, materialized: str) -> str:
        """What in the project changes the meaning of a materialization."""
        macro = self._manifest.find_materialization_macro_by_name(self._config.project_name, materialized, "duckdb")
        if macro is None or macro.package_name not in _OWN_PACKAGES:
            return f"the custom materialization {materialized}"
        reached = [macro]
        for each in reached:
            if each.package_name not in _OWN_PACKAGES or self._replaces(_bare(each.name)):
                return f"the project's own macro {_bare(each.name)}"
            called = (self._manifest.macros.get(id) for id in each.depends_on.macros)
            reached += [other for other in called if other and not any(other is known for known in reached)]
        return ""

    def _always(self, node: Any, materialized: str) -> str:
        config = node.config
        reasons = {
            self.rewritten(materialized): True,
            "its hooks": config.get("pre_hook") or config.get("post_hook"),
            "its Python": getattr(node, "language", "sql") == "python",
            f"its strategy {config.get('incremental_strategy')}": materialized == "incremental"
            and config.get("incremental_strategy") not in _STRATEGIES,
            **{f"its {name}": config.get(name) for name in _SQL_CONFIGS},
            "its options": materialized == "external" and _ADDS_FILES.search(str(config.get("options"))),
            "its plugin": config.get("plugin") or config.get("glue_register"),
        }
        return next((reason for reason, holds in reasons.items() if reason and holds), "")

    def _handed(self, node: Any, materialized: str) -> str:
        config = node.config
        if materialized not in _PLAIN:
            return f"materialized as {materialized}"
        if materialized == "test":
            is_counted = re.sub(r"\s", "", config.fail_calc).lower() == "count(*)" and config.limit is None
            is_strict = self._flags.WARN_ERROR or self._flags.WARN_ERROR_OPTIONS.includes("LogTestResult")
            return "its configuration" * bool(node.should_store_failures or is_strict or not is_counted)
        reasons = {
            "it is in another database": node.database != self._config.credentials.database,
            "its contract": node.contract.enforced,
            **{f"its {name}": config.get(name) for name in _TABLE_CONFIGS},
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def _parents(self) -> dict[str, set[str]]:
        """A model's unit tests come between it and its parents."""
        parents = {id: set(self._edges.predecessors(id)) for id in self._edges}
        units = [(id, unit.depends_on.nodes[0]) for id, unit in self._manifest.unit_tests.items() if id in parents]
        parents |= {id: set(parents[model]) for id, model in units if model in parents}
        for id, model in units:
            parents.get(model, set()).add(id)
        return parents

    def _names(self, nodes: list[Any]) -> Iterator[str]:
        def short(node: Any) -> str:
            version = getattr(node, "version", None)
            return str(
                node.name if version is None or getattr(node, "is_latest_version", True) else f"{node.name}_v{version}"
            )

        counts = Counter(short(node).lower() for node in nodes if node.resource_type in ("model", "seed", "snapshot"))
        sources = Counter(node.name.lower() for node in nodes if node.resource_type == "source")
        for node in nodes:
            name = short(node)
            if node.resource_type == "source" and counts[name.lower()] + sources[name.lower()] > 1:
                yield ".".join(node.unique_id.split(".")[1 + (node.package_name == self._config.project_name) :])
            else:
                yield f"{node.package_name}.{name}" if counts[name.lower()] > 1 else name

    def nodes(self) -> Iterator[Node]:
        """In the order of dbt on one thread, but for seeds, which come first as they may be sources."""
        parents = self._parents()
        order = sorted(id for id in parents if id.startswith(("source.", "seed.")) and not parents[id])
        (sorter := TopologicalSorter({id: parents[id].difference(order) for id in parents.keys() - order})).prepare()
        while ready := sorted(sorter.get_ready()):
            order += ready
            sorter.done(*ready)
        nodes, positions = list(map(self._node, order)), {id: position for position, id in enumerate(order)}
        by_alias: dict[str, list[int]] = {}
        for node, name in zip(nodes, self._names(nodes), strict=True):
            id = node.unique_id
            after = {position for alias in self._named_by(node) for position in by_alias.get(alias, ())}
            if node.resource_type in ("model", "seed", "snapshot"):
                by_alias.setdefault(node.alias.lower(), []).append(positions[id])
            yield Node(
                id=id,
                name=name,
                resource=str(node.resource_type),
                path=os.path.relpath(Path(self._root_of(node), node.original_file_path), self._config.project_root),
                key=self.key(id),
                parents=tuple(sorted(map(positions.__getitem__, parents[id]))),
                after=tuple(sorted(after)),
                reads=self.reads(id),
                **self._facts(node),
            )

    def _named_by(self, node: Any) -> set[str]:
        """The names that its SQL spells out, and those of its sources, which may be models too."""
        hooks = (hook.sql for kind in ("pre_hook", "post_hook") for hook in getattr(node.config, kind, None) or ())
        names = _SPELLED_OUT.findall(" ".join([getattr(node, "raw_code", ""), *hooks]))
        sources = (each.identifier for each in self._needs(node) if each.resource_type == "source")
        return {name.lower() for name in (*names, *sources)}

    def _root_of(self, node: Any) -> str:
        return str(self._config.load_dependencies().get(node.package_name, self._config).project_root)

    def _facts(self, node: Any) -> dict[str, Any]:
        if node.resource_type == "source":
            is_files = node.relation_name.startswith("'") or "(" in node.relation_name
            return (
                {"external": node.relation_name}
                if is_files
                else {"location": (node.database, node.schema, node.identifier)}
            )
        if node.resource_type not in ("model", "seed", "snapshot", "test"):
            return {"handed": f"a {node.resource_type}", "always": "a function" * (node.resource_type == "function")}
        config, materialized = node.config, node.get_materialization()
        if materialized == "ephemeral":
            return {"materialized": materialized}
        always = self._always(node, materialized)
        return {
            "materialized": materialized,
            "location": (node.database, node.schema, node.alias) if node.is_relational else None,
            "handed": always or self._handed(node, materialized),
            "always": always,
            "thresholds": (config.severity.lower(), config.warn_if, config.error_if)
            if materialized == "test"
            else ("",) * 3,
            "meta": msgspec.to_builtins(config.meta or {}, enc_hook=str, str_keys=True),
            "comments": _comments(node) if node.resource_type == "model" else {},
        }


def _comments(node: Any) -> dict[str, str]:
    wanted = node.config.get("persist_docs") or {}
    own = {"": node.description} if wanted.get("relation") and node.description else {}
    return own | {name.lower(): each.description for name, each in node.columns.items() if wanted.get("columns")}


def _bare(macro: str) -> str:
    return re.sub(r"^(default|duckdb)__", "", macro)


def graph_of(task: Any, files: list[str], surroundings: str, variables: Collection[str]) -> Graph:
    """`surroundings` is the version of what every node may depend on outside the project's files."""
    config, manifest = task.config, task.manifest
    projects = [Path(each.project_root, "dbt_project.yml").read_bytes() for each in config.load_dependencies().values()]
    macros = sorted((id, macro.macro_sql) for id, macro in manifest.macros.items())
    common = key_of(surroundings, sorted(projects), macros, config.to_target_dict())
    describer = _Describer(task, common)
    hooks = {kind: [hook.unique_id for hook in task.get_hooks_by_type(kind)] for kind in HOOKS}
    header = RunResultsArtifact.from_execution_results(
        [], 0, datetime.now(UTC), {"vars": {}, "invocation_command": ""}
    ).to_dict(omit_none=False)
    return Graph(
        nodes=[_bare_of_secrets(node, variables) for node in describer.nodes()],
        hooks={
            kind: Node(
                id=kind,
                name=kind,
                resource="hooks",
                path="dbt_project.yml",
                key=key_of(*map(describer.key, ids)),
                handed=kind,
                always=kind,
            )
            for kind, ids in hooks.items()
            if ids
        },
        profile=_without_secrets(profile_of(config), variables)
        if not (handed := _beyond_a_file(config.credentials))
        else Profile("", "", None, ()),
        files=files,
        handed=handed or "the project's own macro create_schema" * describer._replaces("create_schema"),
        stops_with_hooks=bool(task.args.skip_nodes_if_on_run_start_fails),
        target_folder=os.path.abspath(config.project_target_path) if task.args.write_json else "",
        header=header,
    )
