"""The columns of `pivot` and `unpivot`, as a clause and as DuckDB's statement."""

from collections.abc import Sequence

from sqlglot import exp

from dbt_dex.sql.scopes import Expressions, Reading, Scope, combined, span_of
from dbt_dex.sql.traces import Field, How


def pivoted(node: exp.Pivot, scope: Scope, names: Expressions) -> tuple[list[Field], list[Field], list[Field]]:
    """The fields that pass through, those that are made, and the one behind any column that the data names."""
    return _unpivot(node, scope, names) if node.args.get("unpivot") else _pivot(node, scope, names)


def _pivot(node: exp.Pivot, scope: Scope, names: Expressions) -> tuple[list[Field], list[Field], list[Field]]:
    reading, keys = Reading(), Reading()
    turned = node.args.get("fields") or node.expressions
    shapes = []
    for part in [*node.expressions, *(node.args.get("fields") or ()), *(node.args.get("using") or ())]:
        earlier = len(reading.fields)
        shapes.append(names.read(part, scope, "pivot", reading))
        listed = isinstance(part, exp.In) and part.expressions and not part.find(exp.PivotAny, exp.Query)
        if not listed and any(part is key for key in turned):
            names.headings += reading.fields[earlier:]
    shape = hash(tuple(shapes))
    if group := node.args.get("group"):
        names.read(group, scope, "group", keys)
    kept = keys.fields if group else [found for found in scope.visible if found not in reading.fields]
    return kept, [], [Field("", "", shape, frozenset(reading.origins), reading.unknown, reads=reading.fields)]


def _unpivot(node: exp.Pivot, scope: Scope, names: Expressions) -> tuple[list[Field], list[Field], list[Field]]:
    if clause := next(iter(node.args.get("fields") or ()), None):
        entries, label, values = clause.expressions, clause.this, node.expressions
    else:
        into = node.args.get("into")
        entries = node.expressions
        label = into.this if into else exp.to_identifier("name")
        values = into.expressions if into else [exp.to_identifier("value")]
    values = [part for value in values for part in (value.expressions if isinstance(value, exp.Tuple) else [value])]
    groups: list[list[Field]] = []
    labels: list[str] = []
    for entry in entries:
        reading = Reading()
        value = entry.this if isinstance(entry, exp.Alias) else entry
        names.read(value, scope, "pivot", reading)
        excluded = {
            column.name.lower() for star in value.find_all(exp.Star) for column in star.args.get("except_") or ()
        }
        read = [found for found in reading.fields if found.name.lower() not in excluded]
        groups += [read] if len(values) > 1 else [[found] for found in read]
        labels += [entry.alias] if entry.alias else [found.key for found in read]

    def made(name: exp.Expr, fields: Sequence[Field], how: How = "copied") -> Field:
        identifier = name.this if isinstance(name, exp.Column) else name
        result = combined(identifier.name, names.key_of(identifier), fields, how)
        result.span = span_of(identifier)
        return result

    # The names of the unpivoted columns become values.
    label_field = made(label, [])
    label_field.shape = hash(tuple(labels))
    value_fields = [made(value, [f for group in groups for f in group[at : at + 1]]) for at, value in enumerate(values)]
    kept = [found for found in scope.visible if not any(found in group for group in groups)]
    return kept, [label_field, *value_fields], []
