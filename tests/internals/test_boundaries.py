"""Another library's private API is used in one module for that library, and nowhere else."""

import ast
from pathlib import Path

import segtui

PACKAGE = Path(segtui.__file__).parent
# inject/ runs inside a user's own Python, so it can't share a module with the rest.
ALLOWED = ("internals/", "tui/terminal/textual_internals.py", "models/yolo/library.py", "inject/")
DOCUMENTED = {"_exit", "_replace", "_fields", "_asdict", "_getframe"}  # by the standard library


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def foreign_private_names(tree, ours):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                if parts[0] != "segtui" and any(map(is_private, parts)):
                    yield ".".join(parts)
        elif isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in ours | DOCUMENTED:
            yield ast.unparse(node)


def test_the_search_finds_imports_and_attributes():
    tree = ast.parse("from torch._dynamo import reset\nself._mine = loader._iterator\nother._mine")
    assert list(foreign_private_names(tree, set(defined_in(tree)))) == ["torch._dynamo.reset", "loader._iterator"]


def test_private_names_of_libraries_stay_in_their_modules():
    trees = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}
    trees = {name: tree for name, tree in trees.items() if not name.startswith(ALLOWED)}
    ours = {name for tree in trees.values() for name in defined_in(tree)}
    strays = [f"{file}: {name}" for file, tree in trees.items() for name in foreign_private_names(tree, ours)]
    assert not strays, "Move these to segtui/internals, with a test that shows when the library changes them."
