"""Gives the rows that a table has after a DML statement, as a select, for engines that only read."""

import sqlglot
from sqlglot import exp


def rows_after(sql, dialect, columns):
    """`columns` are the table's names and types. Returns the select, and a count of rows that are matched twice."""
    statement = sqlglot.parse_one(sql, dialect)
    quoted = [exp.to_identifier(name, quoted=True).sql(dialect) for name, _ in columns]

    def text(node):
        return node.sql(dialect)

    def listed(values):
        typed = zip(values, quoted, columns, strict=True)
        return ", ".join(f"cast({value} as {kind}) as {name}" for value, name, (_, kind) in typed)

    if isinstance(statement, exp.Update) and (source := statement.args.get("from_")):
        changes = ", ".join(map(text, statement.expressions))
        merge = f"merge into {text(statement.this)} using {text(source.this)} on {text(statement.args['where'].this)}"
        statement = sqlglot.parse_one(f"{merge} when matched then update set {changes}", dialect)
    if isinstance(statement, exp.Merge):
        return _merged(statement, [name.lower() for name, _ in columns], quoted, listed, text)
    where = text(statement.args["where"].this) if statement.args.get("where") else "true"
    if isinstance(statement, exp.Delete):
        return f"select * from {text(statement.this)} where not coalesce({where}, false)", None
    changes = {each.this.name.lower(): text(each.expression) for each in statement.expressions}
    values = [
        f"case when {where} then {changes[name.lower()]} else {own} end" if name.lower() in changes else own
        for (name, _), own in zip(columns, quoted, strict=True)
    ]
    return f"select {listed(values)} from {text(statement.this)}", None


def _merged(merge, names, quoted, listed, text):
    target, source = merge.this.copy(), merge.args["using"].copy()
    ours, theirs = target.alias_or_name, source.alias_or_name
    for side in (target, source):
        side.set("alias", None)
    joined = (
        f"(select *, row_number() over (order by 1 + 0) as dex_row from {text(target)}) as {ours}"
        f" full join (select *, 1 as dex_source from {text(source)}) as {theirs} on {text(merge.args['on'])}"
    )
    whens, values, deleting = [], [[] for _ in names], ["-1"]
    for number, when in enumerate(merge.args["whens"].expressions, 1):
        then, case = when.args["then"], "dex_row is not null and dex_source is not null"
        if not when.args.get("matched"):
            case = "dex_source is null" if when.args.get("source") else "dex_row is null"
        condition = text(when.args["condition"]) if when.args.get("condition") else "true"
        whens.append((case, condition))
        if not isinstance(then, exp.Insert | exp.Update):
            deleting.append(str(number))
            continue
        given = _assignments(then, names, quoted, theirs, text)
        for at, name in enumerate(names):
            values[at] += [f"when {number} then {given[name]}"] if name in given else []
    action = "case " + " ".join(f"when {a} and ({b}) then {n}" for n, (a, b) in enumerate(whens, 1)) + " else 0 end"
    after = [
        f"case {action} {' '.join(cases)} else {ours}.{name} end" if cases else f"{ours}.{name}"
        for cases, name in zip(values, quoted, strict=True)
    ]
    place = f"row_number() over (partition by dex_row order by {action} desc) as dex_place"
    rows = f"select {listed(after)}, dex_row, {action} as dex_action, {place} from {joined}"
    kept = f"case when dex_row is null then dex_action > 0 else dex_place = 1 end and dex_action not in ({', '.join(deleting)})"
    twice = f"select count(*) from ({rows}) as t where dex_row is not null and dex_place > 1 and dex_action > 0"
    return f"select {', '.join(quoted)} from ({rows}) as t where {kept}", twice


def _assignments(then, names, quoted, source, text):
    if isinstance(then, exp.Update):
        pairs = [(each.this, each.expression) for each in then.expressions if isinstance(each, exp.EQ)]
    elif isinstance(values := then.args.get("expression"), exp.Tuple):
        targets = then.this.expressions if then.this else map(exp.to_identifier, names)
        pairs = list(zip(targets, values.expressions, strict=True))
        for column in (each for _, value in pairs for each in value.find_all(exp.Column) if not each.table):
            column.set("table", exp.to_identifier(source))
    else:
        pairs = []
    everything = {name: f"{source}.{own}" for name, own in zip(names, quoted, strict=True)}
    return {column.name.lower(): text(value) for column, value in pairs} or everything
