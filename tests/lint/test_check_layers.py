"""Runs scripts/check_layers.py on temporary source trees."""

import subprocess
import sys
from itertools import permutations
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"


def run_script(root):
    return subprocess.run([sys.executable, "-S", SCRIPT, root], capture_output=True, text=True, timeout=60)


@pytest.fixture
def check_tree(tmp_path):
    """`check_tree({"router/lib.rs": source})` writes crates/router/src/lib.rs and returns the reported violations."""

    def check_files(files):
        for name, source in files.items():
            path = tmp_path / "crates" / name.replace("/", "/src/", 1)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
        result = run_script(tmp_path)
        assert (result.returncode, result.stderr) == (1 if result.stdout else 0, "")
        return [line.removeprefix("crates/").replace("/src/", "/", 1) for line in result.stdout.splitlines()]

    return check_files


def get_locations(violations, message=""):
    return {violation.split(": ")[0] for violation in violations if message in violation}


@pytest.mark.parametrize("crate", ["identity", "directory", "router", "artifacts", "gateway"])
def test_only_imports_in_layer_order_are_allowed(check_tree, crate):
    if crate == "gateway":
        layers = ["transport", "service", "upstream"]
        allowed_imports = {("transport", "service"), ("service", "upstream")}
    else:
        layers = ["transport", "service", "store", "domain"]
        allowed_imports = {("transport", "service"), ("service", "store")} | {(layer, "domain") for layer in layers}
    allowed_imports |= {(layer, "config") for layer in layers if layer != "domain"}
    layer_pairs = [pair for pair in permutations([*layers, "config"], 2) if pair[0] != "config"]
    files = {f"{crate}/{layer}/{target}_user.rs": f"\nuse crate::{target}::Item;" for layer, target in layer_pairs}
    files[f"{crate}/lib.rs"] = "".join(f"use crate::{layer}::Item;" for layer in layers)
    expected_locations = {f"{crate}/{layer}/{target}_user.rs:2" for layer, target in set(layer_pairs) - allowed_imports}
    assert get_locations(check_tree(files), "must not import") == expected_locations


@pytest.mark.parametrize(
    ("source", "line", "target"),
    [
        ("use crate::{\n domain::{a::{A, B}, C},\n service::{send::Sender},\n};", 3, "crate::service::send::Sender"),
        ("pub use crate::service::{self as handlers};", 1, "crate::service"),
        ("use {std::fmt, crate::service::*};", 1, "crate::service"),
        ("use super::super::service::Sender;", 1, "crate::service::Sender"),
        ("use super::{super::{transport::Grpc}, event};", 1, "crate::transport::Grpc"),
        ("mod inner {\n use super::super::super::service;\n}", 2, "crate::service"),
        ("mod inner {}\nuse super::super::service;", 2, "crate::service"),
        ("fn run<'a>(c: &'a str) {\n let _ = '\"';\n crate::service::send(\"\");\n}", 3, "crate::service::send"),
        ("macro_rules! run { () => { $crate::service::send() } }", 1, "crate::service::send"),
        ("use crate::Router;", 1, "crate::Router"),
        ("use crate::*;", 1, "crate"),
    ],
)
def test_each_import_syntax_is_reported(check_tree, source, line, target):
    assert check_tree({"router/store/task.rs": source}) == [
        f"router/store/task.rs:{line}: store must not import {target}; allowed layers: config, domain"
    ]


def test_super_in_a_layers_root_module_leaves_the_layer(check_tree):
    files = {"router/domain/mod.rs": "use super::store::Row;", "identity/domain.rs": "use super::store::Row;"}
    assert get_locations(check_tree(files), "must not import") == {"router/domain/mod.rs:1", "identity/domain.rs:1"}


def test_comments_strings_and_paths_within_a_layer_are_allowed(check_tree):
    source = """
        //! See [`crate::service::Sender`] and tokio::spawn.
        /* outer /* inner */ use crate::store; "SELECT 1" */
        use super::{claim::Claim, super::domain::task};
        pub(in crate::domain) const TEXT: &str = r#"a " crate::store::task"#;
        pub(crate) fn count_items(tokio: u8) -> impl Sized + use<> { tokio }
        mod inner { use super::super::Item; }
    """
    assert check_tree({"router/domain/access.rs": source}) == []


@pytest.mark.parametrize("path", ["router/domain/task.rs", "domain/id.rs", "client/worker/domain/job.rs"])
def test_domain_code_must_not_use_io_or_protobuf_crates(check_tree, path):
    lines = {
        "hub_proto": "use hub_proto::Task;",
        "hub_stores": "use {std::fmt, hub_stores as stores};",
        "tonic": "impl From<Error> for ::tonic::Status {}",
        "prost": "#[derive(prost::Message)] struct Row;",
        "tokio": "#[tokio::main] async fn run() {}",
        "tokio_postgres": "use ::tokio_postgres::{Row};",
        "reqwest": "extern crate reqwest;",
    }
    expected_violations = [f"{path}:{line}: domain must not use {name}" for line, name in enumerate(lines, 1)]
    assert check_tree({path: "\n".join(lines.values())}) == expected_violations


def test_store_code_must_not_use_protobuf_crates(check_tree):
    source = "use hub_proto::Task;\nfn load() -> tonic::Status {}\nuse {hub_stores::Pool, tokio_postgres::Row};"
    assert check_tree({"router/store/task.rs": source}) == [
        "router/store/task.rs:1: store must not use hub_proto",
        "router/store/task.rs:2: store must not use tonic",
    ]


@pytest.mark.parametrize(
    "expression",
    [
        '"SELECT 1"',
        '"WITH due AS (\\nSELECT id FROM task)"',
        'r#"INSERT INTO "task" (id) VALUES ($1)"#',
        'format!("UPDATE {table}\n SET state = $1")',
        '"DELETE FROM task"',
        '"select id from task where id = $1"',
        "db.query(STATEMENT, &[])",
        "db.query::<str>(STATEMENT, &[])",
        "db.query_opt(STATEMENT, &[])",
        "db.query_one(STATEMENT, &[])",
    ],
)
def test_sql_is_allowed_only_in_store_and_in_unlayered_crates(check_tree, expression):
    rejected_paths = ["router/service/send.rs", "identity/lib.rs", "gateway/upstream/clients.rs"]
    files = dict.fromkeys(
        [*rejected_paths, "router/store/task.rs", "stores/schema.rs"], f"fn run() {{\n{expression};\n}}"
    )
    assert get_locations(check_tree(files), "outside store/") == {f"{path}:2" for path in rejected_paths}


def test_http_methods_prose_and_uri_queries_are_not_sql(check_tree):
    source = 'fn run() { route("DELETE /tasks"); fail("select one skill from the card"); uri.query(); request.query; }'
    assert check_tree({"gateway/transport/http.rs": source}) == []


def test_each_import_of_a_cycle_is_reported(check_tree):
    files = {
        "client/a.rs": "use crate::b::B;",
        "client/b/inner.rs": "\nfn run() { crate::c::run() }",
        "client/c.rs": "\n\nuse super::{a, d};",
        "client/d.rs": "",
    }
    assert check_tree(files) == [
        "client/a.rs:1: import cycle: a -> b -> c -> a",
        "client/b/inner.rs:2: import cycle: b -> c -> a -> b",
        "client/c.rs:3: import cycle: c -> a -> b -> c",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "use super::a::A;",
        "use crate::worker; fn run() { worker::a::run() }",
        "use super::*; fn run() { a::run() }",
        "#[cfg(not(test))] use super::a::A;",
        "#[cfg(test)] mod tests {} use super::a::A;",
        "struct B { #[cfg(test)] count: u8, a: super::a::A }",
    ],
)
def test_a_cycle_between_nested_siblings_is_reported(check_tree, source):
    violations = check_tree({"client/worker/a.rs": "use super::b::B;", "client/worker/b.rs": source})
    assert get_locations(violations, "import cycle") == {"client/worker/a.rs:1", "client/worker/b.rs:1"}


def test_imports_between_parent_and_child_are_not_a_cycle(check_tree):
    files = {
        "client/lib.rs": "mod worker; pub use crate::worker::Worker;",
        "client/worker/mod.rs": "mod job; use self::job::Job; use crate::Error;",
        "client/worker/job.rs": "use super::Worker; use crate::worker::Options;",
    }
    assert check_tree(files) == []


def test_imports_in_test_code_are_not_a_cycle(check_tree):
    files = {
        "client/a.rs": "use crate::b::B;",
        "client/b/mod.rs": """
            #[cfg(test)] use crate::a::A;
            #[cfg(all(test, unix))] fn create<T, U>() -> crate::a::A {}
            #[cfg(test)] mod inline { use crate::a::A; }
            #[cfg(test)] mod tests;
            #[cfg(test)] #[path = "other_tests.rs"] mod other;
        """,
        "client/b/tests.rs": "use crate::a::A;",
        "client/b/other_tests.rs": "use crate::a::A;",
        "client/b/fixtures.rs": "#![cfg(test)]\nuse crate::a::A;",
    }
    assert check_tree(files) == []


def test_a_file_in_no_layer_is_reported(check_tree):
    rejected_paths = ["router/send.rs", "router/main.rs", "router/writer/mod.rs", "gateway/store/task.rs"]
    allowed_paths = ["router/lib.rs", "router/config.rs", "router/service/mod.rs", "client/error.rs"]
    violations = check_tree(dict.fromkeys(rejected_paths + allowed_paths, ""))
    assert get_locations(violations, "is in no layer") == {f"{path}:1" for path in rejected_paths}


def test_a_root_without_crates_is_an_error(tmp_path):
    result = run_script(tmp_path)
    assert result.returncode == 2
    assert "contains no crates/*/src directory" in result.stderr
