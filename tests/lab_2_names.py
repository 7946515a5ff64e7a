"""Kit cannot be run here, so what we use of Isaac Lab 2.3.2 is checked against a table of its names and signatures.

scripts/write_isaac_lab_table.py writes the table. Syntax trees are walked, so a later call is checked too.
"""

import ast
import json

from support import DATA

TABLE = json.loads((DATA / "isaac" / "lab_2.3.2.json").read_text())
NAMES = TABLE["names"]
PARENTS = {name.rsplit(".", depth)[0] for name in NAMES for depth in range(1, name.count(".") + 1)}


def origins_in(tree):
    """What each name that a module imports from Isaac Lab stands for."""
    origins = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("isaaclab"):
            origins |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            origins |= {alias.asname: alias.name for alias in node.names if alias.name.startswith("isaaclab")}
    return origins


def resolve(dotted, origins, own=()):
    """The table's row for an expression. None where it is not Isaac Lab's, or cannot be called.

    `own` are expressions that begin like Isaac Lab's, but are defined elsewhere.
    """
    prefixes = [prefix for prefix in (*origins, *own) if f"{dotted}.".startswith(f"{prefix}.")]
    if not prefixes or (prefix := max(prefixes, key=len)) in own:
        return None
    name, rest = origins[prefix], dotted.removeprefix(prefix).split(".")[1:]
    while rest and name in PARENTS:
        name += "." + rest.pop(0).partition("[")[0].partition("(")[0]
    assert name in NAMES or name in PARENTS, f"{name} does not exist, or is not yet in the table"
    return None if rest or dotted.endswith(("]", ")")) else NAMES.get(name)


def check_call(call, signature):
    arguments, given = signature.get("arguments", []), {keyword.arg for keyword in call.keywords}
    by_place, by_name = arguments[: len(call.args)], arguments[len(call.args) :]
    assert len(call.args) <= len(arguments), ast.unparse(call)
    assert given - {None} <= {*by_name, *signature.get("keywords", ())}, ast.unparse(call)
    assert None in given or set(signature["required"]) <= {*by_place, *given}, ast.unparse(call)


def check_names(tree, origins, own=()):
    """Returns how many calls were checked."""
    calls = 0
    for name in origins:
        resolve(name, origins)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            resolve(ast.unparse(node), origins, own)
        if isinstance(node, ast.Call) and (signature := resolve(ast.unparse(node.func), origins, own)):
            check_call(node, signature)
            calls += 1
    return calls
