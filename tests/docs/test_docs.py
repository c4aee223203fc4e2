"""The docs name everything that exists. Run as a script, this rewrites their generated part."""

import inspect
import re
from pathlib import Path

import click

from dbt_dex import Dex, hookspecs
from dbt_dex.cli.tree import SEE_SHARED_FLAGS, cli
from dbt_dex.command import commands
from dbt_dex.files.layout import KINDS
from dbt_dex.settings.config import Config, Section

REPO = Path(__file__).resolve().parents[2]
DOCS = REPO / "docs"
MARK = "<!-- `make docs` writes the rest of this page. -->\n"
STUB = REPO / "dbt_dex/api_methods.pyi"
BUILT_IN = dict(cli.commands)


def contexts(command=cli, name="dbt-dex", parent=None):
    context = click.Context(command, parent, name, terminal_width=100, help_option_names=["-h", "--help"])
    yield context
    for child in sorted(BUILT_IN if command is cli else getattr(command, "commands", ())):
        yield from contexts(command.commands[child], child, context)


def commands_page():
    cli.commands = dict(BUILT_IN)
    helps = "".join(f"\n## {context.command_path}\n\n```text\n{context.get_help()}\n```\n" for context in contexts())
    helps = helps.replace(f"\n\n  {SEE_SHARED_FLAGS}", "")
    return (DOCS / "commands.md").read_text().partition(MARK)[0] + MARK + helps


def api_stub():
    """The methods that `Dex` gets as it is imported, for type checkers and editors."""
    methods = []
    for each in sorted((each for each in commands() if each.method), key=lambda each: each.method):
        given = inspect.signature(each.function).parameters
        typed = [p.replace(annotation=Text(p.annotation)) for name, p in given.items() if name != "scope"]
        listed = str(inspect.Signature(typed))[1:-1].replace("'", '"')
        start = (
            f"    def {each.method}(self{', ' * bool(typed)}"
            if "scope" in given
            else f"    @staticmethod\n    def {each.method}("
        )
        methods.append(f"{start}{listed}) -> Report: ...\n")
    return STUB.read_text().partition("class Methods:\n")[0] + "class Methods:\n" + "".join(methods)


class Text(str):
    __repr__ = str.__str__


def method_name(context):
    """`explore semantic list` is `semantic_list` and `runs show` is `runs_show`; others have their last word."""
    words = context.command_path.replace("-", "_").split()
    start = next((at for at, word in enumerate(words[:-1]) if word in ("semantic", "runs", "jobs", "worker")), -1)
    return "_".join(words[start:])


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def block(page, language, containing):
    return next(
        text
        for text in re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
        if containing in text
    )


def test_the_help_texts_are_current_and_have_examples():
    assert (DOCS / "commands.md").read_text() == commands_page(), "run `make docs`"
    leaves = [context for context in contexts() if not isinstance(context.command, click.Group)]
    assert [context.command_path for context in leaves if "Example" not in context.get_help()] == []
    without_a_method = [context.info_name for context in leaves if not hasattr(Dex, method_name(context))]
    assert without_a_method == ["completion", "mcp"]


def test_the_apis_types_are_current():
    assert STUB.read_text() == api_stub(), "run `make docs`"


def test_every_finding_code_hook_kind_and_setting_is_documented():
    source = "".join(path.read_text() for folder in ("dbt_dex", "plugins") for path in (REPO / folder).rglob("*.py"))
    names = set(re.findall(r'\b(?:Finding|Problem|refuse)\(\s*"(\w+)"', source))
    names |= {name for name in vars(hookspecs) if name.startswith("dex_")} | set(KINDS)
    manual = "".join(path.read_text() for path in DOCS.glob("*.md"))
    assert len(names) > 60 and sorted(name for name in names if f"`{name}`" not in manual) == []
    keys = {key for section in Section.__subclasses__() for key in section.model_fields}
    assert sorted(key for key in keys if key not in (DOCS / "settings.md").read_text()) == []


def test_links_lead_somewhere():
    links = [
        ((page.parent / path).resolve() if path else page, anchor)
        for page in (*REPO.glob("*.md"), *DOCS.glob("*.md"))
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text())
    ]
    assert [file for file, _ in links if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links if anchor and anchor not in anchors(file)] == []
    readme = (REPO / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"](docs/{page.name}) |" not in readme] == []


def test_the_examples_work(shop):
    assert all(path.read_text() in (DOCS / "plugins.md").read_text() for path in (DOCS / "examples").glob("*.py"))
    project, names = shop(), {}
    exec(block("plugins.md", "python", "Dex(").replace("path/to/project", str(project.root)), names)
    assert names["report"].ok and project.sql("from dbt_dev.one") == [(1,)]
    project.write({".dex/config.yml": block("settings.md", "yaml", "plugins")})
    assert Config.load(project.root).clears("help", "support_email")


if __name__ == "__main__":
    (DOCS / "commands.md").write_text(commands_page())
    STUB.write_text(api_stub())
