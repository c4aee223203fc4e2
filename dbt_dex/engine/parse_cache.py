"""Our saved parse. Jinja can put a secret anywhere in a manifest and in any form, so one that read a secret is
encrypted whole, with a key made from those secrets: whoever can open it has them already."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_common.context import get_invocation_context

from dbt_dex.privacy import may_be_secret, secrets_in

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_SEALED = b"dbt-dex sealed parse 1\n"
_ENV_VAR = re.compile(rb"""env_var\(\s*\\?['"](\w+)""")
_SALT, _NONCE, _ROUNDS = 16, 12, 50_000
# Up to 0.2.0 these could hold secrets. Today's have `.2` before the extension.
_UNSAFE = re.compile(r"\.?(parse-\w+\.msgpack|lineage-\w+\.json|[0-9a-f]{20}\.json)(\.\w+\.tmp)?")


def discard_unsafe_caches(root: Path) -> None:
    folder = root / ".dex" / "cache"
    with suppress(OSError):
        for file in [*folder.glob("*"), *folder.glob("profiles/*")]:
            if _UNSAFE.fullmatch(file.name) and file.resolve().is_relative_to(root.resolve()):
                file.unlink(missing_ok=True)


def sealed(content: bytes, manifest: Any, config: Any, projects: Mapping[str, Any]) -> bytes:
    """A serialized manifest as it may be stored."""
    environment = get_invocation_context().env
    read = _variables(content, manifest, config, projects)
    names = sorted(name for name in read if name in environment and may_be_secret(name, environment[name]))
    if not names and not _other_secrets(config):
        return content
    salt = os.urandom(_SALT)
    body = _cipher(_material(names, config), salt).encrypt(salt[:_NONCE], content, None)
    return b"".join([_SEALED, json.dumps(names).encode(), b"\n", salt, body])


def opened(stored: bytes, config: Any) -> bytes:
    """Raises if a secret has changed or the file is damaged. dbt then parses from nothing."""
    if not stored.startswith(_SEALED):
        return stored
    names, _, rest = stored.removeprefix(_SEALED).partition(b"\n")
    salt, body = rest[:_SALT], rest[_SALT:]
    return _cipher(_material(json.loads(names), config), salt).decrypt(salt[:_NONCE], body, None)


def _variables(content: bytes, manifest: Any, config: Any, projects: Mapping[str, Any]) -> set[str]:
    """dbt notes most that it reads, but not those of a description or of a package's settings."""
    texts = [content]
    for project in projects.values():
        for name in ("dbt_project.yml", "selectors.yml", "vars.yml"):
            with suppress(OSError):
                texts.append(Path(project.project_root, name).read_bytes())
    written = {name.decode() for text in texts for name in _ENV_VAR.findall(text)}
    return {*manifest.env_vars, *config.project_env_vars, *written}


def _other_secrets(config: Any) -> list[str]:
    """What Jinja sees of the profile, and `--vars`."""
    return sorted(secrets_in([config.to_target_dict(), config.cli_vars]))


def _material(names: list[str], config: Any) -> str:
    environment = get_invocation_context().env
    return json.dumps([[environment.get(name) for name in names], _other_secrets(config)])


@lru_cache(4)
def _cipher(material: str, salt: bytes) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(hashlib.pbkdf2_hmac("sha512", material.encode(), salt, _ROUNDS, 32))
