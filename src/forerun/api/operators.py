"""`@fr.operator` and `@fr.step`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypedDict, Unpack, overload

from forerun.api.annotations import annotation_of, frame_kind, spelled
from forerun.api.session import current, mistake
from forerun.api.table import Table, Texts, is_table, listed, read
from forerun.errors import ProjectError, did_you_mean
from forerun.frames import definition_of
from forerun.plan.foreign import Schema, Traits

Code = Callable[..., Any]
Columns = Mapping[str, Any]
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Operator:
    """A step's code. Called with tables, it gives its outputs lazily; its other parameters are its arguments."""

    def __init__(
        self,
        code: Callable[..., Any],
        *,
        is_lazy: bool,
        outputs: Texts = (),
        category: str = "other",
        meta: Mapping[str, Any] | None = None,
        traits: Traits = Traits(),  # noqa: B008
        columns: Any = None,
        generated: Columns | None = None,
        pure: bool = True,
    ) -> None:
        functools.update_wrapper(self, code)
        self.code, self.name, self.place, self.is_lazy = code, code.__name__, definition_of(code), is_lazy
        self.outputs, self.category, self.meta = tuple(listed([outputs])) or (self.name,), category, meta or {}
        self.traits, self.pure, self._columns, self._generated = traits, pure, columns, generated or {}
        self.signature = inspect.signature(code)
        if any(each.kind not in _NAMED for each in self.signature.parameters.values()):
            raise ProjectError(f"{self.name} is given its inputs and arguments by name, so each needs one", self.place)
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
        arguments = {name: value for name, value in given.items() if name in self.arguments}
        tables = self.build([read(given[name]) for name in self.inputs], arguments)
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
            message = f"{self.name} declares the outputs {', '.join(self.outputs)}, but does not give those"
            raise ProjectError(message, self.place, "return a tuple in that order, or a dict with those keys")
        return [self._table(each) for each in result]

    def _table(self, result: Any) -> Table:
        if is_table(result):
            return read(result)
        if hasattr(result, "term"):
            return read(result.to_table())
        what = "None" if result is None else f"a {type(result).__name__}"
        hint = "return a fr.Table or a fr.Matrix"
        raise ProjectError(f"step {self.name} gives {what}, not a table", self.place, hint)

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
        schemas = tuple(tuple((name, self._type(type)) for name, type in each.items()) for each in columns)
        return schemas, self._columns is not None

    def _type(self, type: Any) -> str:
        if not (found := spelled(type)):
            raise ProjectError(f"{self.name} declares a column as {type!r}, which is no type in DuckDB", self.place)
        return found

    def tree(self) -> dict[str, Any]:
        """Its metadata. What `meta` holds is merged into it."""
        engine, way = ("duckdb", "plan") if self.is_lazy else ("python", next(iter(self.inputs.values()), "python"))
        own = {
            "name": self.name,
            "description": (inspect.getdoc(self.code) or "").partition("\n")[0],
            "category": self.category,
            "inputs": list(self.inputs),
            "outputs": list(self.outputs),
            "arguments": {name: _argument_tree(each) for name, each in self.arguments.items()},
            "properties": {name: value for name, value in self.traits._asdict().items() if value},
            "implementations": {engine: way},
        }
        return _merged(own, self.meta)

    def __repr__(self) -> str:
        return f"<{'step' if self.is_lazy else 'operator'} {self.name}({', '.join(self.signature.parameters)})>"


def _argument_tree(parameter: inspect.Parameter) -> dict[str, Any]:
    annotation = parameter.annotation
    tree = {"type": annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)}
    return tree if parameter.default is parameter.empty else {**tree, "default": parameter.default}


def _merged(tree: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    branches = [key for key in more if isinstance(more[key], Mapping) and isinstance(tree.get(key), Mapping)]
    return {**tree, **more, **{key: _merged(tree[key], more[key]) for key in branches}}


class StepOptions(TypedDict, total=False):
    outputs: Texts
    category: str
    meta: Mapping[str, Any] | None


class OperatorOptions(StepOptions, total=False):
    partition_by: Texts
    order_by: Texts
    rowwise: bool
    reads: Texts | None
    generates: Texts | Columns | None
    columns: Columns | Callable[..., Any] | None
    cost: float | None
    selectivity: float | None
    pure: bool


def _checked(options: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    for name in options.keys() - known:
        hint = did_you_mean(name, known) or f"there are: {', '.join(known)}"
        raise mistake(f'no option named "{name}"', hint)
    return dict(options)


def _names(given: Texts | Columns | None) -> tuple[str, ...] | None:
    return None if given is None else tuple(listed([list(given) if isinstance(given, Mapping) else given]))


@overload
def operator(code: Code, /, **options: Unpack[OperatorOptions]) -> Operator: ...
@overload
def operator(**options: Unpack[OperatorOptions]) -> Callable[[Code], Operator]: ...
def operator(code: Code | None = None, /, **options: Unpack[OperatorOptions]) -> Any:
    """Makes a step of a function from data frames to a data frame. Its parameters name its inputs.

    ```python
    @fr.operator(partition_by=["region"], order_by=["day"])
    def smoothed(readings: pd.DataFrame) -> pd.DataFrame:
        return readings.assign(level=readings["value"].rolling(7, min_periods=1).mean())
    ```
    """
    rest = _checked(options, OperatorOptions.__annotations__)
    generates = rest.pop("generates", None)
    traits = Traits(
        partition=_names(rest.pop("partition_by", None)) or (),
        order=_names(rest.pop("order_by", None)) or (),
        rowwise=rest.pop("rowwise", False),
        reads=_names(rest.pop("reads", None)),
        generates=_names(generates),
        cost=rest.pop("cost", None),
        selectivity=rest.pop("selectivity", None),
    )
    generated = generates if isinstance(generates, Mapping) else None

    def make(code: Code) -> Operator:
        return Operator(code, is_lazy=False, traits=traits, generated=generated, **rest)

    return make(code) if code else make


@overload
def step(code: Code, /, **options: Unpack[StepOptions]) -> Operator: ...
@overload
def step(**options: Unpack[StepOptions]) -> Callable[[Code], Operator]: ...
def step(code: Code | None = None, /, **options: Unpack[StepOptions]) -> Any:
    """Makes a step of a function that builds a `Table` from others, so that the optimizer sees all of it.

    ```python
    @fr.step
    def recent(orders: fr.Table) -> fr.Table:
        return orders.filter("year >= 2020")
    ```
    """
    rest = _checked(options, StepOptions.__annotations__)

    def make(code: Code) -> Operator:
        return Operator(code, is_lazy=True, **rest)

    return make(code) if code else make
