"""What forerun keeps of a dbt project, so that a later run can do without dbt."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec

Location = tuple[str, str, str]
"""A database, a schema and a name."""
FAILED = ("error", "fail", "skipped", "partial success")
"""The statuses that keep dbt from building what comes after a node."""
HOOKS = START, END = "on-run-start", "on-run-end"


def key_at(*location: str) -> str:
    """What a relation or a schema is looked up by."""
    return ".".join(location).lower()


class Call(NamedTuple):
    """The options that dbt is given."""

    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    vars: str | None = None
    target: str | None = None
    profiles_dir: str | None = None
    full_refresh: bool = False


class Node(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    name: str
    """As a step or a source. No two relations share one."""
    resource: str
    path: str
    key: str
    """Changes with anything in the project's files that its rendering may depend on."""
    materialized: str = ""
    location: Location | None = None
    parents: tuple[int, ...] = ()
    """The positions of the nodes that dbt finishes first, tests among them."""
    after: tuple[int, ...] = ()
    """Those of earlier nodes whose relations it seems to read without a ref()."""
    reads: tuple[str, ...] = ()
    """The ids of the relations that it refers to, also through ephemeral models."""
    external: str = ""
    """For a source that is files, the SQL that reads them."""
    handed: str = ""
    """Why dbt's own statements have to build it."""
    always: str = ""
    """Why those run whether or not anything has changed."""
    thresholds: tuple[str, str, str] = ("", "", "")
    """A test's severity, warn_if and error_if."""
    meta: dict[str, Any] = {}
    comments: dict[str, str] = {}
    """What persist_docs asks for, by column in lower case. The relation's own has no name."""

    @property
    def relation(self) -> str:
        return key_at(*self.location) if self.location else ""

    @property
    def is_output(self) -> bool:
        return bool(self.location) and self.resource in ("model", "seed", "snapshot")

    @property
    def accumulates(self) -> bool:
        """Whether a build starts from the rows that the last one left."""
        return self.materialized in ("incremental", "snapshot")


class Profile(msgspec.Struct, frozen=True):
    path: str
    database: str
    setup: tuple[str, ...] | None
    """What is run when the database is opened. None where that, or `settings`, holds a secret and is not kept."""
    settings: tuple[str, ...]
    """What is run on each connection."""
    owner: str = ""
    """Tells this project and target from others in the same database."""


class Graph(msgspec.Struct, frozen=True, kw_only=True):
    nodes: list[Node]
    """Each after its parents."""
    hooks: dict[str, Node]
    profile: Profile
    files: list[str]
    """The files and folders that dbt reads."""
    handed: str
    """Why dbt has to build the whole project, if it has."""
    stops_with_hooks: bool
    """Whether nothing is built once an on-run-start hook has failed."""
    target_folder: str
    """Empty where no artifacts are wanted."""
    header: dict[str, Any]
    """What run_results.json holds besides the results."""


class Statement(msgspec.Struct, array_like=True):
    sql: str
    answer: str = ""
    """A hash of the rows that dbt fetched, if it did."""
    is_python: bool = False
    basis: str | None = None
    """The version of all that it read when it last gave that answer."""
    error: str = ""


class Outcome(msgspec.Struct, frozen=True, array_like=True):
    id: str
    status: str
    message: str | None = None
    failures: int | None = None
    seconds: float = 0


class Trace(msgspec.Struct, omit_defaults=True):
    """What dbt asked of the database while it did something."""

    statements: list[Statement] = []
    looked: dict[str, str] = {}
    """The kind of each relation that it looked for, empty for none; for a schema, a hash of what was in it."""


class Rendering(msgspec.Struct, kw_only=True, omit_defaults=True):
    key: str
    """The node's, when this was made."""
    code: str = ""
    asked: Trace
    """What went into `code`."""
    script: Trace | None = None
    """All that building the node took, if dbt has built it and that can be repeated."""
    outcomes: list[Outcome] = []
    scope: str = ""
    """The version of the whole project and the selection, where Jinja looked at those."""
    is_fleeting: bool = False
    """Whether Jinja read the clock or the like, so that no later run may use it."""
    holds_secret: bool = False
    writes: bool = False
    """Whether Jinja changed the database by itself."""
    sorts: bool = False
    declined: str = ""
    """Why the plan cannot hold `code`."""
    is_confirmed: bool = False
    """Whether the plan was seen to give the columns that `code` gives."""


class Built(msgspec.Struct, frozen=True, array_like=True):
    """A build that would change nothing if it were repeated from these versions."""

    inputs: str
    own: str
    outcomes: list[Outcome]
