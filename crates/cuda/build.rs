//! Turns `api.txt` into the table of entries and their exports, and tells the linker what the library poses as.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=api.txt");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let (mut rows, mut ids, mut exports) = (String::new(), String::new(), String::new());
    let table = fs::read_to_string("api.txt")?;
    for (index, line) in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).enumerate() {
        let mut words = line.split_whitespace().peekable();
        let name = words.next().ok_or("a line of api.txt holds only spaces")?;
        let since = words.next_if(|word| word.parse::<u32>().is_ok()).unwrap_or("0");
        let twin = words.next().map(|suffix| format!("{name}_{suffix}"));
        writeln!(exports, "export!({name}, {});", 2 * index)?;
        if let Some(twin) = &twin {
            writeln!(exports, "export!({twin}, {});", 2 * index + 1)?;
        }
        let twin = twin.map_or("None".to_owned(), |twin| format!("Some(c{twin:?})"));
        writeln!(rows, "Row {{ name: c{name:?}, twin: {twin}, since: {since} }},")?;
        writeln!(ids, "pub const {name}: Id = Id({index});")?;
    }
    fs::write(out.join("rows.rs"), format!("[{rows}]"))?;
    fs::write(out.join("ids.rs"), ids)?;
    fs::write(out.join("exports.rs"), exports)?;

    // The runtime closes the driver at exit, and the leak report comes after that.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete");
    // Without these versions the dynamic linker prints a warning for programs that use the shared runtime. Only LLD,
    // the default on x86-64, takes a version script beside rustc's own.
    if env::var("CARGO_CFG_TARGET_ARCH")? == "x86_64" {
        let script = out.join("versions.map");
        fs::write(&script, "libcudart.so.12 {};\nlibcudart.so.13 {};\n")?;
        println!("cargo::rustc-cdylib-link-arg=-Wl,--version-script={}", script.display());
    }
    Ok(())
}
