"""dbt itself, in this process: it parses the project, selects, renders, and builds what forerun hands to it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import click
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.adapters.factory import get_adapter
from dbt.artifacts.schemas.results import RunStatus, TestStatus
from dbt.artifacts.schemas.run import RunResult
from dbt.cli import requires
from dbt.cli.main import build, cli
from dbt.config.profile import read_profile
from dbt.graph.thread_pool import DbtThreadPool
from dbt.parser.manifest import write_manifest
from dbt.task import group_lookup
from dbt.task.build import BuildTask
from dbt.task.run import MicrobatchModelRunner
from dbt_common.events.contextvars import task_contextvars
from dbt_common.exceptions import DbtBaseException

from forerun.errors import Place, ProjectError
from forerun.project.dbt import PROJECT_FILE, describing
from forerun.project.dbt.catalog import Catalog
from forerun.project.dbt.ordering import sorts
from forerun.project.dbt.records import END, Call, Graph, Node, Outcome, Profile, Rendering, Statement, Trace
from forerun.project.dbt.secrets import holds_secret, scrubbed
from forerun.project.dbt.watching import Hosted, Rehearsal, Seen, Watcher, only_reads

_QUIETLY = ("--log-level", "none", "--log-level-file", "none", "--no-use-colors", "--no-send-anonymous-usage-stats")
_PASSED_ON = ("JinjaLogInfo", "JinjaLogWarning", "PrintEvent", "NoNodesForSelectionCriteria", "AdapterEventWarning")


class _Writes(BaseException):
    """Jinja is about to change the database."""


def _arguments(call: Call) -> list[str]:
    single = {"--vars": call.vars, "--target": call.target, "--profiles-dir": call.profiles_dir}
    return [
        *("--project-dir", os.getcwd(), "--single-threaded", *_QUIETLY),
        *(word for name, value in single.items() if value is not None for word in (name, value)),
        *(word for pattern in call.select for word in ("--select", pattern)),
        *(word for pattern in call.exclude for word in ("--exclude", pattern)),
        *["--full-refresh"] * call.full_refresh,
    ]


@contextmanager
def _reworded() -> Iterator[None]:
    try:
        yield
    except (DbtBaseException, click.ClickException, RuntimeError, RecursionError) as error:
        first, _, rest = str(error).strip().partition("\n")
        hint = "\n".join(line.removeprefix("  ") for line in rest.splitlines() if line.strip())
        raise ProjectError(f"dbt cannot load the project: {first}", hint=hint) from None


class Session:
    """The working directory is the project's. `before_parsing` is given the files that dbt is about to read."""

    def __init__(self, call: Call, stack: ExitStack, before_parsing: Callable[[list[str]], None]) -> None:
        self.watcher, self._stack = Watcher(stack), stack
        self._catalog: Catalog | None = None
        self._listed: dict[str, Any] = {}
        self._inlined: dict[str, Seen] = {}
        with _reworded(), self.watcher.watching(Seen()) as seen:
            outer = cli.make_context(
                "dbt", ["build"], obj={"callbacks": [self._pass_on], "dbt_runner_command_args": []}
            )
            outer.invoked_subcommand = "build"
            context = stack.enter_context(build.make_context("build", _arguments(call), outer))
            stack.callback(DuckDBConnectionManager.close_all_connections)
            requires.preflight(self._refuse_other_adapters)(context)
            found = requires.profile(requires.project(requires.catalogs(requires.runtime_config(_given))))(context)
            config, flags = found["runtime_config"], found["flags"]
            self._files = describing.files_of(config, flags)
            before_parsing(self._files)
            requires.setup_manifest(context, write=False)
            self._manifest, self._adapter = found["manifest"], get_adapter(config)
            self._task = BuildTask(flags, config, self._manifest)
            stack.enter_context(task_contextvars(project_root=config.project_root))
            self._task._runtime_initialize()
        self.watcher.variables |= self._manifest.env_vars.keys()
        self.is_fleeting = seen.is_fleeting
        self.selected = {node.unique_id for node in self._task._flattened_nodes or ()} | self._task.selected_unit_tests
        group_lookup.init(self._manifest, self.selected)

    def _pass_on(self, event: Any) -> None:
        if event.info.name in _PASSED_ON and not self.watcher.rehearsal:
            print(event.info.msg, file=sys.stderr)

    @staticmethod
    def _refuse_other_adapters(context: click.Context) -> None:
        """Ahead of dbt, which would ask for the adapter to be installed."""
        from dbt.config.project import PartialProject

        flags = context.obj["flags"]
        name = flags.PROFILE or PartialProject.from_project_root(flags.PROJECT_DIR).profile_name
        profile = read_profile(flags.PROFILES_DIR).get(name) or {}
        target = (profile.get("outputs") or {}).get(flags.TARGET or profile.get("target")) or {}
        if "{" not in (kind := str(target.get("type", "duckdb"))) and kind != "duckdb":
            raise _other_adapter(kind)

    def graph(self, surroundings: str) -> Graph:
        if (kind := self._task.config.credentials.type) != "duckdb":
            raise _other_adapter(kind)
        return describing.graph_of(self._task, self._files, surroundings, self.watcher.variables)

    def profile(self) -> Profile:
        return describing.profile_of(self._task.config)

    def build_all(self) -> list[Outcome]:
        """As `dbt build` does, on connections of dbt's own, which close too early if it has no threads."""
        for name in ("single_threaded", "SINGLE_THREADED"):
            object.__setattr__(self._task.args, name, False)
        with _reworded():
            return list(map(self._outcome, self._task.run().results))

    def use(self, catalog: Catalog) -> None:
        """Has dbt work on `catalog`, and see the relations that it now holds."""
        cache, relation = self._adapter.cache, self._adapter.Relation
        if catalog is not self._catalog:
            self._catalog = catalog
            DuckDBConnectionManager._ENV = Hosted(self._task.config.credentials, catalog, self.watcher)
            self.watcher.watch_lookups(self._adapter, catalog)
        now = {key: (*entry.location, entry.kind) for key, entry in catalog.relations.items()}
        for *location, _ in (was for key, was in self._listed.items() if now.get(key) != was):
            cache.drop(relation.create(*location))
        for *location, kind in (each for key, each in now.items() if self._listed.get(key) != each):
            cache.add(
                relation.create(*location, kind, quote_policy=dict.fromkeys(("database", "schema", "identifier"), True))
            )
        self._listed = now

    def _compile(self, id: str) -> str:
        node = self._afresh(id)
        with self._adapter.connection_named(id, node):
            return str(self._task.compiler.compile_node(node, self._manifest, {}).compiled_code)

    def _afresh(self, id: str) -> Any:
        node = self._manifest.expect(id)
        if hasattr(node, "extra_ctes_injected") and node.resource_type != "seed":
            node.extra_ctes, node.extra_ctes_injected, node.compiled = [], False, False
        return node

    def _inline(self, id: str, seen: Seen) -> None:
        """dbt renders an ephemeral model once, so what that depended on is kept for all that read it."""
        for read in getattr(self._manifest.expect(id), "depends_on_nodes", ()):
            if getattr(self._manifest.expect(read), "is_ephemeral_model", False):
                if read not in self._inlined:
                    with self.watcher.watching(Seen(Trace(), seen.before_query, seen.before_look)) as own:
                        self._inline(read, own)
                        self._compile(read)
                    self._inlined[read] = own
                own = self._inlined[read]
                seen.trace.statements += [each for each in own.trace.statements if each not in seen.trace.statements]
                seen.trace.looked |= own.trace.looked
                seen.is_fleeting |= own.is_fleeting or not own.is_repeatable
                seen.reads_project |= own.reads_project
                seen.reads_secret |= own.reads_secret

    def _rendering(self, node: Node, code: str, seen: Seen, asked: Trace, scope: str) -> Rendering:
        texts = [code, *(statement.sql for statement in seen.trace.statements)]
        return Rendering(
            key=node.key,
            code=code,
            asked=asked,
            scope=scope * seen.reads_project,
            is_fleeting=seen.is_fleeting,
            sorts=sorts(code),
            holds_secret=seen.reads_secret or any(holds_secret(text, self.watcher.variables) for text in texts),
        )

    def render(self, node: Node, scope: str, before: Callable[[str], None]) -> Rendering | str:
        """Changes nothing. Where that is not possible, gives the reason.

        `before` is called with each relation or schema that Jinja looks for, and with nothing ahead of each query.
        """

        def before_query(sql: str) -> None:
            before("")
            if not only_reads(sql):
                raise _Writes

        with self.watcher.watching(Seen(Trace(), before_query, before)) as seen:
            try:
                self._inline(node.id, seen)
                code = self._compile(node.id)
            except _Writes:
                return "its Jinja writes to the database"
            except Exception as error:
                return scrubbed(str(error), self.watcher.variables)
        seen.is_fleeting |= not seen.is_repeatable or any(each.error for each in seen.trace.statements)
        return self._rendering(node, code, seen, seen.trace, scope)

    def execute(self, node: Node, scope: str, earlier: Sequence[Outcome] = ()) -> tuple[Rendering, list[Statement]]:
        """Has dbt build a node or run hooks, and gives all that it ran. The last hooks are told the `earlier` ones."""
        with self.watcher.watching(Seen()) as seen:
            results, code, asked = self._hooks(node, earlier) if node.resource == "hooks" else self._build(node, seen)
        statements = seen.trace.statements
        if node.resource == "unit_test":  # it is rendered as it is run, and reads the columns of its model's inputs
            asked = Trace([each for each in statements if "(describe" in each.sql and "__dbt_tmp" not in each.sql])
            code = next((each.sql for each in reversed(statements) if each.answer), "")
        rendering = self._rendering(node, code, seen, asked, scope)
        rendering.outcomes = list(map(self._outcome, results))
        rendering.writes = not all(only_reads(each.sql) for each in asked.statements)
        errors = [each for each in statements if each.error]
        has_failed = any(each.status in ("error", "partial success") for each in rendering.outcomes)
        fails_in_one_piece = not (node.always or rendering.writes) and errors and errors == statements[-1:]
        if seen.is_repeatable and (fails_in_one_piece if has_failed else not errors):
            rendering.script = seen.trace
        return rendering, statements

    def rehearse(self, node: Node, scope: str) -> Rendering | None:
        """What dbt would run to build the node now. None where that cannot be told without changing something."""
        assert self._catalog
        with self._catalog.connection() as connection:
            self.watcher.rehearsal = Rehearsal(connection)
            try:
                rendering, _ = self.execute(node, scope)
            finally:
                self.watcher.rehearsal = None
        return rendering if rendering.script and rendering.outcomes[0].status == "success" else None

    def _build(self, node: Node, seen: Seen) -> tuple[list[Any], str, Trace]:
        runner, asked = self._task.get_runner(own := self._afresh(node.id)), Trace()
        compile = runner.compile

        def compiling(manifest: Any) -> Any:
            self._inline(node.id, seen)
            compiled = compile(manifest)
            asked.statements, asked.looked = list(seen.trace.statements), dict(seen.trace.looked)
            return compiled

        runner.compile = compiling
        with ExitStack() as stack:
            if isinstance(runner, MicrobatchModelRunner):
                seen.is_fleeting = True
                runner.set_parent_task(self._task)
                runner.set_pool(stack.enter_context(closing(DbtThreadPool(1))))
            return [self._task.call_runner(runner)], getattr(own, "compiled_code", None) or "", asked

    def _hooks(self, node: Node, earlier: Sequence[Outcome]) -> tuple[list[Any], str, Trace]:
        task = self._task
        task.node_results = []
        with _reworded():
            if node.id == END:
                task.after_run(self._adapter, list(map(self._result, earlier)))
            else:
                with self._adapter.connection_named("master"):
                    task.safe_run_hooks(self._adapter, node.id, {})
        return task.node_results, "", Trace()

    def _outcome(self, result: Any) -> Outcome:
        message = result.message and scrubbed(result.message, self.watcher.variables)
        return Outcome(result.node.unique_id, str(result.status), message, result.failures, result.execution_time)

    def _result(self, outcome: Outcome) -> Any:
        node = self._manifest.expect(outcome.id)
        status = (TestStatus if outcome.status in ("pass", "warn", "fail") else RunStatus)(outcome.status)
        thread = "main" if node.resource_type == "operation" else "Thread-1"
        return RunResult(
            node=node,
            status=status,
            timing=[],
            thread_id=thread,
            execution_time=outcome.seconds,
            adapter_response={},
            message=outcome.message,
            failures=outcome.failures,
        )

    def without_hooks(self, node: Node) -> None:
        config = self._manifest.expect(node.id).config
        config.pre_hook, config.post_hook = [], []

    def write_manifest(self, folder: str, codes: dict[str, str], secret: Collection[str]) -> None:
        """`codes` holds the renderings that were kept from an earlier run. Those of the `secret` nodes are left out."""
        for id, node in self._manifest.nodes.items():
            if id in secret and node.resource_type != "seed":
                self._afresh(id).compiled_code = None
            elif id in codes and hasattr(node, "compiled_code") and not node.compiled:
                node.compiled_code, node.compiled = codes[id], True
        write_manifest(self._manifest, folder)


def _given(context: click.Context) -> Any:
    return context.obj


def _other_adapter(kind: str) -> ProjectError:
    hint = "choose a duckdb target with --target, or use dbt for this one"
    return ProjectError(
        f'forerun runs dbt projects on duckdb, and this target is of type "{kind}"', Place(PROJECT_FILE), hint
    )
