"""The README's commands run, every command line in the docs parses, and every block of settings loads."""

import json
import re
import shlex
from pathlib import Path

import click
import pytest
import yaml
from dbt.cli.main import cli as dbt_cli

from dbt_dex import Config
from dbt_dex.author.layers import Layers
from dbt_dex.base.scope import Scope
from dbt_dex.cli.tree import cli as our_cli
from dbt_dex.imports.cdm.files import Mapping
from dbt_dex.plans.payload import parse_declarations, read_payload
from dbt_dex.runs.schedules import all_jobs
from dbt_dex.settings import dbt_args
from dbt_dex.settings.dbt_args import take_values
from dbt_dex.setup.demo import create_project
from tests.docs.test_docs import commands_page
from tests.support.common import REPO, git

README = (REPO / "README.md").read_text()
PAGES = {
    page.name: page.read_text() for page in (*REPO.glob("*.md"), *REPO.glob("docs/*.md"), *REPO.glob("dbt_dex/*/*.md"))
}
PAGES["commands.md"] = re.sub(r"(?m)^(Usage:|##) .*", "", commands_page())
# The command that it teaches to write exists only in the test of that example.
PAGES["CONTRIBUTING.md"] = PAGES["CONTRIBUTING.md"].replace("dbt-dex explore sources", "")
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")


def blocks(text, *languages):
    return [body for language, body in FENCED.findall(text) if language in languages]


def command_lines(text):
    """Each with whether it is whole. In a sentence, a command may be named without its arguments."""
    for _, body in FENCED.findall(text):
        starts = r"(?m)(?:^ *(?:\$ |- |Example: )?|\$\(|/bin/)dbt-dex ([a-z-].*)"
        yield from ((line, True) for line in re.findall(starts, body.replace("\\\n", "")))
    yield from ((line, False) for line in re.findall(r"[`(]dbt-dex\s([^`]+)`", FENCED.sub("", text)))


def parse(line, *, whole):
    """Raises what the command line would, but opens no file and runs nothing."""
    words = shlex.split(re.sub(r'\s(?:>|\\?\|).*|\)"$', "", line), comments=True)
    if "--report-dir" in words:
        del words[words.index("--report-dir") : words.index("--report-dir") + 2]
    _, words = dbt_args.take_scope(Scope(), [word for word in words if word not in ("--json", "--help")])
    words = words[1:] if words[:2] in (["transform", "build"], ["transform", "deps"]) else words
    command = our_cli
    if dbt_args.command_of(words):
        command, words = dbt_cli, [word for word in take_values(words, ["--base"])[1] if word not in OURS]
    while isinstance(command, click.Group) and words:
        if words[0] not in command.commands:
            raise click.UsageError(f"no command {words[0]}")
        command, words = command.commands[words[0]], words[1:]
    context = click.Context(command)
    values, extra, _ = command.make_parser(context).parse_args(words)
    given = {name: value for name, value in values.items() if value and isinstance(value, str | bool | list | tuple)}
    if extra or (whole and any(parameter.required and parameter.name not in given for parameter in command.params)):
        raise click.UsageError("wrong arguments")
    for parameter in command.params:
        if isinstance(parameter.type, click.Choice) and isinstance(given.get(parameter.name), str):
            parameter.type.convert(given[parameter.name], parameter, context)


OURS = ("--detach", "--changed", "--dry-run")


def test_every_command_line_parses():
    lines = [(page, *found) for page, text in PAGES.items() for found in command_lines(text)]
    refused = []
    for page, line, whole in lines:
        try:
            parse(line, whole=whole)
        except click.UsageError as error:
            refused.append((page, line, error.format_message()))
    assert refused == [] and len(lines) > 140


@pytest.mark.parametrize(
    "line", ["transform plann", "review --bse main", "build --selct a", "diff", "diff a b", "completion csh"]
)
def test_a_wrong_command_line_would_not(line):
    with pytest.raises(click.UsageError):
        parse(line, whole=True)


def test_every_block_of_settings_loads(shop):
    project, loaded = shop(), set()
    for page, text in PAGES.items():
        for body in blocks(text, "json"):
            if json.loads(body).keys() <= {"edits", "declarations"}:
                edits, declarations = read_payload(body.encode())
                assert edits or parse_declarations(declarations)
                loaded.add("payload")
        for body in blocks(text, "yaml"):
            keys = yaml.safe_load(body).keys()
            if keys & Config.model_fields.keys() and page != "ci.md":
                project.write({".dex/config.yml": body})
                config = Config.load(project.root)
                assert all_jobs(config) and (not config.layers or Layers.of(config.layers, "models"))
                loaded.add("config")
            elif page == "imports.md":
                Mapping.model_validate(yaml.safe_load(body))
                loaded.add("mapping")
            else:
                assert page in ("ci.md", "package.md"), f"nothing loads this block of {page}: {body}"
    assert loaded == {"payload", "config", "mapping"}


def test_the_readme_works_on_the_demo_project(tmp_path, cli):
    root = tmp_path / "shop"
    create_project(root)
    assert cli(root, "build", "--no-verify", "--exclude", "resource_type:test", "orders+")[0] == 0
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "start")
    for language, body in FENCED.findall(README):
        if language == "console":
            command, shown = body.removeprefix("$ dbt-dex ").split("\n", 1)
            make_the_edit(root, shown)
            printed = " ".join(cli(root, *shlex.split(command))[1].split())
            pieces = (re.escape(" ".join(piece.split())) for piece in re.split(r"(?m)^\.\.\.$", shown))
            assert re.search(".*".join(pieces), printed), printed
            if "update " in shown:
                git(root, "checkout", "models")
        for line in re.findall(r"(?m)^dbt-dex (.*)", body) if language == "sh" else ():
            code, printed = cli(root, *shlex.split(line, comments=True))
            assert code == 0, (line, printed)
    assert "order_status" in (root / "models/marts/orders.sql").read_text()
    assert (root / "dbt_packages/dbt_dex").is_dir() and (root / "review/report.html").is_file()

    # The package's page, on the project that now has the package.
    caps, tests = (
        next(body for body in blocks(PAGES["package.md"], "yaml") if key in body) for key in ("vars:", "data_tests:")
    )
    settings = root / "dbt_project.yml"
    assert (
        next(body for body in blocks(PAGES["package.md"], "yaml") if "query-comment" in body).split('"')[1]
        in settings.read_text()
    )
    settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_text()) | yaml.safe_load(caps)))
    (root / "models/order_lines.sql").write_text("select 1 as order_id, 1 as line")
    (root / "models/order_lines.yml").write_text(tests)
    code, printed = cli(root, "build", "--select", "order_lines")
    assert code == 0 and "PASS dbt_dex_grain_order_lines" in printed, printed


def make_the_edit(root, shown):
    if found := re.search(r"(?ms)^update (\S+).*^-(.*?)\n\+(.*?)$", shown):
        file = Path(root, found[1])
        file.write_text(file.read_text().replace(found[2], found[3]))
