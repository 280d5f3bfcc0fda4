"""The package layers of docs/development.md: imports point down, inside functions too."""

import ast
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import pytest

import market_te

LAYERS = (
    ("cli", "dashboard"),
    ("monitor",),
    ("export", "figures"),
    ("analysis",),
    ("store",),
    ("windows",),
    ("detection",),
    ("estimation",),
    ("execution",),
    ("readers", "feeds"),
    ("preprocessing",),
    ("config",),
    ("core",),
)
LAYER_INDEX = {package: index for index, packages in enumerate(LAYERS) for package in packages}
# The documented convenience methods, which alone may import from a higher layer.
DELEGATING_METHODS = {
    "Influence.plot",
    "Rolling.plot",
    "Store.consistency",
    "Store.features",
    "Store.pooled",
}
PACKAGE_DIRECTORY = Path(market_te.__file__).parent


class Import(NamedTuple):
    """Module names are relative to `market_te`. `scope` is the enclosing `Class.method`."""

    importer: str
    imported: str
    scope: str
    statement_count: int


def find_imports(importer, node, module_names, scope=(), statement_count=0):
    """Yield the imports of package modules at any depth under the syntax tree `node`."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        scope = (*scope, node.name)
        statement_count = len(node.body) - (ast.get_docstring(node) is not None)
    dotted_names = []
    if isinstance(node, ast.Import):
        dotted_names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, f"{importer} has a relative import"
        dotted_names = [f"{node.module}.{alias.name}" for alias in node.names]
    for dotted_name in dotted_names:
        root, _, name = dotted_name.partition(".")
        if root == "market_te" and name not in ("", "__version__"):
            imported = name if name in module_names else name.rpartition(".")[0]
            assert imported, f"{importer} imports {name} from the root package, hiding its layer"
            yield Import(importer, imported, ".".join(scope), statement_count)
    for child in ast.iter_child_nodes(node):
        yield from find_imports(importer, child, module_names, scope, statement_count)


def get_package(module_name):
    return module_name.partition(".")[0]


def is_upward(statement):
    importer, imported = map(get_package, (statement.importer, statement.imported))
    return LAYER_INDEX[imported] < LAYER_INDEX[importer]


@pytest.fixture(scope="module")
def imports():
    paths = {}
    for path in PACKAGE_DIRECTORY.glob("*/**/*.py"):
        parts = path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    return [
        statement
        for name, path in paths.items()
        for statement in find_imports(name, ast.parse(path.read_bytes()), paths)
    ]


def test_every_module_belongs_to_a_layer():
    packages = {path.parent.name for path in PACKAGE_DIRECTORY.glob("*/*.py")}
    assert packages == set(LAYER_INDEX)
    assert {path.stem for path in PACKAGE_DIRECTORY.glob("*.py")} == {"__init__", "__main__"}


def test_imports_point_down_the_layers(imports):
    upward = [
        f"{statement.importer} imports {statement.imported}"
        for statement in filter(is_upward, imports)
        if statement.scope not in DELEGATING_METHODS
    ]
    assert upward == []


def test_convenience_methods_have_one_import_and_one_delegating_statement(imports):
    statement_counts = {
        statement.scope: statement.statement_count for statement in filter(is_upward, imports)
    }
    assert statement_counts == dict.fromkeys(DELEGATING_METHODS, 2)


@pytest.mark.parametrize("get_node", [str, get_package], ids=["modules", "packages"])
def test_import_graph_has_no_cycle(imports, get_node):
    graph = nx.DiGraph()
    for statement in imports:
        importer, imported = get_node(statement.importer), get_node(statement.imported)
        if importer != imported and statement.scope not in DELEGATING_METHODS:
            graph.add_edge(importer, imported)
    assert next(nx.simple_cycles(graph), None) is None


def test_upward_import_inside_function_is_detected():
    tree = ast.parse("class Clock:\n def tick(self):\n  from market_te.store import reader")
    (statement,) = find_imports("core.time", tree, {"store", "store.reader"})
    assert statement == Import("core.time", "store.reader", "Clock.tick", 1)
    assert is_upward(statement)
