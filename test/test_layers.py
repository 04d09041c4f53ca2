"""Holds the code to the table in docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
ROWS = {
    name: int(row)
    for row, names in re.findall(
        r"^\| (\d) \|(.*?)\|",
        (ROOT / "docs/architecture.md").read_text().partition("\n## ")[0],
        re.M,
    )
    for name in re.findall(r"`(\w+)(?:/|\.py)`", names)
}
SOURCES = [
    path
    for path in (ROOT / "gpify_ros").rglob("*.py")
    if path.parent.name != "msg" and path != ROOT / "gpify_ros/__init__.py"
]


def imports():
    """Each importing file, its package, and the dotted name that it imports."""
    for path in SOURCES:
        package = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), path
                prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
                for alias in node.names:
                    yield path.name, package, ".".join([*prefix, alias.name]).split(".")


def test_a_package_imports_only_from_the_rows_below_its_own():
    inner = [
        (file, package, name[1])
        for file, package, name in imports()
        if name[0] == "gpify_ros" and name[1] not in (package, "msg", "__version__")
    ]
    assert len(inner) > 300
    assert [each for each in inner if ROWS[each[2]] >= ROWS[each[1]]] == []


def test_only_the_nodes_import_ros():
    ros = re.compile(r"rclpy|rcl_interfaces|builtin_interfaces|\w+_msgs|gpify_ros\.msg")
    assert {package for _, package, name in imports() if ros.match(".".join(name))} == {"nodes"}


def test_no_modules_import_each_other_in_a_circle():
    def name(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts)

    modules = {name(path): set() for path in SOURCES}
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                named = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                modules[name(path)] |= named & modules.keys()
    assert len(list(TopologicalSorter(modules).static_order())) == len(SOURCES)
