"""Whether writing to a path could affect the files under another path or glob."""

import os
import re
from fnmatch import fnmatchcase
from posixpath import normpath

_SAME_STORE = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "abfs": "abfss", "wasbs": "abfss", "wasb": "abfss", "azure": "az"}


def touches(written: str, protected: str) -> bool:
    """Either may be a folder, and `protected` may be a glob: a new file that it matches would be read with the rest."""
    ours = _parts(written, os.getcwd())
    is_file = "." in ours[-1] and not written.endswith("/") and not os.path.isdir(written)
    return any(_meets(ours, _parts(pattern, os.getcwd()), is_file) for pattern in _alternatives(protected))


def _meets(path: tuple[str, ...], pattern: tuple[str, ...], is_file: bool) -> bool:
    if not pattern:
        return True
    if not path:
        return not is_file
    if pattern[0] == "**":
        return _meets(path, pattern[1:], is_file) or _meets(path[1:], pattern, is_file)
    if not (path[0] == pattern[0] or fnmatchcase(path[0], pattern[0])):
        return False
    # A partitioned output is a folder, whatever its name looks like.
    return _meets(path[1:], pattern[1:], is_file and not (len(path) == 1 and path[0] == pattern[0]))


def _alternatives(pattern: str) -> list[str]:
    if not (choice := re.search(r"\{([^{}]*,[^{}]*)\}", pattern)):
        return [pattern]
    spelled = (pattern[: choice.start()] + option + pattern[choice.end() :] for option in choice[1].split(","))
    return [each for option in spelled for each in _alternatives(option)]


def _parts(path: str, folder: str) -> tuple[str, ...]:
    """In lower case, since some file systems ignore it."""
    path = re.sub(r"^file:(//(localhost)?)?", "", path.strip())
    path = re.sub(r"^dbfs:/+|^/dbfs/", "/", path)
    if url := re.match(r"(\w+)://([^?]*\??[^=&]*)$|(\w+)://([^?]*)", path):
        scheme, rest = (url[1], url[2]) if url[1] else (url[3], url[4])
        rest = normpath(rest.replace(".blob.core.", ".dfs.core."))
        return (f"{_SAME_STORE.get(scheme.lower(), scheme.lower())}:", *rest.lower().split("/"))
    if path.startswith("@"):  # A stage.
        return tuple(path.lower().rstrip("/").split("/"))
    return tuple(os.path.realpath(os.path.join(folder, os.path.expanduser(path))).lower().rstrip(os.sep).split(os.sep))
