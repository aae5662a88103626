#!/usr/bin/env python3
"""Checks the layering of the Rust sources in crates/*/src, and prints `file:line: message` for each violation.

It reports imports that violate the layer order, I/O and protobuf crates in layers that exclude them, SQL outside
`store/`, import cycles between sibling modules, and files in no layer. Only the cycle check skips test code.
"""

import argparse
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

ModulePath = tuple[str, ...]

# For each top-level module, the other top-level modules that it may import. lib.rs may import all of them.
SERVICE_LAYERS: dict[str, set[str]] = {
    "transport": {"service", "domain", "config"},
    "service": {"store", "domain", "config"},
    "store": {"domain", "config"},
    "domain": set(),
    "config": {"domain"},
}
GATEWAY_LAYERS: dict[str, set[str]] = {
    "transport": {"service", "config"},
    "service": {"upstream", "config"},
    "upstream": {"config"},
    "config": set(),
}
LAYERS_BY_CRATE = {
    "artifacts": SERVICE_LAYERS,
    "directory": SERVICE_LAYERS,
    "gateway": GATEWAY_LAYERS,
    "identity": SERVICE_LAYERS,
    "router": SERVICE_LAYERS,
}
FORBIDDEN_CRATES_BY_DIRECTORY = {
    "domain": {"hub_proto", "hub_stores", "prost", "reqwest", "tokio", "tokio_postgres", "tonic"},
    "store": {"hub_proto", "tonic"},
}
QUERY_METHODS = {"query", "query_one", "query_opt"}

# Lower-case keywords also occur in prose, so they match only at the start of a literal and with more of the syntax.
SQL_PATTERN = re.compile(
    r"""\b(?:SELECT\s+\S | INSERT\s+INTO\b | UPDATE\s.*\bSET\b | DELETE\s+FROM\b)
    | (?i:"\s*(?:
        select\s.+\sfrom\s+\w+\s*(?:where\b|join\b|order\s+by\b|limit\b|;|")
        | insert\s+into\s+\w+\s*(?:\(|values\b|select\b)
        | update\s+\w+\s+set\s+\w+\s*=
        | delete\s+from\s+\w+\s*(?:where\b|;|")
    ))""",
    re.VERBOSE | re.DOTALL,
)
TOKEN_PATTERN = re.compile(
    r"""(?P<line_comment>//[^\n]*)
    | (?P<block_comment>/\*)
    | (?P<string>[bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*")
    | (?P<character>b?'(?:\\.[^']*|[^'\\])')
    | (?P<identifier>(?:r\#)?\w+)
    | (?P<punctuation>::|\S)""",
    re.VERBOSE | re.DOTALL,
)
COMMENT_DELIMITER_PATTERN = re.compile(r"/\*|\*/")
ITEM_KEYWORDS = {"fn", "impl", "struct", "enum", "trait", "type", "const", "static", "mod", "use", "let"}
OPENING_BRACKETS = ("(", "[", "{")
CLOSING_BRACKETS = (")", "]", "}")


class Token(NamedTuple):
    kind: str
    text: str
    line: int


class Violation(NamedTuple):
    path: Path
    line: int
    message: str


@dataclass(frozen=True)
class Reference:
    """A path in the source, as written in `module`. `bound_name` is the name that a `use` binds, or `*`."""

    module: ModulePath
    segments: ModulePath
    line: int
    is_test: bool
    bound_name: str | None = None


@dataclass
class SourceFile:
    path: Path
    module: ModulePath
    tokens: list[Token]
    references: list[Reference] = field(default_factory=list)
    test_modules: set[ModulePath] = field(default_factory=set)
    test_paths: set[Path] = field(default_factory=set)

    def get_text(self, index: int) -> str:
        """Returns the text of the token at `index`, or an empty string if `index` is out of range."""
        return self.tokens[index].text if 0 <= index < len(self.tokens) else ""

    def is_identifier(self, index: int) -> bool:
        return 0 <= index < len(self.tokens) and self.tokens[index].kind == "identifier"


def find_comment_end(text: str, start_offset: int) -> int:
    """Returns the offset after the block comment that opens at `start_offset`. Block comments nest."""
    depth = 0
    for delimiter in COMMENT_DELIMITER_PATTERN.finditer(text, start_offset):
        depth += 1 if delimiter[0] == "/*" else -1
        if depth == 0:
            return delimiter.end()
    return len(text)


def tokenize_source(text: str) -> Iterator[Token]:
    """Yields the tokens of Rust source, without comments."""
    offset, previous_start, line = 0, 0, 1
    while match := TOKEN_PATTERN.search(text, offset):
        line += text.count("\n", previous_start, match.start())
        previous_start, kind = match.start(), match.lastgroup or ""
        offset = find_comment_end(text, match.start()) if kind == "block_comment" else match.end()
        if not kind.endswith("comment"):
            yield Token(kind, match[0].removeprefix("r#") if kind == "identifier" else match[0], line)


def find_closing_bracket(source: SourceFile, opening_index: int) -> int:
    depth = 0
    for index in range(opening_index, len(source.tokens)):
        text = source.get_text(index)
        depth += (text in OPENING_BRACKETS) - (text in CLOSING_BRACKETS)
        if depth == 0:
            return index
    return len(source.tokens)


def find_item_end(source: SourceFile, index: int) -> int:
    """Returns the index of the last token of the item, statement or field that starts at `index`."""
    is_item = False
    while text := source.get_text(index):
        is_item |= text in ITEM_KEYWORDS
        if text in OPENING_BRACKETS:
            index = find_closing_bracket(source, index)
        if text in ("{", ";", *CLOSING_BRACKETS) or (text == "," and not is_item):
            break
        index += 1
    return index


def is_test_attribute(source: SourceFile, bracket_index: int) -> bool:
    """Returns whether the attribute at `bracket_index` is `[cfg(test)]` or `[cfg(all(test, ...))]`."""
    tokens = source.tokens[bracket_index : find_closing_bracket(source, bracket_index)]
    return bool(re.fullmatch(r"\[cfg\((test|all\(([^()]*,)?test(,.*)?\))\)", "".join(token.text for token in tokens)))


def parse_use_tree(source: SourceFile, index: int, prefix: ModulePath) -> Iterator[tuple[ModulePath, str, int]]:
    """Yields the path, the bound name and the line of each leaf of the `use` tree that starts at `index`."""
    index += source.get_text(index) == "::"
    while source.is_identifier(index) and source.get_text(index + 1) == "::":
        prefix, index = (*prefix, source.get_text(index)), index + 2
    text = source.get_text(index)
    if text == "{":
        end_index = find_closing_bracket(source, index)
        while index < end_index:
            yield from parse_use_tree(source, index + 1, prefix)
            index += 1
            while index < end_index and source.get_text(index) != ",":
                index = (find_closing_bracket(source, index) if source.get_text(index) == "{" else index) + 1
    elif text == "*" or source.is_identifier(index):
        segments = prefix if text in ("*", "self") and prefix else (*prefix, text)
        name = source.get_text(index + 2) if source.get_text(index + 1) == "as" else segments[-1]
        yield segments, "*" if text == "*" else name, source.tokens[index].line


def record_test_module(source: SourceFile, module: ModulePath, start_index: int, end_index: int) -> None:
    """Records the test item from `start_index` to `end_index` if it declares a module in another file."""
    if (source.get_text(end_index - 2), source.get_text(end_index)) != ("mod", ";"):
        return
    source.test_modules.add((*module, source.get_text(end_index - 1)))
    for index in range(start_index, end_index):
        if (source.get_text(index), source.get_text(index + 1)) == ("path", "="):
            source.test_paths.add(Path(os.path.normpath(source.path.parent / source.get_text(index + 2).strip('"'))))


def collect_references(source: SourceFile) -> None:
    """Populates `references`, `test_modules` and `test_paths` of `source`."""
    scopes = [(source.module, len(source.tokens))]  # Each enclosing module, and the index of its last token.
    index, test_end_index = 0, -1
    while text := source.get_text(index):
        while index > scopes[-1][1]:
            scopes.pop()
        module, is_test, next_text = scopes[-1][0], index <= test_end_index, source.get_text(index + 1)
        if (text, next_text) == ("#", "[") and is_test_attribute(source, index + 1):
            item_end_index = find_item_end(source, index)
            record_test_module(source, module, index, item_end_index)
            test_end_index = max(test_end_index, item_end_index)
        elif (text, next_text) == ("#", "!") and is_test_attribute(source, index + 2):
            test_end_index = max(test_end_index, scopes[-1][1])
        elif text == "mod" and source.get_text(index + 2) == "{":
            scopes.append(((*module, next_text), find_closing_bracket(source, index + 2)))
        elif (text, next_text, source.get_text(index + 2)) == ("pub", "(", "in"):
            index = find_closing_bracket(source, index + 1)
        elif (text == "use" and next_text != "<") or (source.get_text(index - 1), text) == ("extern", "crate"):
            for segments, name, line in parse_use_tree(source, index + 1, ()):
                source.references.append(Reference(module, segments, line, is_test, name))
            index = find_item_end(source, index)
        elif source.is_identifier(index) and next_text == "::" and text not in ("as", "for", "impl", "mut", "return"):
            segments, line = (text,), source.tokens[index].line
            while source.get_text(index + 1) == "::" and source.is_identifier(index + 2):
                segments, index = (*segments, source.get_text(index + 2)), index + 2
            source.references.append(Reference(module, segments, line, is_test))
        index += 1


def load_source(path: Path, source_directory: Path) -> SourceFile:
    module = path.relative_to(source_directory).with_suffix("").parts
    if module[-1] == "mod" or module in (("lib",), ("main",)):
        module = module[:-1]
    source = SourceFile(path, module, list(tokenize_source(path.read_text(encoding="utf-8"))))
    collect_references(source)
    return source


def resolve_keywords(reference: Reference) -> ModulePath | None:
    """Returns the path from the crate root, or None unless `reference` starts with `crate`, `self` or `super`."""
    if reference.segments[0] not in ("crate", "self", "super"):
        return None
    resolved_path = reference.module
    for segment in reference.segments:
        if segment == "crate":
            resolved_path = ()
        elif segment == "super":
            resolved_path = resolved_path[:-1]
        elif segment != "self":
            resolved_path = (*resolved_path, segment)
    return resolved_path


def check_layer_imports(source: SourceFile, layers: dict[str, set[str]]) -> Iterator[Violation]:
    if not source.module and source.path.name == "lib.rs":
        return
    if not source.module or source.module[0] not in layers:
        directories = ", ".join(f"{name}/" for name in layers if name != "config")
        yield Violation(source.path, 1, f"file is in no layer; expected it in one of {directories}")
        return
    layer = source.module[0]
    allowed_names = ", ".join(sorted(layers[layer])) or "none"
    for reference in source.references:
        target = resolve_keywords(reference)
        if target is not None and not (target and target[0] in {layer, *layers[layer]}):
            message = f"{layer} must not import {'::'.join(('crate', *target))}; allowed layers: {allowed_names}"
            yield Violation(source.path, reference.line, message)


def check_external_crates(source: SourceFile, directories: set[str]) -> Iterator[Violation]:
    for directory in directories & FORBIDDEN_CRATES_BY_DIRECTORY.keys():
        for reference in source.references:
            if reference.segments[0] in FORBIDDEN_CRATES_BY_DIRECTORY[directory]:
                yield Violation(source.path, reference.line, f"{directory} must not use {reference.segments[0]}")


def check_sql(source: SourceFile) -> Iterator[Violation]:
    for index, token in enumerate(source.tokens):
        if token.kind == "string" and SQL_PATTERN.search(re.sub(r"\\[nrt\n]", " ", token.text)):
            yield Violation(source.path, token.line, "SQL statement outside store/")
        elif token.text in QUERY_METHODS and source.get_text(index - 1) == ".":
            next_index = index + 1
            if source.get_text(next_index) == "::":
                while source.get_text(next_index) not in ("(", ""):
                    next_index += 1
            # A call without arguments, such as `Uri::query`, has no statement.
            if source.get_text(next_index) == "(" and source.get_text(next_index + 1) != ")":
                yield Violation(source.path, token.line, f"SQL call .{token.text}() outside store/")


def resolve_references(source: SourceFile, modules: set[ModulePath]) -> Iterator[tuple[Reference, ModulePath]]:
    """Yields each non-test reference into the crate, including those through an imported module or a glob."""
    references = [reference for reference in source.references if not reference.is_test]
    imported_modules: dict[tuple[ModulePath, str], ModulePath] = {}
    for reference in references:
        target = resolve_keywords(reference)
        if reference.bound_name == "*":
            for module in modules:
                # A module's own child shadows a name from a glob.
                if module and module[:-1] == target and (*reference.module, module[-1]) not in modules:
                    imported_modules.setdefault((reference.module, module[-1]), module)
        elif reference.bound_name and target is not None:
            imported_modules[reference.module, reference.bound_name] = target
    for reference in references:
        if (target := resolve_keywords(reference)) is not None:
            yield reference, target
        elif (prefix := imported_modules.get((reference.module, reference.segments[0]))) is not None:
            yield reference, prefix + reference.segments[1:]


def find_shortest_path(
    graph: dict[ModulePath, set[ModulePath]], start_module: ModulePath, end_module: ModulePath
) -> list[str]:
    """Returns the module names on a shortest path from `start_module` to `end_module`, or [] if there is none."""
    queue, visited_modules = deque([[start_module]]), {start_module}
    while queue:
        path = queue.popleft()
        if path[-1] == end_module:
            return ["::".join(module) for module in path]
        successors = sorted(graph[path[-1]] - visited_modules)
        visited_modules.update(successors)
        queue.extend([*path, successor] for successor in successors)
    return []


def check_cycles(sources: list[SourceFile]) -> Iterator[Violation]:
    """Reports the first import of each edge in a cycle. An import in a submodule counts for its ancestors."""
    modules = {source.module for source in sources}
    modules |= {reference.module for source in sources for reference in source.references}
    test_modules = {module for source in sources for module in source.test_modules}
    test_paths = {path for source in sources for path in source.test_paths}
    graph: dict[ModulePath, set[ModulePath]] = defaultdict(set)
    locations: dict[tuple[ModulePath, ModulePath], tuple[Path, int]] = {}
    for source in sources:
        if source.path in test_paths or any(source.module[: len(module)] == module for module in test_modules):
            continue
        for reference, target in resolve_references(source, modules):
            for length in range(1, min(len(reference.module), len(target)) + 1):
                importing_module, imported_module = reference.module[:length], target[:length]
                if importing_module != imported_module:
                    graph[importing_module].add(imported_module)
                    locations.setdefault((importing_module, imported_module), (source.path, reference.line))
                    break
    for (importing_module, imported_module), (path, line) in locations.items():
        if names := find_shortest_path(graph, imported_module, importing_module):
            yield Violation(path, line, f"import cycle: {' -> '.join([names[-1], *names])}")


def check_crate(source_directory: Path) -> Iterator[Violation]:
    crate = source_directory.parent.name
    sources = [load_source(path, source_directory) for path in sorted(source_directory.rglob("*.rs"))]
    layers = LAYERS_BY_CRATE.get(crate)
    for source in sources:
        directories = {crate, *source.path.relative_to(source_directory).parent.parts}
        if layers:
            directories.update(source.module[:1])  # `store.rs` is the root module of `store/`.
            yield from check_layer_imports(source, layers)
            if "store" not in layers or source.module[:1] != ("store",):
                yield from check_sql(source)
        yield from check_external_crates(source, directories)
    yield from check_cycles(sources)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parent.parent, help="the repository root")
    root = parser.parse_args().root.resolve()
    source_directories = sorted(root.glob("crates/*/src"))
    if not source_directories:
        parser.error(f"root {root} contains no crates/*/src directory")
    violations = sorted({violation for directory in source_directories for violation in check_crate(directory)})
    for path, line, message in violations:
        print(f"{path.relative_to(root)}:{line}: {message}")
    return int(bool(violations))


if __name__ == "__main__":
    sys.exit(main())
