"""What a SQL script would change, read from its tokens. What is not understood is reported as opaque."""

from dbt_dex.sql.effects.model import Effects, Level, Name, Write
from dbt_dex.sql.effects.scripts import read_effects
from dbt_dex.sql.effects.verbs import QUERIES

__all__ = ["QUERIES", "Effects", "Level", "Name", "Write", "read_effects"]
