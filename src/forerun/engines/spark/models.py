"""Fitting one of MLlib's estimators. PySpark's own classes would choose their client by a variable of the process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from forerun.engines.spark import client

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _functions(frame: DataFrame) -> Any:
    return import_module(f"pyspark.ml{'.connect' * client.is_connected(frame.sparkSession)}.functions")


def with_vector(frame: DataFrame, column: str) -> DataFrame:
    """With a column of arrays also as the vectors `features`."""
    return frame.withColumn("features", _functions(frame).array_to_vector(frame[column]))


def as_floats(frame: DataFrame, column: str) -> DataFrame:
    """With arrays in place of a column of vectors."""
    return frame.withColumn(column, _functions(frame).vector_to_array(frame[column], "float32"))


class _Local(NamedTuple):
    model: Any

    def get(self, *path: str) -> Any:
        return reduce(getattr, path, self.model)

    def centres(self) -> Any:
        return self.model._call_java("clusterCenterMatrix").toArray()

    def table(self, method: str) -> DataFrame:
        frame: DataFrame = getattr(self.model, method)()
        return frame


class _Served(NamedTuple):
    spark: Any
    id: str

    def get(self, *path: str) -> Any:
        from pyspark.sql.connect import proto

        methods = [proto.Fetch.Method(method=name) for name in path]
        return _asked(self.spark, fetch=proto.Fetch(obj_ref=proto.ObjectRef(id=self.id), methods=methods))

    def centres(self) -> Any:
        return self.get("clusterCenterMatrix").toArray()

    def table(self, method: str) -> DataFrame:
        from pyspark.ml.connect.proto import AttributeRelation
        from pyspark.sql.connect import dataframe, proto

        return dataframe.DataFrame(AttributeRelation(self.id, [proto.Fetch.Method(method=method)]), self.spark)


def _asked(spark: Any, **command: Any) -> Any:
    from pyspark.ml.connect.serialize import deserialize
    from pyspark.sql.connect import proto

    return deserialize(spark.client.execute_command(proto.Command(ml_command=proto.MlCommand(**command)))[1])


@contextmanager
def fitted(estimator: str, frame: DataFrame, **settings: Any) -> Iterator[_Local | _Served]:
    """`estimator` is such as `clustering.KMeans`."""
    if not client.is_connected(frame.sparkSession):
        module, name = estimator.split(".")
        yield _Local(getattr(import_module(f"pyspark.ml.{module}"), name)(**settings).fit(frame))
        return
    from pyspark.ml.connect.serialize import serialize_ml_params_values
    from pyspark.sql.connect import proto

    rows: Any = frame
    spark, kind = rows.sparkSession, proto.MlOperator.OPERATOR_TYPE_ESTIMATOR
    fit = proto.MlCommand.Fit(
        estimator=proto.MlOperator(name=f"org.apache.spark.ml.{estimator}", uid="forerun", type=kind),
        params=serialize_ml_params_values(settings, spark.client),
        dataset=rows._plan.plan(spark.client),
    )
    model = _Served(spark, _asked(spark, fit=fit).obj_ref.id)
    yield model
    spark.client._delete_ml_cache([model.id])
