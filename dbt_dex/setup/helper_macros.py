"""`transform macro`: the macros that dbt-dex ships, and a copy of one as a plan."""

import re
from hashlib import sha256

from dbt_dex.base.edits import FileChange, in_style_of
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files.dbt_package import helper_macros, package_files
from dbt_dex.files.inputs import load_yaml_mapping, read_text
from dbt_dex.files.layout import Layout
from dbt_dex.plans.planning import propose

_STAMP = re.compile(r"\{# Copied from dbt-dex \((\w+)\)\..*?#\}\s*")


def available() -> Report:
    documented = load_yaml_mapping(package_files()["macros/macros.yml"], "macros.yml")["macros"]
    summaries = {macro["name"]: macro["description"].partition(". ")[0] + "." for macro in documented}
    return Report(
        {"macros": [{"name": name, "description": summaries[name]} for name in helper_macros()]}, view="macros"
    )


def copy(scope: Scope, name: str) -> Report:
    shipped = helper_macros()
    if name not in shipped:
        raise DexError(
            f"dbt-dex ships no macro `{name}`.", did_you_mean(name, shipped) or f"It has: {', '.join(shipped)}."
        )

    from dbt_dex.engine.parsing.parser import Parser
    from dbt_dex.engine.session import open_session

    body = shipped[name].strip()
    stamped = f"{{# Copied from dbt-dex ({_checksum(body)}). Yours to edit. #}}\n{body}"
    with open_session(scope) as session:
        parser, warnings = Parser(session, "transform macro"), []
        project = parser.parse({}).project
        own = project.macros.get(f"macro.{project.name}.{name}") if project else None
        path = own.path if own else f"{Layout.at(session.root).folders['macro'][0]}/{name}.sql"
        before = read_text(session.root, path)
        if own and before and (found := re.search(f"(?:{_STAMP.pattern})?{re.escape(own.code.strip())}", before)):
            after = before[: found.start()] + stamped + before[found.end() :]
            if _checksum(own.code) != _checksum(body):
                state = "is an older version" if found[1] == _checksum(own.code) else "has been customized"
                warnings.append(f"The project's `{name}` {state}. Applying this plan overwrites it.")
        else:
            after = f"{before.rstrip()}\n\n{stamped}\n" if before else f"{stamped}\n"
        after = in_style_of(before, after) if before else after
        files = [FileChange(path, "macro_sql", before, after)] if after != before else []
        report = propose(parser, f"copy the macro {name}", files, confirm=scope.spend.confirm)
    report.warnings += warnings
    return report


def _checksum(macro: str) -> str:
    return sha256(macro.strip().replace("\r\n", "\n").encode()).hexdigest()[:8]
