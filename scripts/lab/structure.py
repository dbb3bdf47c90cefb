# SPDX-License-Identifier: GPL-2.0
"""Checks the shape of a Rust crate: no files import each other, and no two types share a name.

A file depends on the file that defines an item, and not on one that only re-exports it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

RustPath = tuple[str, ...]

_VISIBILITY = r"(pub(?:\([^)]*\))? )?"


@dataclass
class _Module:
    file: Path
    code: str
    parent: "_Module | None"
    children: "dict[str, _Module]" = field(default_factory=dict)
    # The path behind each name that `use` binds, and the paths that are not merely re-exported.
    bound: dict[str, RustPath] = field(default_factory=dict)
    used: list[RustPath] = field(default_factory=list)


def _paths(tree: str) -> Iterator[RustPath]:
    """The paths of a `use` tree."""
    prefixes: list[RustPath] = [()]
    path: RustPath = ()
    for token in re.findall(r"\w+|[*{},]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token not in ",}":
            path += (token,) * (token != "self")
            yield from [prefixes[-1]] * (token == "self" and len(prefixes) > 1)
            continue
        elif path:
            yield prefixes[-1] + path
        path = ()
        if token == "}":
            prefixes.pop()


def _load(file: Path, parent: _Module | None = None) -> _Module:
    code = re.sub(r'"(?:\\.|[^"\\])*"|\'"\'|//.*', "", file.read_text().replace("\\\n", ""))
    code = re.sub(r"(?ms)^#\[cfg\(test\)\]\n(?:pub )?mod \w+ \{.*?^\}", "", code)
    module = _Module(file, code, parent)
    directory = file.parent if parent is None or file.name == "mod.rs" else file.with_suffix("")
    for _, name in re.findall(rf"(?m)^{_VISIBILITY}mod (\w+);", code):
        for child in (directory / f"{name}.rs", directory / name / "mod.rs"):
            if child.exists():
                module.children[name] = _load(child, module)
    use = rf"(?m)^{_VISIBILITY}use ([^;]*);"
    for visibility, tree in re.findall(use, code):
        for path in _paths(tree):
            module.bound[path[-1]] = path
            module.used += [path] * (not visibility)
    inline = re.findall(r"(?<![\w:])[a-z_]+(?:::\w+)+", re.sub(use, "", code))
    module.used += (tuple(path.split("::")) for path in inline)
    return module


def _definer(module: _Module, path: RustPath, depth: int = 0) -> _Module | None:
    """The module that defines what `path` names in `module`; None for a module or another crate."""
    here = module
    for index, name in enumerate(path):
        if name == "crate":
            while here.parent:
                here = here.parent
        elif name == "super" and here.parent:
            here = here.parent
        elif name in here.children:
            here = here.children[name]
        elif name in here.bound and name != "*" and here.bound[name][0] != name and depth < 16:
            return _definer(here, here.bound[name] + path[index + 1 :], depth + 1)
        else:
            return here if index else None
    return None


def _walk(module: _Module) -> Iterator[_Module]:
    yield module
    for child in module.children.values():
        yield from _walk(child)


def problems(root: Path) -> Iterator[str]:
    """Says what is wrong with the crate whose first file is `root`."""
    imports: dict[str, set[str]] = {}
    types = defaultdict(list)
    for module in _walk(_load(root)):
        name = str(module.file.relative_to(root.parent))
        definers = (_definer(module, path) for path in module.used)
        files = {str(it.file.relative_to(root.parent)) for it in definers if it}
        imports[name] = files - {name}
        kinds = rf"(?m)^{_VISIBILITY}(?:unsafe )?(?:struct|enum|union|trait|type) (\w+)"
        for _, kind in re.findall(kinds, module.code):
            types[kind].append(name)
    for kind, names in types.items():
        if len(set(names)) > 1:
            yield f"{root.name}: the type {kind} is defined in {' and '.join(names)}"
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        yield f"{root.name}: imports run in a circle: {' -> '.join(reversed(error.args[1]))}"
