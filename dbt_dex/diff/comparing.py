"""Runs `diff MODEL`: compares its rows and values with a git revision or another target."""

from dataclasses import asdict

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.engine.parsing.changes import edited_nodes, nodes_reading_changes
from dbt_dex.engine.parsing.supplying import supply
from dbt_dex.engine.project import Project
from dbt_dex.engine.session import open_session
from dbt_dex.files.base_packages import BasePackages
from dbt_dex.files.git import changes_since
from dbt_dex.plans.branch_parser import BranchParser
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.comparison import Comparison, Side
from dbt_dex.rows.reading import objected, on_project
from dbt_dex.rows.screening import Screen
from dbt_dex.rows.sides import Sides
from dbt_dex.rows.sizes import screened_sides, sizes_of, suspects
from dbt_dex.rows.versions import Version, comparison
from dbt_dex.rows.wording import findings_for

MOST_SAMPLES = 100


def diff(scope: Scope, model: str, base: str | None = None, against: str | None = None, sample: int = 0) -> Report:
    if base and against:
        raise DexError("--base and --against do not go together.", "Compare with a git revision or with a target.")
    if not 0 <= sample <= MOST_SAMPLES:
        raise DexError(f"--sample takes a number from 0 to {MOST_SAMPLES}.")
    if against:
        return on_project(
            scope, "diff", "diff", lambda project: _against(project, project.node(model), against, sample)
        )

    files, commit = changes_since(scope.root(), base)
    with open_session(scope) as session:
        parser = BranchParser(session, "diff", files, BasePackages(session.root, commit))
        states = parser.states()
        before, after = states.before, states.after
        if not after:
            return Report(findings=states.findings)
        node = after.node(model)
        if not before or node.id not in before.nodes:
            raise DexError(
                f"`{node.name}` is new since {base or 'HEAD'}, or dbt cannot load that revision.",
                "Choose another with --base.",
            )
        changed = {node.id, *edited_nodes(before, after), *nodes_reading_changes(before, after)}
        supplied = supply(parser, before, parser.base, after)
        sides = Sides(before, after, {each.id for each in after.downstream(after.nodes[key] for key in changed)})
        for state, when in ((after, "now"), (before, f"at {base or 'HEAD'}")):
            _require_sql(state, state.nodes[node.id], when)
        if objection := after.authorize(sides.priced([node])):
            report = objected(objection)
        else:
            compared = sides.compare(node)
            assert compared
            report = _measured(after, node, compared, [sides.old.origins, sides.new.origins], sample, base=commit)
            report.data["inputs"] = supplied.described()
        report.cost = parser.gate.settle()
    return report


def _require_sql(project: Project, node: Node, when: str) -> None:
    binding = project.bind(node)
    if node.kind not in ("model", "seed") or not binding.sql:
        problem = binding.problem.message if binding.problem else binding.unchecked
        reason = problem or "its rows do not follow from its code"
        raise DexError(
            f"The rows of `{node.name}` {when} cannot be worked out: {reason}.", "--against compares stored tables."
        )


def _against(project: Project, node: Node, name: str, sample: int) -> Report:
    database, targets = project.database, {target.name: target for target in project.other_targets()}
    if name not in targets:
        fix = did_you_mean(name, targets) or f"The others are: {', '.join(targets) or 'none'}."
        raise DexError(f"The profile has no other {database.type} target `{name}`.", fix)
    if project.bind(node).named_by:
        raise DexError(f"`{node.name}` cannot be compared: {project.bind(node).unchecked}.")
    theirs = project.relation_under(targets[name], node)
    columns = database.columns_of(theirs)
    if columns is None:
        raise DexError(
            f"{theirs} cannot be read from the target `{project.target}`.",
            database.why_unreachable() or f"Check that `{name}` has built it.",
        )
    version, stored = Version(project, ()), database.stored_columns(node)
    if not stored:
        _require_sql(project, node, "here")
    ours = Side(f"select * from {node.relation_name}", stored) if stored else version.side(node)
    assert ours
    compared = comparison(
        project, node, Side(f"select * from {theirs}", columns), ours, version.origins.reading_the_clock(node)
    )
    return _measured(project, node, compared, [version.origins], sample, against=name)


def _measured(
    project: Project, node: Node, comparison: Comparison, origins: list[Origins], sample: int, **other_side: str | None
) -> Report:
    if not comparison.has_shared:
        before, after = (", ".join(column.name for column in side.columns[:5]) for side in comparison.sides)
        raise DexError(
            f"The two versions of `{node.name}` have no column in common, so no row can be compared.",
            f"One has {before}; the other {after}.",
        )
    personal = {
        name for name in comparison.names for side in origins if side.is_personal(side.project.nodes[node.id], name)
    }
    shown = {name.lower() for name in comparison.names if sample and name not in personal}
    screen = Screen(origins[-1], same_sources=False)
    judging = [sql for side in screened_sides(comparison, shown) for sql in screen.queries(*side, node)]
    if objection := project.authorize([*comparison.queries(), *judging]):
        return objected(objection)
    found = comparison.run()
    sizes = sizes_of(node, comparison, found, origins)
    data = {**other_side, "model": node.id, **asdict(found), **comparison.unshared}
    data["sizes"] = {name: asdict(size) for name, size in sizes.items()}
    report = Report(data, list(findings_for(project, node, found, sizes)), view="diff")
    if sample:
        shown -= suspects(node, comparison, origins[-1], shown) if found.moved else set()
        withheld = [name for name in comparison.names if name.lower() not in shown]
        rows = comparison.sample(set(comparison.names) - set(withheld), sample) if found.moved else []
        report.data |= {"sample": rows, "withheld": withheld}
    return report
