"""Puts a change's files to the rules of their kinds, before any SQL is bound."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from dbt_dex.base.edits import FileChange
from dbt_dex.base.findings import Finding, has_errors, some
from dbt_dex.engine.project import Project
from dbt_dex.engine.session import Session
from dbt_dex.plans.states import already_broken
from dbt_dex.settings.allowance import Allowance


def judge_files(
    session: Session, files: Sequence[FileChange], project: Project | None, *, written: bool
) -> list[Finding]:
    """A review does not refuse a seed for a rule that it broke before. A plan does, since it would store the rows."""

    def judged(files: Sequence[FileChange]) -> list[Finding]:
        return session.plugins.findings("dex_validate_files", files=files, project=project, config=session.config)

    found = judged(files)
    seeds = [file for file in files if file.kind == "seed_csv"]
    if not (written and seeds and has_errors(found)):
        return found
    old = {_identity(each) for each in judged([replace(file, after=file.before) for file in seeds if file.before])}
    if Allowance.current() and _lines(file.after for file in seeds) - _lines(file.before for file in seeds):
        old = {each for each in old if each[0] != "seed_personal_data"}
    return [already_broken(f) if f.severity == "error" and _identity(f) in old else f for f in found]


def left_unbound(findings: Sequence[Finding]) -> list[Finding]:
    """Errors in the files end the checks, which must not pass for finding no others."""
    paths = sorted({f"`{each.path}`" for each in findings if each.severity == "error" and each.path}) or ["its files"]
    return [Finding.unchecked("binding", "Whether the change builds", f"first correct {some(paths, 3)}.")]


def _identity(finding: Finding) -> tuple[str, str, str]:
    return finding.code, PurePosixPath(finding.path or "").name, finding.message


def _lines(texts: Iterable[str | None]) -> Counter[str]:
    return Counter(line for text in texts for line in (text or "").splitlines())
