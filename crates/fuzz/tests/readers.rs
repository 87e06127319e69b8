//! Damaged images and PTX go through all that a launch does with them, on both engines.

use std::collections::BTreeMap;
use std::sync::Arc;

use cpu::{Device, MemoryKind, Options, Work};
use fuzz::damage::{self, pick};
use fuzz::{Rng, corpus};
use gpu::rewrite::{Coverage, Request, Target, rewrite};
use host::{Checks, Geometry};
use ptx::cfg::Cfg;
use ptx::{FunctionId, Module, Symbol};

/// Larger texts only lend their instructions.
const LONGEST_TEXT: usize = 30_000;

#[test]
fn damaged_images() {
    let images = [corpus::files("cubin"), corpus::files("fatbin")].concat();
    let make = |rng: &mut Rng| {
        let image = pick(rng, &images);
        damage::bytes(rng, image)
    };
    fuzz::run("images", 300, make, |bytes| {
        _ = (image::length(|length| bytes.get(..length)), image::with_ptx(bytes, b""));
        _ = (image::in_host_code(bytes), image::offloaded_archs(bytes));
        let Ok(Some(ptx)) = image::read(bytes).and_then(|image| image.ptx(90)) else { return false };
        Module::link(ptx.text.split(image::UNIT_SEPARATOR).map(str::to_owned)).and_then(|own| own.to_text()).is_ok()
    });
}

#[test]
fn damaged_modules() {
    let code = |text: &String| text.split(".section").next().unwrap_or_default().replace("\n\n", "\n");
    let texts: Vec<String> = corpus::ptx().iter().map(code).filter(|text| text.len() <= LONGEST_TEXT).collect();
    let make = |rng: &mut Rng| {
        let mut unit = || {
            let text = pick(rng, &texts);
            damage::text(rng, text)
        };
        let (first, second) = (unit(), unit());
        if rng.u8(..8) == 0 { first + image::UNIT_SEPARATOR + &second } else { first }.into_bytes()
    };
    fuzz::run("modules", 150, make, runs);
}

#[test]
fn damaged_instructions() {
    let texts = corpus::ptx();
    let mut by_mnemonic: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for line in texts.iter().flat_map(|text| text.lines()).map(str::trim) {
        if line.starts_with(|first: char| first.is_ascii_lowercase()) && line.ends_with(';') {
            let mnemonic = line.split([' ', '\t', ';']).next().unwrap_or_default();
            by_mnemonic.entry(mnemonic).or_default().push(transplanted(line));
        }
    }
    let groups: Vec<_> = by_mnemonic.into_values().collect();
    let make = |rng: &mut Rng| {
        let instruction = |rng: &mut Rng| {
            let group = pick(rng, &groups);
            pick(rng, group).as_str()
        };
        let [before, own, donor, after] = [(); 4].map(|()| instruction(rng));
        let mut own = damage::line(rng, own, donor);
        if rng.bool() {
            own = damage::line(rng, &own, before);
        }
        let guard = if rng.u8(..4) == 0 { "@%p1 " } else { "" };
        kernel(&format!("{guard}{own}\n{after}")).into_bytes()
    };
    fuzz::run("instructions", 800, make, runs);
}

/// An instruction of another kernel, with the registers and names of [`kernel`].
fn transplanted(line: &str) -> String {
    let rename = |(at, token): (usize, &str)| {
        let stem = token.trim_end_matches(|letter: char| letter.is_ascii_digit());
        match stem {
            "%p" | "%rs" | "%r" | "%rd" | "%f" | "%fd" if stem != token => format!("{stem}{}", at % 4),
            _ if stem.starts_with("$L") => "again".to_owned(),
            _ if stem.contains("param") && !stem.starts_with('.') => "out".to_owned(),
            _ if stem.starts_with(['_', '$']) && stem.len() > 1 => ["tile", "depot", "table"][at % 3].to_owned(),
            _ => token.to_owned(),
        }
    };
    damage::tokens(line).into_iter().enumerate().map(rename).collect()
}

/// Some of its registers point to each space, and some are never written.
fn kernel(body: &str) -> String {
    format!(
        ".version 8.5\n.target sm_90a\n.address_size 64\n.global .align 16 .b8 table[64];
        .visible .entry k(.param .u64 out) {{
        .reg .pred %p<4>; .reg .b16 %rs<4>; .reg .b32 %r<4>; .reg .b64 %rd<4>; .reg .f32 %f<4>; .reg .f64 %fd<4>;
        .shared .align 128 .b8 tile[256]; .local .align 16 .b8 depot[32];
        ld.param.u64 %rd0, [out]; cvta.local.u64 %rd1, depot; mov.u64 %rd2, %rd0;
        mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mov.u32 %r2, 1; setp.lt.u32 %p1, %r0, 20; mov.f32 %f1, 1.5;
        \n{body}\nagain: st.global.u32 [%rd0], %r2; st.global.f32 [%rd2+4], %f2;\n}}"
    )
}

/// Says whether the text's kernels were all rewritten, and ran to their end.
fn runs(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let Ok(module) = Module::link(text.split(image::UNIT_SEPARATOR).map(str::to_owned)).map(Arc::new) else {
        return false;
    };
    let checks = [Checks::ALL, Checks::ALL, Checks::MEMORY][text.len() % 3];
    let results =
        module.kernels().take(2).flat_map(|id| [rewrites(&module, id, checks), launches(&module, id, checks)]);
    results.fold(module.to_text().is_ok(), |all, own| all & own)
}

fn rewrites(module: &Arc<Module>, kernel: FunctionId, checks: Checks) -> bool {
    let (kernels, coverage) = (&[(kernel, 64)], &Coverage::Everything);
    let target = Target { arch: 90, driver_version: 13000 };
    rewrite(&Request { module, kernels, functions: &[], target, checks, can_halt: true, coverage }).is_ok()
}

fn launches(module: &Arc<Module>, kernel: FunctionId, checks: Checks) -> bool {
    // With a seed, the kernel runs on this thread.
    let device = Device::new(Options { checks, arch: 90, seed: Some(1) });
    let Ok(program) = device.load(module.clone()) else { return false };
    let size = module.function(kernel).parameter_layout().last().map_or(0, |last| last.end);
    let arguments = device.allocate(1024, MemoryKind::Device).unwrap().to_le_bytes().repeat(size.div_ceil(8));
    let geometry = Geometry { grid: [1; 3], block: [33, 1, 1], dynamic_shared: 64, ..Geometry::default() };
    let has_loop = |&id: &FunctionId| module.body(id).is_ok_and(|body| Cfg::new(body).loops().next().is_some());
    if module.reachable([Symbol::Function(kernel)]).is_ok_and(|reachable| reachable.functions.iter().any(has_loop)) {
        // It may be endless, so it is only lowered.
        device.halt(1);
    }
    device.launch(&program, kernel, geometry, &arguments, &Work::default()).error.is_none()
}
