//! Writes `docs/api-calls.md` from the tables that route calls. With `UPDATE_DOCS=1`, its test rewrites the page.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::abi::{Entry, Id, Variant};
use crate::{blas, driver, hooks, runtime};

const WIDTH: usize = 120;

const INTRODUCTION: &str = "\
# Supported calls

<!-- Generated: UPDATE_DOCS=1 cargo test -p warpgrind-cuda manual -->

Each call is listed under the name that a program uses, and stands for its newest form and its per-thread twin. With
NVIDIA's driver every call works. On the virtual driver a gap stops the run with status 125 and its name. A *hook* tells
the checks of a call, over either driver; the runtime's calls reach the hooks through the driver's.
[API coverage](api-coverage.md) says what is checked, and how the virtual device differs from hardware.
";

fn served(groups: &[&[&[Entry]]]) -> Vec<Id> {
    groups.iter().copied().flatten().copied().flatten().map(|entry| entry.id).collect()
}

/// A heading, and the names as a paragraph.
fn section(title: &str, names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut lines = vec![String::new()];
    for word in names.into_iter().map(|name| format!("`{name}`")) {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDTH) {
            Some(line) => *line += &format!("{}{word}", if line.is_empty() { "" } else { " " }),
            None => lines.push(word),
        }
    }
    format!("\n### {title}\n\n{}\n", lines.join("\n"))
}

fn page() -> String {
    let (implemented, hooked) =
        (served(&[driver::ENTRIES, runtime::ENTRIES, &[hooks::LOOKUP]]), served(&[hooks::ENTRIES]));
    // A call's forms are listed oldest first. Those that only nvcc's own code calls are left out.
    let all = (0..Variant::SLOTS).map(|slot| Variant::from_slot(slot).id).filter(|id| !id.name().starts_with("__"));
    let newest: BTreeMap<&str, Id> = all.map(|id| (id.name(), id)).collect();
    let select = |is_runtime: bool, is_implemented: bool, is_hooked: bool| -> BTreeSet<&str> {
        let fits = |id: &Id| {
            (id.is_runtime(), implemented.contains(id), hooked.contains(id)) == (is_runtime, is_implemented, is_hooked)
        };
        newest.values().filter(|id| fits(id)).map(|id| id.name()).collect()
    };
    let calls = |title: &str, names: BTreeSet<&str>| section(&format!("{title} ({})", names.len()), names);
    let [handles, copies, routines] = blas::names();
    [
        INTRODUCTION.to_owned(),
        "\n## Runtime API\n".to_owned(),
        calls("Implemented", select(true, true, false)),
        calls("Gaps", select(true, false, false)),
        "\n## Driver API\n".to_owned(),
        calls("Implemented, with a hook", select(false, true, true)),
        calls("Implemented, with no hook", select(false, true, false)),
        calls("Gaps, with a hook over NVIDIA's driver", select(false, false, true)),
        calls("Gaps, with no hook", select(false, false, false)),
        "\n## cuBLAS\n\nThese [run on the host](cublas.md), and any other is a gap. Names lack `cublas` and their type's letter.\n".to_owned(),
        section("Handles", handles),
        section("Copies", copies),
        section("Routines", routines),
    ]
    .concat()
}

#[test]
fn the_page_of_calls_is_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/api-calls.md");
    if std::env::var_os("UPDATE_DOCS").is_some_and(|value| value == "1") {
        std::fs::write(&path, page()).unwrap();
    }
    let is_current = std::fs::read_to_string(path).is_ok_and(|written| written == page());
    assert!(is_current, "docs/api-calls.md is stale; run `UPDATE_DOCS=1 cargo test -p warpgrind-cuda manual`");
}
