"""The tests run on an editable install, which finds what a wheel would leave out."""

import tomllib

from tests.support.common import REPO


def test_every_file_of_the_source_goes_into_the_wheel():
    settings = tomllib.loads((REPO / "pyproject.toml").read_text())["tool"]["setuptools"]
    roots, shipped = settings["package-dir"], set()
    for package in settings["packages"]:
        root = max((name for name in roots if f"{package}.".startswith(f"{name}.")), key=len)
        folder = REPO.joinpath(roots[root], *package.removeprefix(root).split("."))
        assert folder.is_dir(), package
        shipped |= {file for each in ("*.py", *settings["package-data"].get(package, ())) for file in folder.glob(each)}
    files = {file for root in roots.values() for file in (REPO / root).rglob("*") if file.is_file()}
    assert sorted(file for file in files - shipped if "__pycache__" not in file.parts) == []
