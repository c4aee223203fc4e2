"""The public names, and each member that docs/api.md promises."""

import inspect
import re
import subprocess
import sys

import pytest

import dbt_dex
from tests.support.common import REPO

PUBLIC = (
    "Change Column Config Database Destination Dex DexError Drift Edit Estimate FileChange Finding Invocation Layer"
    " LayerReader Node PostgresFamily Project QueryError Relation Report Statement Target Verification Warehouse"
    " counted did_you_mean hookimpl is_secret_name some"
).split()
DOCUMENTED = dict(re.findall(r"(?m)^\| `(\w+)` \|.*\|(.*)\|$", (REPO / "docs/api.md").read_text()))


def attributes(kind):
    """Those of its instances too."""
    bases = kind.__mro__
    inits = [init for base in bases if inspect.isfunction(init := vars(base).get("__init__"))]
    annotated = (name for base in bases for name in vars(base).get("__annotations__", ()))
    return {*dir(kind), *annotated, *(name for init in inits for name in init.__code__.co_names)}


def test_the_public_names_are_these_and_no_others():
    homes = " ".join(dbt_dex._HOMES.values()).split()
    assert sorted(dbt_dex.__all__) == sorted(homes) == sorted(DOCUMENTED) == PUBLIC and len(PUBLIC) <= 30


@pytest.mark.parametrize("name", PUBLIC)
def test_a_name_has_the_members_and_parameters_that_the_reference_gives(name):
    public = getattr(dbt_dex, name)
    for member, listed in re.findall(r"`(\w+)(?:\((.*?)\))?`", DOCUMENTED[name]):
        assert member in attributes(public)
        if given := re.findall(r"\w+", listed):
            taken = [
                each for each in inspect.signature(getattr(public, member)).parameters if each not in ("self", "scope")
            ]
            assert taken[: len(given)] == given


def test_the_command_in_the_guide_reaches_every_front(shop):
    declaration, view = re.findall(r"(?s)```python\n(.*?)```", (REPO / "CONTRIBUTING.md").read_text())
    script = f"""
from dbt_dex.explore import commands, views
exec({declaration!r}, vars(commands))
exec({view!r}, vars(views))
from dbt_dex import Dex
from dbt_dex.agents.tools import tools_of
from dbt_dex.cli.main import cli, main
main(["explore", "sources"])
print(Dex().sources(prefix="shop.o").data, list(tools_of(cli)["explore_sources"].schema["properties"]))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=shop().root, capture_output=True, text=True)
    assert done.stdout == "shop.customers\nshop.orders\n{'sources': ['shop.orders']} ['prefix']\n", done.stderr
