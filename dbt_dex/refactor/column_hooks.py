"""Refuses a rename for the hooks that name the column and its table, with `ref` or without."""

import re
from collections.abc import Sequence

from dbt_dex.base.nodes import Node
from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.jinja_flow import own_macros
from dbt_dex.sql.templates import whole_word

_THIS = re.compile(r"\{[{%][^}]*\bthis\b")
_FIX = "Take the hook out, rename the column, and put the hook back with the new name."


def refuse_hooks(draft: Draft, holders: Sequence[Node], column: str) -> None:
    project, word = draft.project, whole_word(column)
    tables = [whole_word(name) for node in holders for name in {node.bare_name, node.place.name}]
    for node in (*project.nodes.values(), *project.disabled):
        for hook in [node.code] if node.kind == "operation" else node.hooks if node.has_columns else ():
            text = " ".join([hook, *(macro.code for macro in own_macros(draft, hook))])
            if word.search(text) and ((node in holders and _THIS.search(text)) or any(t.search(text) for t in tables)):
                places = [project.path_of(node).removeprefix("./"), node.yaml_path, "dbt_project.yml"]
                path = next((path for path in places if hook in draft.read(path)), places[0])
                message = f"A hook of the {node.label} names `{column}`, and hooks cannot be proven."
                draft.refuse("untraceable", message, _FIX, path, max(draft.read(path).find(hook), 0), node)
