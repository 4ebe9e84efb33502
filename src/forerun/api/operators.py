"""`@fr.operator` and `@fr.step`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from forerun.api.annotations import annotation_of, frame_kind, spelled
from forerun.api.session import current, mistake
from forerun.api.table import Table, Texts, listed, read
from forerun.errors import ProjectError, did_you_mean
from forerun.frames import definition_of
from forerun.plan.foreign import Schema, Traits

Columns = Mapping[str, Any]


class Operator:
    """A step's code. Called with tables, it gives its outputs lazily; its other parameters are its arguments."""

    def __init__(
        self,
        code: Callable[..., Any],
        *,
        is_lazy: bool,
        outputs: Sequence[str],
        category: str,
        meta: Mapping[str, Any] | None,
        traits: Traits = Traits(),  # noqa: B008
        columns: Any = None,
        generated: Columns | None = None,
        pure: bool = True,
    ) -> None:
        functools.update_wrapper(self, code)
        self.code, self.name, self.place, self.is_lazy = code, code.__name__, definition_of(code), is_lazy
        self.outputs, self.category, self.meta = tuple(outputs) or (self.name,), category, meta or {}
        self.traits, self.pure, self._columns, self._generated = traits, pure, columns, generated or {}
        self.signature = inspect.signature(code)
        kinds = {name: frame_kind(annotation_of(code, name)) for name in self.signature.parameters}
        self.inputs = {name: kind for name, kind in kinds.items() if kind}
        """The library whose table each input is handed as."""
        self.arguments = {name: each for name, each in self.signature.parameters.items() if not kinds[name]}
        for name in (name for name, kind in self.inputs.items() if (kind == "forerun") != is_lazy):
            hint = "@fr.step takes fr.Table; @fr.operator takes pandas, Polars or Arrow tables"
            raise ProjectError(f'{self.name} cannot take "{name}" as that kind of table', self.place, hint)
        if (traits.partition or traits.rowwise) and (not self.inputs or (traits.partition and traits.rowwise)):
            raise ProjectError("partition_by and rowwise each need an input, and exclude each other", self.place)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """With data frames, an operator is an ordinary function."""
        for name in keywords.keys() - self.signature.parameters.keys():
            hint = did_you_mean(name, self.arguments) or f"it has: {', '.join(self.arguments) or 'none'}"
            raise mistake(f'{self.name} has no argument "{name}"', hint)
        try:
            given = self.signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise mistake(f"{self.name} is {str(error).removeprefix('is ')}") from None
        if not self.is_lazy and not any(isinstance(given.get(name), Table) for name in self.inputs):
            return self.code(*args, **keywords)
        tables = self.build(
            [read(given[name]) for name in self.inputs], {k: v for k, v in given.items() if k in self.arguments}
        )
        return tuple(tables) if len(tables) > 1 else tables[0]

    def build(self, inputs: Sequence[Table], arguments: Mapping[str, Any]) -> list[Table]:
        """One table for each output."""
        if not self.is_lazy:
            return [Table(current(), forms) for forms in current().apply(self, [t.forms for t in inputs], arguments)]
        result = self.code(**dict(zip(self.inputs, inputs, strict=True)), **arguments)
        if len(self.outputs) == 1:
            result = [result]
        elif isinstance(result, Mapping) and result.keys() == set(self.outputs):
            result = [result[name] for name in self.outputs]
        elif not isinstance(result, tuple | list) or len(result) != len(self.outputs):
            raise ProjectError(
                f"{self.name} declares the outputs {', '.join(self.outputs)}, but does not give those", self.place
            )
        return [self._table(each) for each in result]

    def _table(self, result: Any) -> Table:
        if isinstance(result, Table) or hasattr(type(result), "__arrow_c_stream__"):
            return read(result)
        if hasattr(result, "term"):
            return read(result.to_table())
        what = "None" if result is None else f"a {type(result).__name__}"
        raise ProjectError(
            f"step {self.name} gives {what}, not a table", self.place, "return a fr.Table or a fr.Matrix"
        )

    def declared(self, inputs: Sequence[Schema], arguments: Mapping[str, Any]) -> tuple[tuple[Schema, ...], bool]:
        """For each output, the columns whose types are declared; and whether those are all its columns."""
        columns = self._columns
        if callable(columns):
            defaults = {name: each.default for name, each in self.arguments.items()}
            columns = columns(*map(dict, inputs), **{**defaults, **arguments})
        if columns is None or len(self.outputs) == 1:
            columns = [self._generated if columns is None else columns] * len(self.outputs)
        elif isinstance(columns, Mapping):
            columns = [columns.get(name, {}) for name in self.outputs]
        return tuple(
            tuple((name, self._type(type)) for name, type in each.items()) for each in columns
        ), self._columns is not None

    def _type(self, type: Any) -> str:
        if not (found := spelled(type)):
            raise ProjectError(f"{self.name} declares a column as {type!r}, which is no type in DuckDB", self.place)
        return found

    def tree(self) -> dict[str, Any]:
        """Its metadata. What `meta` holds is merged into it."""
        engine, way = ("duckdb", "plan") if self.is_lazy else ("python", next(iter(self.inputs.values()), "python"))
        arguments = {
            name: {
                "type": each.annotation
                if isinstance(each.annotation, str)
                else inspect.formatannotation(each.annotation)
            }
            | ({} if each.default is each.empty else {"default": each.default})
            for name, each in self.arguments.items()
        }
        own = {
            "name": self.name,
            "description": (inspect.getdoc(self.code) or "").partition("\n")[0],
            "category": self.category,
            "inputs": list(self.inputs),
            "outputs": list(self.outputs),
            "arguments": arguments,
            "properties": {name: value for name, value in self.traits._asdict().items() if value},
            "implementations": {engine: way},
        }
        return _merged(own, self.meta)

    def __repr__(self) -> str:
        return f"<{'step' if self.is_lazy else 'operator'} {self.name}({', '.join(self.signature.parameters)})>"


def _merged(tree: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    both = {
        k: _merged(tree[k], v) for k, v in more.items() if isinstance(v, Mapping) and isinstance(tree.get(k), Mapping)
    }
    return {**tree, **more, **both}


def operator(
    code: Callable[..., Any] | None = None,
    /,
    *,
    outputs: Sequence[str] = (),
    partition_by: Texts = (),
    order_by: Texts = (),
    rowwise: bool = False,
    reads: Texts | None = None,
    generates: Texts | Columns | None = None,
    columns: Columns | Callable[..., Any] | None = None,
    cost: float | None = None,
    selectivity: float | None = None,
    pure: bool = True,
    category: str = "other",
    meta: Mapping[str, Any] | None = None,
) -> Any:
    """Makes a step of a function from data frames to a data frame. Its parameters name its inputs.

    ```python
    @fr.operator(partition_by=["region"], order_by=["day"])
    def smoothed(readings: pd.DataFrame) -> pd.DataFrame:
        return readings.assign(level=readings["value"].rolling(7, min_periods=1).mean())
    ```
    """
    generated = generates if isinstance(generates, Mapping) else None
    read_names, made = (
        None if names is None else tuple(listed([list(names) if isinstance(names, Mapping) else names]))
        for names in (reads, generates)
    )
    traits = Traits(
        tuple(listed([partition_by])), tuple(listed([order_by])), rowwise, read_names, made, cost, selectivity
    )
    make = functools.partial(
        Operator,
        is_lazy=False,
        outputs=outputs,
        category=category,
        meta=meta,
        traits=traits,
        columns=columns,
        generated=generated,
        pure=pure,
    )
    return make(code) if code else make


def step(
    code: Callable[..., Any] | None = None,
    /,
    *,
    outputs: Sequence[str] = (),
    category: str = "other",
    meta: Mapping[str, Any] | None = None,
) -> Any:
    """Makes a step of a function that builds a `Table` from others, so that the optimizer sees all of it.

    ```python
    @fr.step
    def recent(orders: fr.Table) -> fr.Table:
        return orders.filter("year >= 2020")
    ```
    """
    make = functools.partial(Operator, is_lazy=True, outputs=outputs, category=category, meta=meta)
    return make(code) if code else make
