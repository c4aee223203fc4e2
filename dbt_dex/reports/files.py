"""Prepares the `--report-dir` folder and writes files in it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile

from dbt_dex.base.deploy import as_script
from dbt_dex.base.errors import DexError
from dbt_dex.files.state import replace_file
from dbt_dex.reports.console import defused_json
from dbt_dex.reports.digest import Digest
from dbt_dex.reports.junit import junit
from dbt_dex.reports.markdown import comment
from dbt_dex.reports.page import page

PAGE, _SCRIPT = "report.html", "deploy-steps.sh"
_FORMATS: dict[str, Callable[[Digest], bytes]] = {
    "report.json": lambda digest: f"{defused_json(json.dumps(digest.report.envelope(), default=str))}\n".encode(),
    "report.md": lambda digest: comment(digest).encode(),
    "junit.xml": junit,
    PAGE: page,
}


def prepare(given: str | PathLike[str]) -> Path:
    """Done before the work: a bad folder then costs nothing, and a killed run leaves no earlier verdict behind."""
    folder = Path(given).expanduser().resolve()
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*_FORMATS, _SCRIPT):
            (folder / name).unlink(missing_ok=True)
            for left in folder.glob(f".{name}.*.tmp"):  # By a run that was killed.
                left.unlink(missing_ok=True)
        TemporaryFile(dir=folder).close()
    return folder


def write(digest: Digest, folder: Path) -> None:
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)  # `dbt clean` may have removed it since.
        for name, content in _FORMATS.items():
            replace_file(folder / name, content(digest))
        if digest.deploy:
            replace_file(folder / _SCRIPT, as_script(digest.deploy).encode())


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise DexError(f"Reports cannot be written to {folder}: {cause}.", "Name another folder.") from error
