"""`transform test --incremental`: replays one model's history in a throwaway schema."""

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.ci.building import Builder, leaving_no_file, turn_at_files
from dbt_dex.ci.placement import Placement, involved, new_prefix
from dbt_dex.ci.rehearsal.replay import Replay
from dbt_dex.ci.stage import Stage, Stopped, World
from dbt_dex.engine.cost.purse import Purse
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.parsing.supplying import supply
from dbt_dex.engine.runner import refusals_of_target
from dbt_dex.engine.supply.production import Production
from dbt_dex.engine.unbuildable import buildable
from dbt_dex.rows.increments import keeps_rows
from dbt_dex.runs.throwaways import in_use


def replay(scope: Scope, name: str) -> Report:
    with Parser.opened(scope, "transform test --incremental") as parser:
        session, parsed = parser.session, parser.parse({})
        if not (project := parsed.project):
            return Report(findings=parsed.findings)
        node = project.node(name)
        if not keeps_rows(node):
            raise DexError(f"The {node.label} is built anew on every run.", "Name an incremental model or a snapshot.")
        if refusals := refusals_of_target(session, project):
            return Report(findings=refusals)
        if reason := project.database.why_unreachable():
            raise DexError(f"Nothing was run: {reason}.", "Check the target's credentials with `dbt-dex doctor`.")
        supplied, prefix, purse = supply(parser, project, {}), new_prefix(), Purse(session)
        production = supplied.production or Production.none(project)
        production.lacks = set(supplied.ahead)
        builder, report = Builder(session, production, prefix, purse, lambda _: None), Report(view="replay")
        placement, stage = Placement(project, production, prefix), Stage(project, production, builder, purse)
        placement.arrange({node.id}, involved([project], {node.id}))
        with (
            turn_at_files(project),
            in_use(session.root, prefix),
            leaving_no_file(project),
            cancelling.current().catching(),
        ):
            try:
                inputs = {each.id for each in placement.complete([node])} - {node.id}
                if unbuilt := buildable(project, {*inputs, node.id})[1]:
                    raise Stopped(unbuilt)
                world = World(placement, placement.places(), prefix)
                if inputs:
                    stage.run(world, inputs)
                played = Replay(stage, world, node, prefix)
                report.findings = [*world.failures.values()] or played.findings(strict=True)
                report.data = {"model": node.id, "tried": [] if world.failures else played.tried}
            except Stopped as stop:
                report.findings, report.view = list(stop.findings), ""
            finally:
                with cancelling.uninterrupted():
                    stage.step_aside()
                    builder.clean_up()
        report.findings += builder.left_behind
        report.cost, report.needs_confirmation = purse.cost, any(f.code == "cost_unconfirmed" for f in report.findings)
        return report
