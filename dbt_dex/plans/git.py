"""The file changes between a git revision and the working tree."""

import subprocess
from pathlib import Path

from dbt_dex.edits import FileChange
from dbt_dex.errors import DexError
from dbt_dex.inputs import decode, read_text
from dbt_dex.layout import Layout
from dbt_dex.plans.paths import why_unsafe


def changes_since(root: Path, base: str | None) -> tuple[list[FileChange], str | None]:
    """What differs from where the branch left `base`, or from HEAD; and that commit, if there is one yet."""
    if _git(root, "rev-parse", "--git-dir") is None:
        raise DexError(f"{root} is not in a git repository that git can read.", "Use `dbt-dex transform plan` there.")
    commit = _fork_point(root, base) if base else _commit(root, "HEAD")
    listings = [["ls-files", "-z", "--others", "--exclude-standard"]]
    listings += [
        ["diff", "-z", "--name-only", "--no-renames", "--relative", commit, "--"] if commit else ["ls-files", "-z"]
    ]
    paths = {path for args in listings for path in (_git(root, *args) or b"").decode(errors="replace").split("\0")}

    def committed(path: str) -> bytes | None:
        # --filters gives the text as a checkout would, with this machine's line ends.
        return _git(root, "cat-file", "--filters", f"{commit}:./{path}") if commit else None

    layouts = [Layout.at(root), Layout.of(committed("dbt_project.yml"))]
    files = []
    for path in sorted(filter(None, paths)):
        kinds = [kind for layout in layouts for kind in layout.kinds_at(path)]
        if kinds and not why_unsafe(root, path):
            old = committed(path)
            file = FileChange(path, kinds[0], None if old is None else decode(old, path), read_text(root, path))
            files += [file] if file.before != file.after else []
    return files, commit


def _commit(root: Path, revision: str) -> str | None:
    found = _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return found.decode().strip() if found else None


def _fork_point(root: Path, base: str) -> str:
    commit = _commit(root, base)
    if not commit:
        raise DexError(f"git knows no branch or commit `{base}`.", "Check the name, or `git fetch` it first.")
    fork = _git(root, "merge-base", commit, "HEAD")
    if not fork:
        raise DexError(f"`{base}` and HEAD share no history here.", "In a shallow clone, run `git fetch --unshallow`.")
    return fork.decode().strip()


def _git(root: Path, *args: str) -> bytes | None:
    try:
        done = subprocess.run(["git", *args], cwd=root, capture_output=True, check=False)
    except FileNotFoundError as error:
        raise DexError("git is not installed.", "Install it, or use `dbt-dex transform plan`.") from error
    return done.stdout if done.returncode == 0 else None
