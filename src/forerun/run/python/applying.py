"""An operator as a node of the plan. That needs its columns: declared, remembered, or found by running it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import duckdb

from forerun.api.operators import Operator
from forerun.api.session import Forms, using
from forerun.engines.duckdb import scratch_table
from forerun.engines.python.operators import Body, NoRows
from forerun.errors import ProjectError, RunError, did_you_mean
from forerun.frames import CodeFailed
from forerun.optimize.rules.reduction import Reducer
from forerun.plan import functions
from forerun.plan.expressions import Literal, test
from forerun.plan.foreign import Apply, Schema, positions
from forerun.plan.names import folded
from forerun.plan.nodes import Limit, Node, Query, filtered, projected
from forerun.plan.traverse import stamp
from forerun.plan.types import INTEGER
from forerun.sql.diagnostics import Complaint
from forerun.sql.generate import numbered, standalone
from forerun.store.cache import key_of

if TYPE_CHECKING:
    from forerun.run.python.sessions import StepSession

_PROBED_ROWS = 100


def _digest(operator: Operator, arguments: Mapping[str, Any]) -> str:
    """Of what it is given, and of what tells it from another that the same code has made."""
    import cloudpickle

    code: Any = operator.code
    try:
        held = [cell.cell_contents for cell in code.__closure__ or ()], code.__defaults__, code.__kwdefaults__
        is_local = "<" in code.__qualname__
        own = code.__module__, code.__qualname__, code.__code__.co_firstlineno if is_local else 0
        pickled = cloudpickle.dumps((own, sorted(arguments.items()), held))
    except Exception:
        pickled = os.urandom(8)
    return blake2b(pickled, digest_size=12).hexdigest()


def _check_columns(operator: Operator, node: Apply) -> None:
    traits, names = node.traits, node.names
    everywhere = [name for some in names for name in some]
    wanted = [(name, names[0]) for name in traits.partition]
    for name, among in (*wanted, *((name, everywhere) for name in (*traits.order, *(traits.reads or ())))):
        if not positions(among, [name]):
            message = f'operator {node.name} declares the column "{name}", which its input lacks'
            raise ProjectError(message, operator.place, did_you_mean(name, among) or f"it is given: {', '.join(among)}")
    types = {tuple(node.inputs[at].types[i] for i in node.keys(at)) for at in range(len(names)) if node.keys(at)}
    if len(types) > 1:
        message = f"operator {node.name} is partitioned by columns whose types differ between its inputs"
        raise ProjectError(message, operator.place, " and ".join(", ".join(each) for each in sorted(types)))


def _outputs(node: Apply, rows: Node) -> list[Query]:
    """A partition's column that comes back unchanged is read from the node's keys, where filters can pass it."""
    changed = {folded(name) for name in node.traits.generates or ()}
    keys = {
        folded(name): rows.columns[at] for at, name in enumerate(node.traits.partition) if folded(name) not in changed
    }
    queries = []
    for output, schema in enumerate(node.outputs):
        own = [test("=", rows.columns[-1], Literal(INTEGER, str(output)))] if len(node.outputs) > 1 else []
        values = [
            key if (key := keys.get(folded(name))) and key.type == type else rows.columns[at]
            for at, (name, type) in enumerate(schema, node.start(output))
        ]
        names = tuple(name for name, _ in schema)
        queries.append(Query(stamp(projected(filtered(rows, own), values), node.step), names))
    return queries


def _discovered(session: StepSession, node: Apply, inputs: Sequence[Query]) -> tuple[Apply, Node]:
    """Runs it on `inputs`, which are stored, and gives it with its columns, and its rows."""
    relations, table = session.lifter.relations, scratch_table()
    try:
        found = relations.python.discover(node, [standalone(Query(query.rows, ())) for query in inputs], table)
    except duckdb.Error as error:
        message = f"operator {node.name} failed: {Complaint.of(error).message}"
        raise RunError(message, relations.python.bodies[node.version].place) from None
    ((rows,),) = relations.connection.execute(f"SELECT count(*) FROM {table}").fetchall()
    return found, relations.stored(table, node.name, rows, tuple(zip(numbered(found.width), found.types, strict=True)))


def _probed(session: StepSession, node: Apply) -> tuple[Schema, ...] | None:
    """Its columns for one partition, or for a few rows."""

    def sample(rows: Node) -> Query:
        return session.lifter.sample_now(Query(stamp(rows, node.step), tuple(numbered(rows.width))), node.name)

    if node.traits.rowwise:
        inputs = [Limit(node.inputs[0], (), _PROBED_ROWS), *node.inputs[1:]]
    else:
        one = sample(Limit(projected(node.inputs[0], node.carried(0).values()), (), 1)).node
        keys = [tuple(node.carried(at).values()) for at in range(len(node.inputs))]
        inputs = [
            Reducer(k, (functions.SAME,) * len(k), one).applied(n) if k else n
            for n, k in zip(node.inputs, keys, strict=True)
        ]
    with suppress(CodeFailed):
        return _discovered(session, node, [sample(rows) for rows in inputs])[0].outputs
    return None


def _node(session: StepSession, operator: Operator, inputs: Sequence[Forms], given: str) -> Apply:
    """With no columns yet."""
    is_fresh = session.is_script or not operator.pure
    version = key_of(session.version, given, os.urandom(8) if is_fresh else "")
    names = tuple(forms.query.names for forms in inputs)
    rows = tuple(session.chosen(forms).rows for forms in inputs)
    node = Apply(rows, operator.name, version, names, (), operator.traits, step=session.step.name)
    _check_columns(operator, node)
    return node


def _lazily(node: Apply, inputs: Sequence[Forms], outputs: tuple[Schema, ...]) -> list[Forms]:
    optimized, written = (replace(node, outputs=outputs).over([forms[at].rows for forms in inputs]) for at in (0, 1))
    return list(map(Forms, _outputs(optimized, optimized), _outputs(written, written)))


def _undeclared(session: StepSession, node: Apply, inputs: Sequence[Forms], key: str) -> list[Forms]:
    """`key` is what its columns are remembered under."""
    lifter, memory = session.lifter, session.lifter.relations.columns
    outputs = remembered = None if session.is_script else memory.get(key)
    if lifter.as_written or session.is_script:
        outputs = None
    elif outputs is None and (node.traits.partition or node.traits.rowwise):
        outputs = _probed(session, node)
    if outputs is not None:
        lifter.has_guessed = True
        found = _lazily(node, inputs, outputs)
    else:
        try:
            node, stored = _discovered(session, node, [forms.query for forms in session.compute(inputs)])
        except NoRows:
            if remembered is None:
                raise
            return _lazily(node, inputs, remembered)
        outputs, found = node.outputs, [Forms(query, query) for query in _outputs(node, stored)]
    if outputs != remembered and not session.is_script:
        memory.put(key, outputs)
        memory.save()
    return found


def applied(
    session: StepSession, operator: Operator, inputs: Sequence[Forms], arguments: Mapping[str, Any]
) -> list[Forms]:
    """One relation for each output."""
    given, schemas = _digest(operator, arguments), [forms.query.schema for forms in inputs]
    declared, declares_all = operator.declared(schemas, arguments)
    node = _node(session, operator, inputs, given)
    depth = session.depth + 1  # `call` is sent to other machines, so it must not hold the session

    def call(*frames: Any) -> Any:
        with using(depth):
            return operator.code(**dict(zip(operator.inputs, frames, strict=True)), **arguments)

    kinds: Any = tuple(operator.inputs.values())
    full_name = f"{operator.code.__module__}.{operator.name}"
    body = Body(call, kinds, operator.outputs, operator.place, declared, declares_all, full_name, arguments)
    session.lifter.relations.python.bodies[node.version] = body
    if declares_all:
        return _lazily(node, inputs, declared)
    key = key_of(session.step.use.code.digest if session.step.use else "", given, schemas)
    return _undeclared(session, node, inputs, key)
