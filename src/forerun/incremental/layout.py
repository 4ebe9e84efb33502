"""Which parts of a plan are kept between runs. A plan is cut at them into definitions, which read them as scans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from forerun.cost.model import CostModel
from forerun.incremental import groups, strategies
from forerun.incremental.costs import writing
from forerun.incremental.deltas import Recompute, over_leaves, picked
from forerun.incremental.forms import OPTIONAL_SIDE, Form, can_compare, forms_of, totals_of
from forerun.incremental.normal import Normalizer
from forerun.incremental.strategies import Moment, Strategy
from forerun.incremental.surroundings import is_filtered_later, operators_above, paired, picks_among_ties, shows_keys
from forerun.optimize.rules.aggregates import rolled_up
from forerun.plan.expressions import digest
from forerun.plan.foreign import Apply, Foreign, Linear, runs_python
from forerun.plan.nodes import (
    Aggregate,
    Join,
    Limit,
    Node,
    Opaque,
    Scan,
    SetOperation,
    Shared,
    SidedJoin,
    Values,
    Window,
)
from forerun.plan.properties import leaves_choices, properties
from forerun.plan.traverse import fold, rebuilt, walk
from forerun.sql.generate import numbered

FEW_ROWS = 200_000
"""Over so few rows of sources that can grow, nothing is kept."""
_MANY_GROUPS = 100_000
_MOST_EXTRA = 0.5
"""Of the cost of computing something, what storing it may add."""
_MOST_EXTRA_FOR_A_VIEW = 0.15
_ASKED = "--incremental was given"
_LEAF = "state "
_GROWTH = 0.01
_LATE = 0.3
_OPTIONAL_ROWS_PER_ROW = 4
_WORTH_SPARING_SECONDS = 0.05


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
        return Scan(_LEAF + self.key, f"state of {self.definition.step}", schema, step=self.definition.step)


class Layout:
    """`stored` has the rows of each state that exists. With a `strategy`, all that can be kept is."""

    def __init__(
        self,
        model: CostModel,
        normalizer: Normalizer,
        salt: str,
        stored: Mapping[str, int],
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
        may_add &= bool(self._strategy) or self._is_large(root, through_states=True)
        if not (may_add or self._stored):
            return root, earlier
        pairs = paired(root, earlier)
        readers: dict[Node, list[Node]] = defaultdict(list)
        for node in walk([root]) if may_add else ():
            for child in node.inputs:
                readers[child].append(node)

        def cut_at(raw: Node, inputs: list[tuple[Node, Node]]) -> tuple[Node, Node]:
            node = rebuilt(raw, [now for now, _ in inputs])
            raw_was = pairs[raw] if pairs else raw
            was = rebuilt(raw_was, [before for _, before in inputs])
            if can_compare(raw) and (isinstance(raw, Aggregate | Opaque | Limit | Foreign) or picks_among_ties(raw)):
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
        return key in self._stored or _LEAF + key in self.states

    def _kept(self, raw: Node, node: Node, raw_was: Node, was: Node) -> tuple[Node, Node] | None:
        """`node` and `was` over the state that exists for them."""
        if self._has(self._key("matched", raw)) and raw == raw_was and (held := self._held_back(raw, node, "")):
            return held, held
        forms = forms_of(node)
        for name, before in forms_of(was).items() if was is not node else forms.items():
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
                rows = growing if through_states or not growing else self._stored.get(scan.relation.removeprefix(_LEAF))
                if rows is None:
                    rows = self._model.rows(
                        self._normalizer.simplified(whole) if self._normalizer.fits(whole) else whole
                    )
                sizes.append((rows, rows * bool(growing)))
            else:
                sizes.append(
                    (self._model.statistics.relations[scan.relation].rows, self._growing.get(scan.relation, 0))
                )
        growing = max(rows for _, rows in sizes)
        return growing if 20 * growing >= max(sizes)[0] else 0

    def _is_large(self, node: Node, through_states: bool = False) -> bool:
        """Whether it reads enough that can grow. A user's code may take any time, so for that any rows are enough."""
        return self._growing_rows(node, through_states) >= (1 if runs_python(node) else FEW_ROWS)

    def _foreign_form(self, raw: Foreign, node: Node, readers: Mapping[Node, list[Node]]) -> tuple[Form, str] | None:
        """Not where a state would keep later filters and joins from sparing it rows."""
        form, above = forms_of(node)["rows"], operators_above(raw, readers)
        if isinstance(raw, Linear) and raw.is_packed:
            why = "a delta's sums can be added to it" if raw.is_sum else "its loop is costly"
            return (form, why) if above else None
        hides_keys = isinstance(raw, Apply) and raw.traits.partition and not shows_keys(raw, readers)
        if not (above or hides_keys) or is_filtered_later(raw, readers):
            return None
        if raw.inputs and raw.carried(0) and not self._strategy:
            rows = self._model.rows(self._expanded(raw))
            joins = [reader for reader in above if isinstance(reader, Join | SidedJoin)]
            seconds = rows * (raw.traits.cost or 0) if isinstance(raw, Apply) else 0
            is_costly = rows > FEW_ROWS / 10 or seconds > _WORTH_SPARING_SECONDS
            if is_costly and any(2 * self._model.rows(self._expanded(join)) < rows for join in joins):
                return None
        return form, "it is computed in Python"

    def _added(self, raw: Node, node: Node, readers: Mapping[Node, list[Node]], root: Node) -> tuple[Node, Node] | None:
        """`node` over a new state, if one is worth keeping."""
        above = operators_above(raw, readers)
        if not isinstance(raw, Aggregate | Limit | Foreign) and not above:
            return None  # the output's own table serves
        if isinstance(node, Opaque):
            is_minor = self._strategy or 10 * self.source_rows(node) < self._growing_rows(root, through_states=True)
            found = (forms_of(node)["rows"], "what follows the step needs its delta") if is_minor else None
        elif any(isinstance(each, Opaque) for each in walk([node])):
            return None
        elif isinstance(raw, Foreign):
            found = self._foreign_form(raw, node, readers)
        elif self._strategy or (self._is_large(node) and not is_filtered_later(raw, readers)):
            found = self._best_form(node, above)
        else:
            return None
        if found is None:
            return None
        form, why = found
        if form.name not in ("rows", OPTIONAL_SIDE) and (reason := self._why_hold_back(form.stored)):
            if held := self._held_back(raw, node, reason):
                return held, held
        key = self._key(form.name, raw)
        rows = form.read(self._leaf(State(key, form.stored, (key, form.stored), "eager", why)))
        return rows, rows

    def _best_form(self, node: Node, above: list[Node]) -> tuple[Form, str] | None:
        forms = forms_of(node)
        if OPTIONAL_SIDE in forms and not self._wants_optional_side(forms[OPTIONAL_SIDE], node):
            del forms[OPTIONAL_SIDE]
        if plain := forms.pop("totals False", None):  # the rows of an inner aggregate's groups cannot be counted
            if isinstance(plain.stored, Aggregate) and self._normalizer.merges(plain.stored):
                forms["totals True"] = plain
        for form in sorted(forms.values(), key=lambda form: form.name == "rows"):
            if self._strategy:
                return form, _ASKED
            body = self._normalizer.simplified(self._expanded(form.stored))
            rows, is_needed = self._model.rows(body), leaves_choices(node) or picks_among_ties(node)
            is_needed |= form.name == OPTIONAL_SIDE
            if rows > _MANY_GROUPS and not is_needed and any(map(self._reaches_below, above)):
                continue
            storing, computing = writing(self._model, rows, body.types), self._model.cost(body)
            if runs_python(node):
                return form, "it is computed from what Python gives"
            if storing < _MOST_EXTRA * computing:
                return form, f"storing it adds about {storing / computing:.0%} to computing it"
        return None

    def _wants_optional_side(self, form: Form, node: Node) -> bool:
        """Where that side grows, and is by far the larger."""
        if self._strategy:
            return self._strategy == "views"
        kept = self._model.cardinalities.source_rows(self._expanded(form.read(Values((), form.stored.types))))
        return self._growing_rows(form.stored) >= _OPTIONAL_ROWS_PER_ROW * kept

    def _reaches_below(self, reader: Node) -> bool:
        """Whether `reader` could drop or sum up the rows below a large aggregate first, were that not kept whole."""
        return (
            self._normalizer.merges(reader) if isinstance(reader, Aggregate) else not isinstance(reader, Limit | Window)
        )

    def _split(self, totals: Node) -> strategies.HeldBack | None:
        rows, of = self._normalizer.linear(totals)
        return strategies.held_back(whole) if isinstance(whole := of(rows), Aggregate) else None

    def _why_hold_back(self, totals: Node) -> str:
        """Empty where eager maintenance is the cheaper. Every run to come is taken to publish, and to weigh alike."""
        assert isinstance(totals, Aggregate)
        if self._strategy not in (None, "hold back") or not (split := self._split(totals)):
            return ""
        if self._strategy:
            return _ASKED
        left, right, unmatched = (self._model.rows(self._expanded(n)) for n in (*split.join.inputs, split.unmatched))
        matches = _GROWTH * (left - unmatched)
        late = _LATE * matches * bool(self._growing_rows(split.join.right))
        moment = Moment(1, True, _GROWTH * left, _GROWTH * right, matches - late, late)
        costs = strategies.weigh([moment], left, unmatched, groups.can_subtract(totals))
        if 4 * costs["hold back"] > costs["eager"]:  # the first run pays for the rows that it holds
            return ""
        return f"a run reads about {costs['hold back']:,.0f} rows, and {costs['eager']:,.0f} if it retracts"

    def _held_back(self, raw: Node, node: Node, why: str) -> Node | None:
        form = totals_of(node, counted=True) if isinstance(node, Aggregate) else None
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
                step = "+".join(dict.fromkeys(scan.step for scan in walk([view]) if isinstance(scan, Scan)))
                key = self._key("view", view := replace(view, step=step))
                if accept(
                    state := State(key, view, (key, view), "views", "a delta then meets one table in place of several")
                ):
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
        if self._has(view.key):
            return True
        if not properties(view.definition).repeatable or self._strategy:
            return properties(view.definition).repeatable and self._strategy == "views"
        body = self._expanded(view.definition)
        joining, storing = self._model.cost(body), writing(self._model, self._model.rows(body), body.types)
        return 2 * storing < joining and joining + storing < _MOST_EXTRA_FOR_A_VIEW * self._model.cost(
            self._expanded(reader)
        )
