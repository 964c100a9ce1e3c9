"""Encodes a table as a feature matrix. The encoder is fitted to training rows only."""

from collections import Counter

import msgspec
import numpy as np
from msgspec import Struct

from gatewayd.flows.table import (
    Column,
    Table,
    count_rows,
    factorise_column,
    is_text,
    normalise_value,
)
from gatewayd.methods.nn.arrays import Floats

MAX_CATEGORIES = 12  # per text column; rarer and unseen values share one more feature
UNIT_QUANTILE = 0.05  # of the non-zero magnitudes: small, yet robust to outliers


class NumericFeature(Struct):
    name: str
    mean: float  # replaces NaN
    minimum: float = msgspec.field(name="least")  # replaces -inf; `maximum` replaces +inf
    maximum: float = msgspec.field(name="most")
    unit: float  # scale of the asinh transform

    def replace_non_finite(self, column: Column) -> Column:
        if np.isfinite(column).all():
            return column
        return np.nan_to_num(column, nan=self.mean, posinf=self.maximum, neginf=self.minimum)


class CategoricalFeature(Struct):
    name: str
    values: list[str]

    def encode_one_hot(self, column: Column) -> Floats:
        index_by_value = {value: index for index, value in enumerate(self.values)}
        values, indices = factorise_column(column)
        category_indices = np.array(
            [index_by_value.get(normalise_value(value), len(index_by_value)) for value in values],
            np.intp,
        )
        return np.eye(len(index_by_value) + 1, dtype=np.float32)[category_indices[indices]]


class FeatureEncoder(Struct):
    numbers: list[NumericFeature]
    categories: list[CategoricalFeature]

    @property
    def column_is_text(self) -> dict[str, bool]:
        """Maps each column that `encode_table` needs to whether it is text."""
        return {
            feature.name: isinstance(feature, CategoricalFeature)
            for feature in self.numbers + self.categories
        }

    @property
    def names(self) -> list[str]:
        """The name of each column of the feature matrix."""
        return [feature.name for feature in self.numbers] + [
            f"{category.name} = {value or 'none'}"
            for category in self.categories
            for value in (*category.values, "other")
        ]

    def encode_table(self, table: Table, *, logarithmic: bool = True) -> Floats:
        """Sizes and rates span ten orders of magnitude, so a network needs a logarithmic scale.

        asinh provides one that is also defined for zero and negative values.
        """
        numbers = np.empty((len(self.numbers), count_rows(table)), np.float32)
        for row, feature in zip(numbers, self.numbers, strict=True):
            values = feature.replace_non_finite(table[feature.name])
            row[:] = np.arcsinh(values / feature.unit) if logarithmic else values
        one_hot = [category.encode_one_hot(table[category.name]) for category in self.categories]
        return np.ascontiguousarray(np.hstack([numbers.T, *one_hot]))


def fit_features(table: Table) -> FeatureEncoder:
    return FeatureEncoder(
        [_fit_numeric(name, column) for name, column in table.items() if not is_text(column)],
        [_fit_categorical(name, column) for name, column in table.items() if is_text(column)],
    )


def _fit_numeric(name: str, column: Column) -> NumericFeature:
    values = column[np.isfinite(column)]
    magnitudes = np.abs(values[values != 0])
    if not len(magnitudes):
        return NumericFeature(name, 0.0, 0.0, 0.0, 1.0)
    unit = np.quantile(magnitudes, UNIT_QUANTILE)
    return NumericFeature(name, *map(float, (values.mean(), values.min(), values.max(), unit)))


def _fit_categorical(name: str, column: Column) -> CategoricalFeature:
    counts: Counter[str] = Counter()
    for value, count in Counter(column.tolist()).items():
        counts[normalise_value(value)] += count
    return CategoricalFeature(
        name, sorted(value for value, _ in counts.most_common(MAX_CATEGORIES))
    )
