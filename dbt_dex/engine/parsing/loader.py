"""dbt's loader of a manifest, with our own saved parse, and without the faults of its partial parsing."""

from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import dbt.parser.manifest as dbt_parser
from dbt.contracts.files import FileHash, SchemaSourceFile

from dbt_dex.engine import parse_cache
from dbt_dex.engine.parsing.macro_callers import MacroCallers
from dbt_dex.engine.patches import declared
from dbt_dex.files.inputs import read_leniently
from dbt_dex.files.state import replace_file, state_dir

_PATCHED = ("models", "seeds", "snapshots", "analyses")


class Saving(NamedTuple):
    file: Path
    tolerance: int = -1
    """With no more files than this parsed again or gone, the parse that was read is left as it is."""


def loader_class(saving: Saving | None, root: Path, loaders: list[Any], guard: Any, usual: Any) -> type:
    for method in declared.LOADER_METHODS:
        method.applies()

    callers = MacroCallers()

    class Loader(usual):  # type: ignore[misc]
        saved_manifest: Any
        _outdated_files = 0

        def __init__(self, root_project: Any, *args: Any, **kwargs: Any) -> None:
            guard(root_project.credentials.type)
            super().__init__(root_project, *args, **kwargs)
            loaders.append(self)
            if self.saved_manifest:
                self._distrust_modification_times()

        def read_manifest_for_partial_parse(self) -> Any:
            def opening(decode: Any, stored: bytes, **options: Any) -> Any:
                return decode(parse_cache.opened(stored, self.root_project), **options)

            with declared.DECODE.applied(lambda decode: partial(opening, decode)):
                return super().read_manifest_for_partial_parse()

        def write_manifest_for_partial_parse(self) -> None:
            callers.check(self.manifest)
            if saving and not (self.partially_parsing and self._outdated_files <= saving.tolerance):
                with suppress(OSError):  # A cache that cannot be written only costs time.
                    state_dir(root, "cache")
                    self._move_seeds_to(root)
                    content = self.manifest.to_msgpack(dbt_parser.extended_mashumaro_encoder)
                    sealed = parse_cache.sealed(content, self.manifest, self.root_project, self.all_projects)
                    replace_file(saving.file, sealed)

        def safe_update_project_parser_files_partially(self, files: Any) -> Any:
            # Partial parsing does not give a new model or seed the YAML entry that was already waiting for it.
            saved = self.saved_manifest.files if self.saved_manifest else {}
            added = {PurePath(key).stem for key in self.manifest.files.keys() - saved.keys()}
            documents = [file.dfy for file in saved.values() if added and isinstance(file, SchemaSourceFile)]
            if any(entry.get("name") in added for dfy in documents for key in _PATCHED for entry in dfy.get(key, ())):
                self.saved_manifest = None
            gone = saved.keys() - self.manifest.files.keys()
            with callers.sparing_their_readers():
                to_parse = super().safe_update_project_parser_files_partially(files)
            self._outdated_files = len(gone) + sum(len(ids) for kinds in to_parse.values() for ids in kinds.values())
            return to_parse

        def _move_seeds_to(self, root: Path) -> None:
            """A parse with stand-ins is made in a copy of the project, which its saved form outlives."""
            parsed = Path(self.root_project.project_root)
            for node in self.manifest.nodes.values() if parsed != root else ():
                if (folder := getattr(node, "root_path", None)) and Path(folder).is_relative_to(parsed):
                    node.root_path = str(root / Path(folder).relative_to(parsed))

        def _distrust_modification_times(self) -> None:
            """dbt skips YAML whose time is unchanged, which misses `cp -p` and some checkouts."""
            for file in self.saved_manifest.files.values():
                if isinstance(file, SchemaSourceFile) and file.project_name == self.root_project.project_name:
                    with suppress(OSError):
                        text = read_leniently(Path(self.root_project.project_root, file.path.original_file_path))
                        if FileHash.from_contents(text.strip()) == file.checksum:
                            continue
                    file.path.modification_time = -1.0

    return Loader
