"""Files as modules: reading them, following `use`, and finding what a name or a path stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeAlias

import einc.stdlib
from einc.compiler.frontend.callees import Callees, Resolver
from einc.compiler.frontend.declarations import declare_function, declare_main, main_statements
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.frontend.vocabulary import BUILTINS
from einc.grammar import parse, tree
from einc.runtime.errors import Diagnostic, EincError, Span, error, file_error
from einc.runtime.signature import Declaration, Source

LIBRARY = Path(einc.stdlib.__file__).resolve().parent


@dataclass(frozen=True)
class Item:
    """A function or a constant, and the module whose names it sees."""

    node: tree.Function | tree.Const
    home: Namespace


@dataclass(frozen=True)
class BuiltIn:
    name: str


@dataclass(eq=False)
class Namespace:
    """The names of one module. Its submodules are the files in `folder`; it imports those in `beside`."""

    loader: Loader
    title: str
    syntax: tree.Module | None
    folder: Path | None
    beside: Path | None
    items: dict[str, Item] = field(default_factory=dict)
    uses: list[tree.Use] = field(default_factory=list)

    def find(self, name: str) -> Target | None:
        """What a name means in this module's own source, built-ins aside."""
        return self.items.get(name) or self._imported(name, self.uses)

    def has_const(self, name: str) -> bool:
        found = self.find(name)
        return isinstance(found, Item) and isinstance(found.node, tree.Const)

    def function(self, node: tree.Name | tree.Path) -> tuple[tree.Function, Resolver] | None:
        found = self.find(node.name) if isinstance(node, tree.Name) else self.follow(node.parts, node.span)
        if isinstance(found, Item) and isinstance(found.node, tree.Function):
            return found.node, found.home.function
        return None

    def follow(self, path: tuple[str, ...], span: Span) -> Target:
        first, *rest = path
        found = self.loader.library() if first == "std" else self._first_part(first, span)
        for number, part in enumerate(rest, 2):
            if not isinstance(found, Namespace):
                raise _unknown(f"`{'::'.join(path[: number - 1])}` is not a module", span)
            found = found._part(part, span, leads_on=number < len(path))
        return found

    def exports(self) -> Iterator[str]:
        yield from (name for name, item in self.items.items() if item.node.public)
        for use in self.uses:
            if use.public and not use.glob:
                yield use.alias or use.path[-1]
            elif use.public and self.loader.enter(use, "*"):
                try:
                    yield from self.globbed(use).exports()
                finally:
                    self.loader.leave(use, "*")

    def export(self, name: str) -> Target | None:
        item = self.items.get(name)
        if item:
            return item if item.node.public else None
        found = self._imported(name, [use for use in self.uses if use.public])
        if found is None and self.title == "std::math" and name in BUILTINS:
            return BuiltIn(name)
        return found

    def globbed(self, use: tree.Use) -> Namespace:
        found = self.follow((*use.path, "*"), use.span)
        assert isinstance(found, Namespace)
        return found

    def _imported(self, name: str, uses: list[tree.Use]) -> Target | None:
        named = [use for use in uses if not use.glob and (use.alias or use.path[-1]) == name]
        for use in named + [use for use in reversed(uses) if use.glob]:
            if self.loader.enter(use, name):
                try:
                    found = self.globbed(use).export(name) if use.glob else self.follow(use.path, use.span)
                finally:
                    self.loader.leave(use, name)
                if found:
                    return found
        return None

    def _first_part(self, name: str, span: Span) -> Target:
        imported = self._imported(name, [use for use in self.uses if not use.glob])
        if isinstance(imported, Namespace):
            return imported
        found = self.beside and self.loader.open(self.beside / name, name, span)
        if found:
            return found
        if self.beside is None:
            raise _unknown(
                f"there is no module `{name}`", span, "source text with no file can use only `std`"
            )
        raise _unknown(f"there is no module `{name}`", span, f"it would be `{name}.ein`, beside this file")

    def _part(self, name: str, span: Span, leads_on: bool) -> Target:
        if name == "*":
            return self
        exported = self.export(name)
        if isinstance(exported, Namespace) or (exported and not leads_on):
            return exported
        inner = self.folder and self.loader.open(self.folder / name, f"{self.title}::{name}", span)
        if inner:
            return inner
        # Einlang files each function under a topic, as in `std::math::basic::sqrt`.
        if leads_on and self.title.startswith("std::") and self.title.count("::") == 1:
            return self
        if name in self.items:
            raise _unknown(f"`{name}` is private to `{self.title}`", span, "mark it `pub` there")
        known = [*self.exports(), *(BUILTINS if self.title == "std::math" else ())]
        raise _unknown(f"`{self.title}` has no `{name}`", span, suggestion(name, known))


Target: TypeAlias = Item | BuiltIn | Namespace


class Loader:
    """Reads each file once, so modules may import each other."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self.namespaces: list[Namespace] = []
        self._opened: dict[Path, Namespace] = {}
        self._following: set[tuple[tree.Use, str]] = set()

    def enter(self, use: tree.Use, name: str) -> bool:
        """False when looking up this name has led back to the same `use`."""
        fresh = (use, name) not in self._following
        self._following.add((use, name))
        return fresh

    def leave(self, use: tree.Use, name: str) -> None:
        self._following.discard((use, name))

    def library(self) -> Namespace:
        return Namespace(self, "std", None, LIBRARY, None)

    def open(self, stem: Path, title: str, span: Span) -> Namespace | None:
        for path in (stem.with_name(stem.name + ".ein"), stem / "mod.ein"):
            try:
                if path.is_file():
                    return self._opened.get(path.resolve()) or self.add(_read(path, span), title)
            except OSError as cause:
                if isinstance(cause, EincError):
                    raise
                raise file_error("read", path, cause, span) from None
        return Namespace(self, title, None, stem, None) if stem.is_dir() or title == "std::math" else None

    def add(self, source: Source, title: str) -> Namespace:
        reader = _parse_library if source.path and in_library(source.path) else parse
        syntax = reader(source.text, source.path or "<source>")
        namespace = Namespace(self, title, syntax, None, None)
        if source.path:
            path = Path(source.path).absolute()
            namespace.beside = path.parent
            namespace.folder = path.parent if path.stem == "mod" else path.with_suffix("")
            if in_library(source.path):
                parts = path.resolve().with_suffix("").relative_to(LIBRARY).parts
                namespace.title = "::".join(("std", *(part for part in parts if part != "mod")))
            self._opened[path.resolve()] = namespace
        for statement in syntax.statements:
            if isinstance(statement, tree.Use):
                namespace.uses.append(statement)
            elif isinstance(statement, tree.Function | tree.Const):
                _add_item(namespace, statement)
        self.sources.append(source)
        self.namespaces.append(namespace)
        return namespace


@dataclass(frozen=True)
class Module:
    """A source file with all that it imports. `sources` has the file itself first."""

    declarations: dict[str, Declaration]
    sources: tuple[Source, ...]
    namespace: Namespace = field(repr=False)


def load_module(source: Source) -> Module:
    loader = Loader()
    with deep_stack():
        root = loader.add(source, Path(source.path or "source").stem)
        # The list grows as imports are followed.
        for namespace in loader.namespaces:
            _check(namespace)
        return Module(_declarations(root), tuple(loader.sources), root)


@lru_cache
def in_library(file: str) -> bool:
    return Path(file).resolve().is_relative_to(LIBRARY)


# Many programs in one process use the same library files.
_parse_library = lru_cache(maxsize=64)(parse)


def library_path(name: str, span: Span) -> str | None:
    """The path by which the library exports a function of that name."""
    for module in _defining_modules().get(name, ()):
        if (found := Loader().open(LIBRARY / module, f"std::{module}", span)) and found.export(name):
            return f"std::{module}::{name}"
    return None


@cache
def _defining_modules() -> dict[str, list[str]]:
    """Found in the text, since parsing the whole library would hold up an error for a second."""
    found: dict[str, list[str]] = {}
    for file in sorted(LIBRARY.rglob("*.ein")):
        for name in re.findall(r"^pub fn (\w+)", file.read_text("utf-8"), re.MULTILINE):
            found.setdefault(name, []).append(file.relative_to(LIBRARY).with_suffix("").parts[0])
    return found


def suggestion(name: str, known: list[str]) -> str:
    close = get_close_matches(name, known, 1)
    return f"did you mean `{close[0]}`?" if close else ""


def _read(path: Path, span: Span) -> Source:
    try:
        return Source(path.read_text("utf-8-sig"), str(path))
    except UnicodeDecodeError:
        raise error(Diagnostic("bad-file", f"`{path}` is not UTF-8 text", span)) from None


def _add_item(namespace: Namespace, node: tree.Function | tree.Const) -> None:
    name = node.name if isinstance(node, tree.Function) else node.name.name
    if name in namespace.items:
        notes = (("the other definition", namespace.items[name].node.span),)
        raise error(Diagnostic("duplicate-name", f"`{name}` is defined twice", node.span, notes=notes))
    namespace.items[name] = Item(node, namespace)


def _check_families(function: tree.Function | tree.Lambda) -> None:
    parameters = {parameter.name: parameter for parameter in function.parameters}
    for node in tree.walk(function.body):
        if isinstance(node, tree.Clause) and (name := node.name.name) in parameters:
            message = f"the family `{name}` has the name of a parameter"
            help = "an argument cannot be changed; give the family a name of its own"
            notes = (("the parameter", parameters[name].span),)
            raise error(Diagnostic("duplicate-name", message, node.name.span, help=help, notes=notes))


def _check(namespace: Namespace) -> None:
    for node in tree.walk(namespace.syntax) if namespace.syntax else ():
        if isinstance(node, tree.Use):
            namespace.follow((*node.path, "*") if node.glob else node.path, node.span)
        elif isinstance(node, tree.Path):
            namespace.follow(node.parts, node.span)
        elif isinstance(node, tree.Function | tree.Lambda):
            _check_families(node)


def _declarations(root: Namespace) -> dict[str, Declaration]:
    found, callees = {}, Callees()
    for name in root.exports():
        item = root.export(name)
        if isinstance(item, Item) and isinstance(item.node, tree.Function):
            found[name] = declare_function(name, item.node, callees.of(item.node, item.home.function))
    assert root.syntax
    if statements := main_statements(root.syntax):
        if "main" in found:
            message = "the top-level statements are the kernel `main`, so no `pub fn` can have that name"
            raise error(Diagnostic("duplicate-name", message, found["main"].span))
        found["main"] = declare_main(statements, lambda name: isinstance(root.find(name), Item | Namespace))
    return found


def _unknown(message: str, span: Span, help: str = "") -> EincError:
    return error(Diagnostic("unknown-name", message, span, help=help))
