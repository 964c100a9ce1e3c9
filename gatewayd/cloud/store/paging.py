"""Keyset paging in both directions: a page costs the same however far it is from the first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

DEFAULT_PAGE_SIZE = 50

type Cursor = int | str


@dataclass(frozen=True)
class PageRequest:
    """The rows that follow `cursor` in the list's order or, if `backward`, precede it."""

    size: int = DEFAULT_PAGE_SIZE
    cursor: Cursor | None = None
    backward: bool = False

    def restrict[Query: sa.Select[Any]](
        self, query: Query, key: sa.ColumnElement[Any], descending: bool
    ) -> Query:
        """Selects one row more than `size`, which shows whether another page exists."""
        scans_down = descending != self.backward
        if self.cursor is not None:
            query = query.where(key < self.cursor if scans_down else key > self.cursor)
        return query.order_by(key.desc() if scans_down else key).limit(self.size + 1)

    def build_page[Item](
        self, items: Sequence[Item], get_key: Callable[[Item], Any], descending: bool
    ) -> Page[Item]:
        """Takes the result of a restricted query, in any order."""
        ordered = sorted(items, key=get_key, reverse=descending)
        page_items = ordered[-self.size :] if self.backward else ordered[: self.size]
        if not page_items:
            return Page([], None, None)
        has_more, has_cursor = len(ordered) > self.size, self.cursor is not None
        has_previous, has_next = (has_more, True) if self.backward else (has_cursor, has_more)
        return Page(
            page_items,
            get_key(page_items[0]) if has_previous else None,
            get_key(page_items[-1]) if has_next else None,
        )


@dataclass(frozen=True)
class Page[Item]:
    items: list[Item]
    previous_cursor: Cursor | None
    next_cursor: Cursor | None


def load_page(
    connection: sa.Connection,
    query: sa.Select[Any],
    key: sa.Column[Any],
    request: PageRequest,
    descending: bool = True,
) -> Page[sa.Row[Any]]:
    rows = connection.execute(request.restrict(query, key, descending)).all()
    return request.build_page(rows, lambda row: getattr(row, key.name), descending)
