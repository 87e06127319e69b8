//! Sources and PTX give the same report however an editor has saved them, and wherever they lie.

use std::fs;
use std::path::Path;

use crate::support::{CPU, GPU, Run, repository, warpgrind};
use crate::{OVERRUN, build, driver_api_program};

const FOLDER: &str = "Mes données (copie) 値";

/// With a byte-order mark, and CRLF.
fn from_windows(text: &str) -> String {
    format!("\u{feff}{text}").replace('\n', "\r\n")
}

#[test]
fn a_source_file() {
    let (root, text) = (tempfile::tempdir().unwrap(), fs::read_to_string(repository().join(OVERRUN)).unwrap());
    let name = format!("{FOLDER}/débord ement.cu");
    fs::create_dir(root.path().join(FOLDER)).unwrap();
    fs::write(root.path().join(&name), from_windows(&text)).unwrap();
    let saved = Run::of(warpgrind().current_dir(&root).args(CPU).arg(&name));
    let plain = Run::of(warpgrind().args(CPU).arg(build("overrun", &[OVERRUN], crate::USUAL_FLAGS)));
    saved.expect(1, &["out[index] = index;"]);
    assert_eq!(saved.stderr.replace(&name, OVERRUN), plain.stderr);
}

#[test]
fn a_ptx_file() {
    let plain = build("overrun.ptx", &[OVERRUN], "-arch=sm_90 -ptx -lineinfo");
    let (root, text) = (tempfile::tempdir().unwrap(), fs::read_to_string(&plain).unwrap());
    let saved = root.path().join(FOLDER);
    // The mark comes right before a directive, and a comment is in Latin-1.
    let directives = &text[text.find(".version").unwrap()..];
    fs::write(&saved, [from_windows(directives).as_bytes(), b"// d\xe9bord"].concat()).unwrap();
    for engine in [CPU, GPU] {
        let run = |path: &Path| Run::of(warpgrind().args(engine).arg(driver_api_program()).arg(path));
        let saved = run(&saved);
        saved.expect(1, &["out[index] = index;"]);
        assert_eq!(saved.stderr, run(&plain).stderr);
    }
}
