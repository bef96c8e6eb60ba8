import ast
from pathlib import Path

import omixture

LAYERS = [
    "errors", "signals", "progress", "numerics", "io", "data", "datasets", "families", "model", "inference", "results",
    "report", "arguments", "description", "fit", "mixture", "verify", "cli", "__main__", "__init__",
]  # fmt: skip


def test_imports_run_one_way():
    root, upward = Path(omixture.__file__).parent, []
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("omixture"):
                targets = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(own, target) for target in targets if LAYERS.index(target) > LAYERS.index(own)]
    assert not upward
