"""Which parts of a plan are kept between runs. A plan is cut at them into definitions, which read them as scans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from forerun.cost.model import CostModel
from forerun.incremental import groups, strategies
from forerun.incremental.costs import writing
from forerun.incremental.deltas import Recompute, over_leaves, picked
from forerun.incremental.normal import Normalizer
from forerun.incremental.strategies import Moment, Strategy
from forerun.optimize.rules.aggregates import finer_parts, rolled_up
from forerun.plan.expressions import Expr, cast, digest, substitute
from forerun.plan.measures import combine, partials
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Opaque,
    Project,
    Scan,
    SetOperation,
    Shared,
    Window,
    projected,
)
from forerun.plan.properties import leaves_choices
from forerun.plan.traverse import fold, rebuilt, walk
from forerun.plan.types import equal_means_same
from forerun.sql.generate import numbered

FEW_ROWS = 200_000
"""Over so few rows of sources that can grow, nothing is kept."""
_MANY_GROUPS = 100_000
_MOST_EXTRA = 0.25
"""Of the cost of computing something, what storing it may add."""
_MOST_EXTRA_IF_NEEDED = 0.5
_GROWTH = 0.01
_LATE = 0.3


@dataclass(frozen=True, eq=False)
class State:
    key: str
    definition: Node
    earlier: tuple[str, Node]
    """Its key and definition under the clock of the last run."""
    strategy: Strategy = "eager"
    why: str = ""

    @property
    def leaf(self) -> Scan:
        schema = tuple(zip(numbered(self.definition.width), self.definition.types, strict=True))
        return Scan(f"state {self.key}", f"state of {self.definition.step}", schema, step=self.definition.step)


class _Form(NamedTuple):
    """One way to keep a node: what is stored, and the node given where that is."""

    name: str
    stored: Node
    read: Callable[[Node], Node]


def _totals(node: Aggregate, counted: bool) -> _Form | None:
    """Sums and counts, to which a delta's own can be added."""
    if (needs := finer_parts(node.measures)) is None or (node.groupings and not node.sets):
        return None
    keys = tuple(dict.fromkeys([*node.keys, *needs[0]]))
    finer = Aggregate(node.input, keys, tuple(groups.with_counts(needs[1]) if counted else needs[1]), step=node.step)
    known, parts = (
        dict(zip(keys, finer.columns, strict=False)),
        dict(zip(finer.measures, finer.columns[len(keys) :], strict=True)),
    )
    if node.is_plain and all(map(partials, node.measures)):
        measures = [
            combine(m, [parts[p] for p in partials(m) or ()], lambda one: cast(one.args[0], one.type))
            for m in node.measures
        ]
        values = [*(known[key] for key in node.keys), *measures]
        return _Form(f"totals {counted}", finer, lambda leaf: projected(leaf, values)) if finer.width else None
    if (
        not finer.width
        or not all(equal_means_same(key.type) for key in needs[0])
        or not rolled_up(node, finer, known, parts)
    ):
        return None
    return _Form(f"totals {counted}", finer, lambda leaf: rolled_up(node, leaf, known, parts) or leaf)


def _forms(node: Node) -> dict[str, _Form]:
    found = [_totals(node, counted) for counted in (False, True)] if isinstance(node, Aggregate) else []
    return {form.name: form for form in (*found, _Form("rows", node, lambda leaf: leaf)) if form}


def _paired(root: Node, earlier: Node) -> dict[Node, Node] | None:
    """The node of `earlier` in the place of each of `root`, if the two have one shape."""
    found, stack = dict[Node, Node](), [(root, earlier)]
    while stack:
        node, was = stack.pop()
        if type(node) is not type(was) or node.types != was.types or len(node.inputs) != len(was.inputs):
            return None
        if node not in found:
            stack += zip(node.inputs, was.inputs, strict=True)
        if found.setdefault(node, was) != was:
            return None
    return found


class Layout:
    """`stored` are the keys of the states that exist. With a `strategy`, all that can be kept is, whatever it costs."""

    def __init__(
        self,
        model: CostModel,
        normalizer: Normalizer,
        salt: str,
        stored: Collection[str],
        growing: Mapping[str, int],
        strategy: Strategy | None,
    ) -> None:
        self.states: dict[str, State] = {}
        """By the relation of their leaves."""
        self.whole: dict[str, tuple[list[str], Node]] = {}
        """For each leaf that is no source, its columns' names and its plan down to the sources."""
        self._model, self._normalizer, self._salt, self._stored = model, normalizer, salt, stored
        self._growing, self._strategy = growing, strategy

    def cut(self, root: Node, earlier: Node, may_add: bool) -> tuple[Node, Node | None]:
        """The definition of `root`, and that of `earlier` if it has the same shape."""
        may_add &= bool(self._strategy) or self._growing_rows(root, through_states=True) >= FEW_ROWS
        if not (may_add or self._stored):
            return root, earlier
        pairs = _paired(root, earlier)
        readers: dict[Node, list[Node]] = defaultdict(list)
        for node in walk([root]) if may_add else ():
            for child in node.inputs:
                readers[child].append(node)

        def cut_at(raw: Node, inputs: list[tuple[Node, Node]]) -> tuple[Node, Node]:
            node = rebuilt(raw, [now for now, _ in inputs])
            raw_was = pairs[raw] if pairs else raw
            was = rebuilt(raw_was, [before for _, before in inputs])
            if can_compare(raw) and (isinstance(raw, Aggregate | Opaque | Limit) or _picks_among_ties(raw)):
                with suppress(Recompute):
                    found = self._kept(raw, node, raw_was, was)
                    return found or (may_add and self._added(raw, node, readers, root)) or (node, was)
            return node, was

        definition, was = fold(root, cut_at, {})
        return definition, was if pairs else None

    def _key(self, form: str, raw: Node) -> str:
        """From the steps as written, so that no edit downstream changes it."""
        return digest(f"{self._salt}|{form}|{raw.fingerprint}")

    def _leaf(self, state: State) -> Scan:
        leaf = self.states.setdefault(state.leaf.relation, state).leaf
        self.whole.setdefault(leaf.relation, (numbered(leaf.width), self._expanded(state.definition)))
        return leaf

    def _expanded(self, node: Node) -> Node:
        def leaf(scan: Scan) -> Node:
            if scan.relation not in self.whole:
                return scan
            names, whole = self.whole[scan.relation]
            return picked(Shared(whole), names, scan)

        return over_leaves(node, leaf)

    def _has(self, key: str) -> bool:
        return key in self._stored or f"state {key}" in self.states

    def _kept(self, raw: Node, node: Node, raw_was: Node, was: Node) -> tuple[Node, Node] | None:
        """`node` and `was` over the state that exists for them."""
        if self._has(self._key("matched", raw)) and raw == raw_was and (held := self._held_back(raw, node, "")):
            return held, held
        forms = _forms(node)
        for name, before in _forms(was).items() if was is not node else forms.items():
            key, earlier = self._key(name, raw), self._key(name, raw_was)
            if (
                name in forms
                and (self._has(key) or earlier in self._stored)
                and before.stored.types == forms[name].stored.types
            ):
                leaf = self._leaf(State(key, forms[name].stored, (earlier, before.stored)))
                return forms[name].read(leaf), before.read(leaf)
        return None

    def _growing_rows(self, node: Node, through_states: bool = False) -> float:
        """The rows of the largest input that can change by a little, unless one that cannot is far larger."""
        sizes = [(0.0, 0.0)]
        for scan in (each for each in walk([node]) if isinstance(each, Scan)):
            if scan.relation in self.whole:
                whole = self.whole[scan.relation][1]
                growing = self._growing_rows(whole)
                rows = (
                    growing if through_states or not growing else self._model.rows(self._normalizer.simplified(whole))
                )
                sizes.append((rows, rows * bool(growing)))
            else:
                sizes.append(
                    (self._model.statistics.relations[scan.relation].rows, self._growing.get(scan.relation, 0))
                )
        growing = max(rows for _, rows in sizes)
        return growing if 20 * growing >= max(sizes)[0] else 0

    def _added(self, raw: Node, node: Node, readers: Mapping[Node, list[Node]], root: Node) -> tuple[Node, Node] | None:
        """`node` over a new state, if one is worth keeping."""
        above = _above(raw, readers)
        if not isinstance(raw, Aggregate | Limit) and not above:
            return None  # the output's own table serves
        if isinstance(node, Opaque):
            is_minor = 10 * self.source_rows(node) < self._growing_rows(root, True)
            form = _forms(node)["rows"] if is_minor or self._strategy else None
        else:
            form = self._best_form(raw, node, above, readers)
        if form is None:
            return None
        if (
            form.name.startswith("totals")
            and (why := self._why_hold_back(form.stored))
            and (held := self._held_back(raw, node, why))
        ):
            return held, held
        key = self._key(form.name, raw)
        rows = form.read(self._leaf(State(key, form.stored, (key, form.stored))))
        return rows, rows

    def _best_form(self, raw: Node, node: Node, above: list[Node], readers: Mapping[Node, list[Node]]) -> _Form | None:
        if not self._strategy and (self._growing_rows(node) < FEW_ROWS or _is_filtered_later(raw, readers)):
            return None
        forms = _forms(node)
        if plain := forms.pop("totals False", None):  # the rows of an inner aggregate's groups cannot be counted
            if isinstance(plain.stored, Aggregate) and self._normalizer.merges(plain.stored):
                forms["totals True"] = plain
        for form in sorted(forms.values(), key=lambda form: form.name == "rows"):
            if self._strategy:
                return form
            body = self._normalizer.simplified(self._expanded(form.stored))
            rows, is_needed = self._model.rows(body), leaves_choices(node) or _picks_among_ties(node)
            if rows > _MANY_GROUPS and not is_needed and not all(isinstance(each, Limit | Window) for each in above):
                continue  # kept whole, it would stand between a later join or aggregate and the rows
            if writing(self._model, rows, body.types) < (
                _MOST_EXTRA_IF_NEEDED if is_needed else _MOST_EXTRA
            ) * self._model.cost(body):
                return form
        return None

    def _split(self, totals: Node) -> strategies.HeldBack | None:
        rows, of = self._normalizer.linear(totals)
        return strategies.held_back(whole) if isinstance(whole := of(rows), Aggregate) else None

    def _why_hold_back(self, totals: Node) -> str:
        """Empty where eager maintenance is the cheaper. Every run to come is taken to publish, and to weigh alike."""
        assert isinstance(totals, Aggregate)
        if self._strategy not in (None, "hold back") or not (split := self._split(totals)):
            return ""
        if self._strategy:
            return "it was asked for"
        left, right, unmatched = (self._model.rows(self._expanded(n)) for n in (*split.join.inputs, split.unmatched))
        matches = _GROWTH * (left - unmatched)
        late = _LATE * matches * bool(self._growing_rows(split.join.right))
        moment = Moment(1, True, _GROWTH * left, _GROWTH * right, matches - late, late)
        costs = strategies.weigh([moment], left, unmatched, groups.can_subtract(totals))
        if 4 * costs["hold back"] > costs["eager"]:  # the first run pays for the rows that it holds
            return ""
        return f"a run reads about {costs['hold back']:,.0f} rows, and {costs['eager']:,.0f} if it retracts"

    def _held_back(self, raw: Node, node: Node, why: str) -> Node | None:
        form = _totals(node, counted=True) if isinstance(node, Aggregate) else None
        if not (form and (split := self._split(form.stored)) and isinstance(totals := form.stored, Aggregate)):
            return None
        matched, unmatched = (
            self._leaf(State(key, part, (key, part), "hold back", why))
            for key, part in (
                (self._key("matched", raw), split.matched),
                (self._key("unmatched", split.unmatched), split.unmatched),
            )
        )
        both = SetOperation("union all", (matched, split.rest(unmatched)), step=node.step)
        known = dict(zip(totals.keys, both.columns, strict=False))
        merged = rolled_up(totals, both, known, dict(zip(totals.measures, both.columns[len(known) :], strict=True)))
        return merged and form.read(merged)

    def over_views(self, normal: Node, accept: Callable[[State], bool]) -> Node:
        """`normal` reading the views that are accepted in place of their joins."""

        def at(node: Node, inputs: list[Node]) -> Node:
            if not isinstance(node := rebuilt(node, inputs), Join) or len(inputs) < 3:
                return node
            rows = [self._growing_rows(part, through_states=True) for part in inputs]
            for view, over in strategies.views(node, [size > 0 and 5 * size >= max(rows) for size in rows]):
                key = self._key("view", view := replace(view, step=node.step))
                if accept(state := State(key, view, (key, view), "views")):
                    return over(self._leaf(state))
            return node

        return fold(normal, at, {})

    def source_rows(self, node: Node) -> float:
        return self._model.cardinalities.source_rows(self._expanded(node))

    def may_have_views(self, node: Node) -> bool:
        """A quick test, as most definitions have none."""
        if self._strategy not in (None, "views") or sum(isinstance(each, Scan) for each in walk([node])) < 3:
            return False
        return self._normalizer.fits(node) and bool(self._strategy or self._growing_rows(node) >= FEW_ROWS)

    def wants_view(self, view: State, reader: Node) -> bool:
        """One that is quicker to read than to join, and adds little to the first run."""
        if self._strategy or leaves_any_choice(view.definition):
            return self._strategy == "views" and not leaves_any_choice(view.definition)
        body = self._expanded(view.definition)
        joining, storing = self._model.cost(body), writing(self._model, self._model.rows(body), body.types)
        return 2 * storing < joining and joining + storing < _MOST_EXTRA * self._model.cost(self._expanded(reader))


def can_compare(node: Node) -> bool:
    """Whether a table would hold the rows of `node` as they are, and tell any two apart."""
    return bool(node.width) and not any("COLLATE" in type or "NULL" in type for type in node.types)


def leaves_any_choice(node: Node) -> bool:
    return any(map(leaves_choices, walk([node])))


def _picks_among_ties(node: Node) -> bool:
    """A filter over a window that may number tied rows either way."""
    below = node.input if isinstance(node, Filter) else None
    while isinstance(below, Project):
        below = below.input
    return isinstance(below, Window) and leaves_choices(below)


def _climb(node: Node, readers: Mapping[Node, list[Node]]) -> Iterator[tuple[Node, list[Expr]]]:
    """What reads `node` through filters and projections, each with its conditions on the way, over `node`."""
    stack = [(reader, node.columns, list[Expr]()) for reader in readers.get(node, ())]
    for _ in range(_MOST_PATHS):
        if not stack:
            break
        reader, values, conditions = stack.pop()
        if not isinstance(reader, Filter | Project) or any(value.size > _MOST_PATHS for value in values):
            yield reader, conditions
            continue
        own = tuple(substitute(expr, values) for expr in reader.expressions)
        values, conditions = (own, conditions) if isinstance(reader, Project) else (values, [*conditions, *own])
        stack += [(further, values, conditions) for further in readers.get(reader, ())]
        if reader not in readers:
            yield reader, conditions


_MOST_PATHS = 200


def _above(node: Node, readers: Mapping[Node, list[Node]]) -> list[Node]:
    return [reader for reader, _ in _climb(node, readers) if not isinstance(reader, Filter | Project)]


def _is_filtered_later(node: Node, readers: Mapping[Node, list[Node]]) -> bool:
    """Whether every reader tests the keys of an aggregate, which a state would keep from being tested first."""
    paths = list(_climb(node, readers)) if isinstance(node, Aggregate) else []
    keys = node.constant_keys if isinstance(node, Aggregate) else frozenset()
    return bool(paths) and all(any(c.columns and c.columns <= keys for c in conditions) for _, conditions in paths)
