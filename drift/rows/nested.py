"""Nested data as flat tables: objects become columns, and lists become child tables."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, MapType, NullType, StructType

from drift.codes import Code
from drift.config.guard import Guard, strictest
from drift.errors import TableError
from drift.rows import documents
from drift.rows.casts import as_json
from drift.rows.discards import Offence, with_digests
from drift.rows.documents import Path
from drift.rows.hashes import fingerprint, with_hashes, without_exponent
from drift.schema.columns import INDEX, OP, ORIGINAL, OWN_PREFIX, POSITION, Column, Shape, named
from drift.spark.extract import Extract, without_deletes
from drift.spark.sql import literal, quote
from drift.spark.stage import stage

_ITEM = "_drift_item"
_CARRIED = (OP, POSITION, ORIGINAL)


@dataclass(frozen=True)
class Flat:
    """One table's rows of a batch. The table itself has the name ''."""

    name: str
    extract: Extract
    offences: tuple[Offence, ...] = ()  # their mode is still to be taken from the contract
    matched: frozenset[str] = frozenset()  # the guard's entries that have matched a field
    # By a field that has a default, a column of the rows that says whether a document lacks it.
    absences: Mapping[str, str] = field(default_factory=dict)
    json_fields: frozenset[str] = frozenset()  # the columns whose values JSON has spelt


@dataclass
class _Table:
    name: str
    rows: DataFrame
    key: tuple[Column, ...]
    known: Shape | None
    guard: Guard
    list_name: str = ""
    columns: list[tuple[Column, str]] = field(default_factory=list)
    lists: list[tuple[Path, str, int]] = field(default_factory=list)
    offences: list[Offence] = field(default_factory=list)
    to_hash: list[Column] = field(default_factory=list)
    matched: set[str] = field(default_factory=set)
    absences: dict[str, str] = field(default_factory=dict)  # SQL, by a name in lower case
    json_fields: set[str] = field(default_factory=set)

    def full_name(self, path: Path) -> str:
        return "__".join((self.name, *path) if self.name else path)

    def treatment(self, path: Path) -> str | None:
        rules = self.guard.rules_for(self.full_name(path))
        self.matched |= {str(rule.entry) for rule in rules}
        return strictest(rule.treatment for rule in rules)

    def require_unguarded(self, path: Path, text: str, place: str) -> None:
        """`text` is JSON that is stored as it is, so no field can be taken out of it."""
        name = self.full_name(path)
        for rule, step in () if self.treatment(path) else self.guard.last_steps(name).items():
            if not self.rows.where(has_key(text, [step])).isEmpty():
                raise TableError(
                    f"{name} has a field that {rule.entry} in {rule.setting} may match, {place}. "
                    f"Nothing was written. List {name} in exclude_columns or hash_columns. If "
                    f"that field is harmless, list {name} in allow_columns, which overrules a "
                    "pattern or an outer level.",
                    Code.SETTINGS_DO_NOT_FIT,
                )

    def column_name(self, path: Path) -> str:
        name = "__".join(path) or "value"
        # An item's own `id` must not meet its parent's.
        return f"{self.list_name}__{name}" if self.name and named(self.key, name) else name

    def known_type(self, path: Path) -> str | None:
        before = named(self.known.columns, self.column_name(path)) if self.known else None
        return before.type if before else None

    def add(self, path: Path, value: str, type_: str) -> None:
        column = Column(self.column_name(path), type_)
        if self.treatment(path) and self.guard.key:
            column = Column(column.name, "string", hashed=fingerprint(self.guard.key))
            self.to_hash.append(column)
        self.columns.append((column, value))

    def offend(self, path: Path, condition: str, reason: str) -> None:
        flag = f"{OWN_PREFIX}offends_{len(self.offences)}"
        self.rows = self.rows.selectExpr("*", f"{condition} AS {flag}")
        self.offences.append(Offence(self.column_name(path), flag, "data_type", "", reason))


@dataclass(frozen=True)
class Flattener:
    json_columns: Collection[str]
    max_depth: int
    known: Mapping[str, Shape]  # by part, as last synced
    guard: Guard
    defaulted: Callable[[str], Collection[str]]  # a part's fields with a default
    is_text: Callable[[str, str], bool]  # whether a part's target has this column, as text

    def flatten(self, extract: Extract) -> list[Flat]:
        """The table first, and each child after its parent."""
        shape, types = extract.shape, {f.name: f.dataType for f in extract.rows.schema}
        opened = [
            c.name for c in shape.columns if c.name in self.json_columns or _is_open(types[c.name])
        ]
        if not opened:
            return [Flat("", extract)]
        if in_key := [name for name in opened if name in shape.key]:
            raise TableError(
                f"The key column {in_key[0]} must hold plain values.", Code.COLUMN_UNSUPPORTED
            )
        listed = (column for column in shape.columns if column.name in self.json_columns)
        texts = [column.name for column in listed if column.type == "string"]
        rows, parsed = documents.parse(extract.rows, texts)
        table = _Table("", rows, shape.key_columns, self.known.get(""), self.guard)
        for column in shape.columns:
            if column.name not in opened:
                table.columns.append((column, quote(column.name)))
            elif column.name in parsed:
                self._text(table, column.name, parsed[column.name])
            else:
                self._typed(table, (column.name,), quote(column.name), types[column.name], 0)
        root = self._part(table, extract, roots=opened)
        parts = [root, *self._children(table, extract)]
        names = [part.name.lower() for part in parts]
        if shared := [name for name in names if names.count(name) > 1]:
            raise TableError(
                f"Two lists would share the child table {shared[0]}, as the lake ignores case "
                "and __ joins names. Rename one, or lower max_depth.",
                Code.NAMES_COLLIDE,
            )
        return parts

    def _children(self, parent: _Table, extract: Extract) -> Iterator[Flat]:
        for path, items, depth in parent.lists:
            if not parent.key:
                raise TableError(
                    f"{parent.column_name(path)} holds lists, and their child table needs its "
                    "parent's key. Set primary_key.",
                    Code.SETTINGS_DO_NOT_FIT,
                )
            name = "__".join(filter(None, (parent.name, *(path or ("value",)))))
            level = sum(column.name.startswith(INDEX) for column in parent.key) + 1
            index = Column(INDEX if level == 1 else f"{INDEX}_{level}", "int")
            rows = without_deletes(parent.rows if parent.name else with_digests(parent.rows))
            rows = rows.selectExpr(
                *(quote(column.name) for column in parent.key),
                *([ORIGINAL] if ORIGINAL in rows.columns else []),
                f"posexplode({items}) AS ({index.name}, {_ITEM})",
            )
            key = (*parent.key, index)
            known = self.known.get(name.lower())
            child = _Table(name, rows, key, known, self.guard, ("value", *path)[-1])
            child.columns += [(column, quote(column.name)) for column in key]
            self._typed(child, (), _ITEM, rows.schema[_ITEM].dataType, depth + 1)
            yield self._part(child, extract, roots=None)
            yield from self._children(child, extract)

    def _typed(self, table: _Table, path: Path, value: str, type_: DataType, depth: int) -> None:
        if table.treatment(path) == "exclude":
            return
        if type_.typeName() == "variant":
            self._variant(table, path, value, depth)
        elif isinstance(type_, NullType):
            return  # It gets a column once it has a type.
        elif not _is_open(type_):
            table.add(path, value, type_.simpleString())
        elif depth >= self.max_depth:
            table.require_unguarded(path, as_json(value), self._too_deep)
            table.add(path, as_json(value), "string")
            table.offend(path, f"{value} IS NOT NULL", self._too_deep)
        elif isinstance(type_, StructType):
            for each in type_:
                inner = f"{value}.{quote(each.name)}"
                self._typed(table, (*path, each.name), inner, each.dataType, depth + 1)
        elif isinstance(type_, MapType):
            keys = f"""transform(map_keys({value}), k -> concat('"', string(k), '":'))"""
            table.require_unguarded(path, f"array_join({keys}, '')", "as the key of a map")
            table.lists.append((path, f"map_entries({value})", depth))
        else:
            table.lists.append((path, value, depth))

    def _text(self, table: _Table, name: str, document: documents.Parsed) -> None:
        given, holder = quote(name), document.variant
        if not document.has_malformed:
            self._variant(table, (name,), holder, 0)
            return
        malformed = f"{given} IS NOT NULL AND {holder} IS NULL"
        table.require_unguarded((name,), f"IF({malformed}, {given}, '')", "in malformed JSON")
        table.offend((name,), malformed, "malformed JSON")
        as_text = f"IF({malformed}, CAST({given} AS variant), {holder})"
        self._variant(table, (name,), as_text, 0)

    def _variant(self, table: _Table, root: Path, document: str, depth: int) -> None:
        room = self.max_depth - depth
        for below, kinds in documents.kinds_by_path(table.rows, document, levels=room).items():
            path, value = (*root, *below), document
            if (treatment := table.treatment(path)) == "exclude":
                continue
            for step in below:
                value = f"try_element_at({documents.members(value)}, {literal(step)})"
            table.absences[table.column_name(path).lower()] = f"{value} IS NULL"
            is_open = f"{documents.kind(value)} IN ('OBJECT', 'ARRAY')"
            has_open = bool(kinds.keys() & {"OBJECT", "ARRAY"})
            if has_open and len(below) >= room:
                text = f"variant_get({value}, '$', 'string')"
                table.require_unguarded(path, text, self._too_deep)
                table.add(path, text, "string")
                table.offend(path, is_open, self._too_deep)
                continue
            if type_ := documents.scalar_type(kinds, before=table.known_type(path)):
                # A field's type goes by the batch, and its hash and its spelling must not.
                name = table.column_name(path)
                type_ = "string" if treatment or self.is_text(table.name, name) else type_
                table.json_fields.add(name)
                plain = f"variant_get({value}, '$', '{type_}')"
                if type_ == "string" and any(k.startswith(("DOUBLE", "DECIMAL")) for k in kinds):
                    plain = _as_text(value)
                table.add(path, f"IF({is_open}, NULL, {plain})" if has_open else plain, type_)
            if "ARRAY" in kinds:
                table.lists.append((path, documents.items(value), depth + len(below)))

    def _part(self, table: _Table, whole: Extract, *, roots: Collection[str] | None) -> Flat:
        columns = list(table.columns)
        # A field that a document lacks is NULL in it, and must not keep an older value.
        for old in table.known.columns if table.known else ():
            lower = f"{old.name}__".lower()
            is_inside = roots is None or any(lower.startswith(f"{r}__".lower()) for r in roots)
            if is_inside and not old.declared and not named((c for c, _ in columns), old.name):
                columns.append((old, f"CAST(NULL AS {old.type})"))
                table.absences.setdefault(old.name.lower(), "true")
        defaulted = (n for n in self.defaulted(table.name) if n.lower() in table.absences)
        absences = {name: f"{OWN_PREFIX}lacks_{i}" for i, name in enumerate(defaulted)}
        seen: set[str] = set()
        for column, _ in columns:
            is_ours = column.name.startswith(OWN_PREFIX) and not (
                column in table.key or column.declared
            )
            if column.name.lower() in seen or is_ours:
                raise TableError(
                    f"Two fields would share the column {column.name}, as the lake ignores case "
                    "and __ joins names. Rename one, or lower max_depth.",
                    Code.NAMES_COLLIDE,
                )
            seen.add(column.name.lower())
        rows = table.rows.selectExpr(
            *(f"{value} AS {quote(column.name)}" for column, value in columns),
            *(name for name in _CARRIED if name in table.rows.columns),
            *(offence.condition for offence in table.offences),
            *(f"{table.absences[name.lower()]} AS {flag}" for name, flag in absences.items()),
        )
        rows, count = stage(with_hashes(rows, table.to_hash, self.guard.key))
        key = tuple(column.name for column in table.key)
        shape = Shape(tuple(column for column, _ in columns), key, whole.shape.identity)
        extract = replace(whole, rows=rows, shape=shape, count=count)
        matched, json_fields = frozenset(table.matched), frozenset(table.json_fields)
        return Flat(table.name, extract, tuple(table.offences), matched, absences, json_fields)

    @property
    def _too_deep(self) -> str:
        return f"nested deeper than max_depth ({self.max_depth})"


def _as_text(value: str) -> str:
    """A variant as text. A number is spelt as a column of its value is, however JSON wrote it."""
    number, kind = f"variant_get({value}, '$', 'double')", documents.kind(value)
    return (
        f"CASE WHEN {kind} = 'DOUBLE' THEN {without_exponent(number, f'CAST({number} AS string)')} "
        f"WHEN startswith({kind}, 'DECIMAL') THEN to_json({value}) "
        f"ELSE variant_get({value}, '$', 'string') END"
    )


def has_key(text: str, keys: Iterable[str]) -> str:
    """SQL for whether JSON text has a key that one of these regular expressions matches."""
    pattern = '(?iu)"(?:' + "|".join(keys) + r')"\s*:'
    return f"{text} RLIKE {literal(pattern)}"


def _is_open(type_: DataType) -> bool:
    return type_.typeName() in ("struct", "array", "map", "void", "variant")
