"""The API's methods for authoring Ossie, SLayer and Cube layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from dbt_dex.commands.layer_formats import author
from dbt_dex.edits import Edit
from dbt_dex.report import Report
from dbt_dex.scope import Scope

if TYPE_CHECKING:
    from dbt_dex.semantic.layer_edits import Mode


def _method(vendor: str, mode: Mode) -> Callable[[LayerFormats, str, Sequence[Edit]], Report]:
    def method(self: LayerFormats, intent: str, edits: Sequence[Edit]) -> Report:
        return author(self.scope, vendor, mode, intent, edits)

    return method


class LayerFormats:
    """Each method takes an intent and a list of `Edit`."""

    scope: Scope

    semantic_ossie_define = _method("ossie", "define")
    semantic_ossie_update = _method("ossie", "update")
    semantic_ossie_plan = _method("ossie", "plan")
    semantic_slayer_define = _method("slayer", "define")
    semantic_slayer_update = _method("slayer", "update")
    semantic_slayer_plan = _method("slayer", "plan")
    semantic_cube_define = _method("cube", "define")
    semantic_cube_update = _method("cube", "update")
    semantic_cube_plan = _method("cube", "plan")
