"""The manual's examples run and print what it says, and the API reference is whole."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import spu_kernels as sk

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text())
]
REFERENCE = re.findall(r"^::: (.*)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, promised in EXAMPLE.findall(page.read_text()):
        exec(code, names)
        printed = capsys.readouterr().out
        assert printed == promised if promised else bool(printed) == ("print(" in code)


def test_the_reference_has_every_public_name():
    listed = {name.split(".")[1] for name in REFERENCE}
    assert set(sk.__all__) <= listed


def public_functions(item):
    if inspect.ismodule(item):
        members = [getattr(item, name) for name in item.__all__]
        return [x for x in members if inspect.isfunction(x)]
    members = inspect.getmembers(item, inspect.isfunction) if inspect.isclass(item) else [("call", item)]
    return [x for name, x in members if not name.startswith(("_", "tree_")) and x.__name__[0] != "_"]


@pytest.mark.parametrize("name", [name for name in REFERENCE if "secretflow" not in name])
def test_a_docstring_names_every_argument(name):
    item = pkgutil.resolve_name(name)
    assert item.__doc__
    for function in public_functions(item):
        described = re.findall(r"^ +\**(\w+): ", inspect.getdoc(function), re.MULTILINE)
        assert described == [x for x in inspect.signature(function).parameters if x != "self"], function
