//! Tests that set loader variables of their own, as CTest's `ENVIRONMENT` property does.

use std::path::Path;

use crate::support::{CPU, GPU, Run, warpgrind};
use crate::{OVERRUN, USUAL_FLAGS, build, fixture};

#[test]
fn a_child_that_replaces_the_preloads_keeps_its_own_and_is_checked() {
    let program = build("overrun", &[OVERRUN], USUAL_FLAGS);
    for engine in [CPU, GPU] {
        Run::of(warpgrind().args(engine).args(["env", "LD_PRELOAD=libm.so.6"]).arg(&program))
            .expect(1, &["error[out-of-bounds]"]);
    }
    let script = r#"printf '%s|' "$LD_PRELOAD" "$@""#;
    let run = Run::of(warpgrind().args(CPU).args(["env", "LD_PRELOAD=libm.so.6", "sh", "-c", script, "sh", "a b", ""]));
    assert!(run.stdout.starts_with("libm.so.6:/") && run.stdout.ends_with("|a b||"), "{}", run.stdout);
}

#[test]
fn a_child_that_replaces_the_search_path_still_gets_our_driver() {
    let driver = build("libcuda.so.1", &[&fixture("mock_driver.cpp")], "-shared -Xcompiler -fPIC -cudart none");
    let folder = driver.parent().unwrap();
    let own = format!("LD_LIBRARY_PATH={}", folder.display());
    let run = Run::of(warpgrind().args(["env", &own, "printenv", "LD_LIBRARY_PATH"]).env("LD_LIBRARY_PATH", folder));
    let (ours, users) = run.stdout.trim_end().split_once(':').unwrap();
    assert!(Path::new(ours).join("libcuda.so").is_file() && Path::new(users) == folder, "{}", run.stdout);
}
