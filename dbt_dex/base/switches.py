"""Environment variables that turn something off."""

import os

NO = ("0", "false", "no", "off")


def speedups_off() -> bool:
    return os.environ.get("DBT_DEX_SPEEDUPS", "").lower() in NO
