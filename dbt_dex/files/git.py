"""The file changes between a git revision and the working tree, and the files of a revision."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from posixpath import normpath
from shutil import which

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.files.inputs import read_text
from dbt_dex.files.layout import Layout
from dbt_dex.files.limits import require_within_limits
from dbt_dex.files.paths import why_unsafe

_TRUNKS = ("main", "master", "trunk")


def changes_since(root: Path, base: str | None) -> tuple[list[FileChange], str | None]:
    """What differs from where the branch left `base`, or from HEAD; and that commit, if there is one yet."""
    require_repository(root)
    commit = fork_point(root, base) if base else _commit(root, "HEAD")
    return changes_from(root, commit), commit


def trunk(root: Path) -> tuple[str, str] | None:
    """Where HEAD left the default branch, and that branch's tip. HEAD stands in for none. `None` outside git."""
    names = [
        "refs/remotes/origin/HEAD",
        *(f"refs/{at}/{name}" for at in ("remotes/origin", "heads") for name in _TRUNKS),
    ]
    listing = _git(root, "for-each-ref", "--format=%(refname) %(objectname)", *names) if which("git") else None
    if listing is None:
        return None
    tips = dict(line.split() for line in listing.decode().splitlines())
    tip = next((tips[name] for name in names if name in tips), None)
    if tip and (fork := _git(root, "merge-base", tip, "HEAD")):
        return fork.decode().strip(), tip
    return (head, head) if (head := _commit(root, "HEAD")) else None


def left_trunk_at(root: Path) -> str | None:
    return found[0] if (found := trunk(root)) else None


def changes_from(root: Path, commit: str | None) -> list[FileChange]:
    def old(path: str) -> bytes | None:
        return committed(root, commit, path) if commit else None

    layouts = [Layout.at(root), Layout.of(old("dbt_project.yml"))]
    files = []
    for path in paths_since(root, commit):
        kinds = [kind for layout in layouts for kind in layout.kinds_at(path)]
        if kinds and not why_unsafe(root, path):
            before = old(path)
            # The change may be the very one that saves the file as UTF-8.
            was = None if before is None else before.decode(errors="replace")
            file = FileChange(path, kinds[0], was, read_text(root, path))
            require_within_limits(path, file.after)
            files += [file] if file.before != file.after else []
        elif any(layout.is_seed_of_dbt_2(path) for layout in layouts) and not why_unsafe(root, path):
            now = (root / path).read_bytes() if (root / path).is_file() else None
            files.append(FileChange(path, "seed_digest", _digest(old(path)), _digest(now)))
    return files


def _digest(content: bytes | None) -> str | None:
    """Stands in for rows that only dbt 2 reads, so that an edit to them shows."""
    return None if content is None else f"{sha256(content).hexdigest()}\n"


def paths_since(folder: Path, commit: str | None) -> list[str]:
    """The files under a folder that differ from a commit, untracked ones too."""
    tracked = changed_paths(folder, commit) if commit else _listed(folder, "ls-files", "-z")
    return sorted({*tracked, *_listed(folder, "ls-files", "-z", "--others", "--exclude-standard")})


def changed_paths(folder: Path, commit: str) -> list[str]:
    """The tracked files under a folder that differ from a commit."""
    return _listed(folder, "diff", "-z", "--name-only", "--no-renames", "--relative", commit, "--")


def links_and_submodules(folder: Path) -> list[str]:
    """The tracked entries whose content git keeps somewhere else."""
    entries = (entry.partition("\t") for entry in _listed(folder, "ls-files", "-z", "--stage"))
    return [path for about, _, path in entries if about.startswith(("120000", "160000"))]


def committed(root: Path, commit: str, path: str) -> bytes | None:
    # --filters gives the text as a checkout would, with this machine's line ends.
    return _git(root, "cat-file", "--filters", f"{commit}:./{path}")


def earlier_versions(root: Path, path: str, most: int = 20) -> Iterator[bytes]:
    """A file as its latest commits have it; nothing outside a repository."""
    commits = _git(root, "--literal-pathspecs", "log", f"-{most}", "--format=%H", "--", path) if which("git") else None
    return filter(None, (committed(root, commit, path) for commit in (commits or b"").decode().split()))


def copy_of(top: Path, commit: str, folder: Path, scratch: Path) -> Path:
    """Write a folder of the repository as a commit has it."""
    inside, into = folder.relative_to(top).as_posix(), scratch / commit
    entries = _listed(top, "--literal-pathspecs", "ls-tree", "-z", "-r", "--name-only", commit, "--", inside)
    for path, content in stored(top, commit, entries).items():
        (into / path).parent.mkdir(parents=True, exist_ok=True)
        (into / path).write_bytes(content)
    return into / inside


def stored(top: Path, commit: str, paths: Iterable[str]) -> dict[str, bytes]:
    """Those of the files that a commit has, untouched by the working tree's attributes. Links are followed in it."""
    paths = [path for path in paths if "\n" not in path and not normpath(path).startswith("../")]
    asked = "".join(f"{commit}:{path}\n" for path in paths).encode()
    answer, at, found = _required(top, "cat-file", "--batch", "--follow-symlinks", given=asked), 0, {}
    for path in paths:
        start = answer.index(b"\n", at) + 1
        *_, kind, size = answer[at:start].split()
        at = start + int(size) + 1 if size.isdigit() else start
        if kind == b"blob" and size.isdigit():
            found[path] = answer[start : at - 1]
    return found


def commit_all(folder: Path, message: str) -> None:
    """Make a new folder a repository, whatever this machine's git is set to ask for."""
    settings = ("user.name=dbt-dex", "user.email=dbt-dex@example.invalid", "commit.gpgsign=false", "core.hooksPath=.")
    for args in (("init", "--initial-branch", "main"), ("add", "."), ("commit", "-m", message)):
        _required(folder, *(word for setting in settings for word in ("-c", setting)), *args)


def require_repository(root: Path) -> Path:
    """The top folder of the repository."""
    done = _run(root, "rev-parse", "--show-toplevel")
    if b"dubious ownership" in done.stderr:
        fix = "If you trust it: git config --global --add safe.directory <the repository's folder>"
        raise DexError(f"git will not read {root}, since another user owns it.", fix)
    if done.returncode:
        raise DexError(f"{root} is not in a git repository that git can read.", "Use `dbt-dex transform plan` there.")
    return Path(done.stdout.decode().removesuffix("\n")).resolve()


def tip_of(root: Path, base: str) -> str:
    # A CI checkout has no local branches.
    commit = _commit(root, base) or _commit(root, f"origin/{base}")
    if not commit:
        hint, fetch = _nearest_branch(root, base), _fetch(root, base)
        fix = f"{hint} If not, run: {fetch}" if hint else f"Check the name, or run: {fetch}"
        raise DexError(f"git knows no branch or commit `{base}`.", fix)
    return commit


def branches(root: Path) -> list[str]:
    """Local and remote ones; none outside a repository."""
    listing = _git(root, "for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes")
    return (listing or b"").decode(errors="replace").split()


def _nearest_branch(root: Path, base: str) -> str | None:
    names = {name.removeprefix("origin/") for name in branches(root)}
    wanted = base.removeprefix("origin/")
    if wanted in _TRUNKS and (others := sorted(names.intersection(_TRUNKS) - {wanted})):
        return f"Did you mean `{others[0]}`?"
    return did_you_mean(wanted, names)


def fork_point(root: Path, base: str) -> str:
    tip = tip_of(root, base)
    if fork := _git(root, "merge-base", tip, "HEAD"):
        return fork.decode().strip()
    # A shallow clone hides a commit's parents from git's walks, but the commit itself still names them.
    header = (_git(root, "cat-file", "commit", "HEAD") or b"").partition(b"\n\n")[0]
    if f"parent {tip}".encode() in header.split(b"\n"):
        return tip
    if _is_shallow(root):
        cause = f"This clone is too shallow to show where HEAD left `{base}`."
        raise DexError(cause, f"Run: {_fetch(root, base)}")
    raise DexError(f"`{base}` and HEAD share no history.", "Name the branch that this one will be merged into.")


def _fetch(root: Path, base: str) -> str:
    branch = base.removeprefix("refs/remotes/").removeprefix("origin/")
    is_commit = len(base) >= 40 and set(base) <= set("0123456789abcdef")
    wanted = shlex.quote(base if is_commit else f"+{branch}:refs/remotes/origin/{branch}")
    if _is_shallow(root):
        return f"git fetch --unshallow origin {wanted} {_commit(root, 'HEAD')}"
    return f"git fetch origin {wanted}"


def _is_shallow(root: Path) -> bool:
    return _git(root, "rev-parse", "--is-shallow-repository") == b"true\n"


def _commit(root: Path, revision: str) -> str | None:
    found = _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return found.decode().strip() if found else None


def _listed(root: Path, *args: str) -> list[str]:
    return list(filter(None, _required(root, *args).decode(errors="replace").split("\0")))


def _required(root: Path, *args: str, given: bytes = b"") -> bytes:
    """Run git and raise if it fails, where empty output would be mistaken for "nothing has changed"."""
    done = _run(root, *args, given=given)
    if done.returncode:
        raise DexError(f"git could not read the repository: {done.stderr.decode(errors='replace').strip()[-300:]}")
    return done.stdout


def _git(root: Path, *args: str) -> bytes | None:
    done = _run(root, *args)
    return done.stdout if done.returncode == 0 else None


def _run(root: Path, *args: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    # In a hook git sets GIT_DIR alone, which would make a project's subfolder pass for the top of the work tree.
    environment = {
        name: text for name, text in os.environ.items() if name != "GIT_DIR" or "GIT_WORK_TREE" in os.environ
    }
    try:
        return subprocess.run(["git", *args], cwd=root, env=environment, input=given, capture_output=True, check=False)
    except FileNotFoundError as error:
        raise DexError("git is not installed.", "Install it, or use `dbt-dex transform plan`.") from error
