//! Parsing, printing, linking and control flow.

use proptest::prelude::*;
use ptx::cfg::Cfg;
use ptx::{FunctionId, InstId, Module, ParseError, Symbol};

const HEADER: &str = ".version 8.5\n.target sm_90a, debug\n.address_size 64\n";

const SAMPLE: &str = r#"
.extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);
.global .align 4 .u32 grid[2][3] = {{1, 2}, {3}};
.global .u64 inside = generic(grid)+4;
.global .u8 packed[2] = {0xFF(grid), 0xFF00(grid)};
.const .f32 scale[] = {1.5, -0f40000000};
.extern .shared .align 16 .b8 pool[];
.visible .entry first(.param .u8 flag, .param .align 8 .b8 view[16], .param .u64 .ptr .global .align 16 out) .maxntid 64, 1, 1
{
    .reg .pred %p<2>; .reg .b32 %r<4>; .reg .v2 .f32 pair; /* a } in a comment */
    .loc 1 7 3
    .loc 2 40 1, function_name $L__name, inlined_at 1 7 3
    mov.u32 %r1, %tid.x;
    { .reg .b32 %r1; AGAIN: add.u32 %r1, %r1, (1 << 4) - 1; @!%p1 bra AGAIN; }
    { .reg .b32 %r1; bra AGAIN; AGAIN: shfl.sync.up.b32 %r1|%p0, %r2, 1, 0, -1; }
    ld.shared::cta.v2.f32 pair, [pool+-8];
    table: .branchtargets END, END;
    brx.idx %r1, table;
END:
    ret;
}
.file 1 "caf\303\251/main.cu"
.file 2 "/lib" "helper.h", 0, 0
.section .debug_str { $L__name: .b8 104,101 .b8 108,112,0 }
"#;

fn parse(text: &str) -> Result<Module, ParseError> {
    let module = Module::parse(format!("{HEADER}{text}"))?;
    module.to_text()?;
    Ok(module)
}

#[test]
fn printing_and_parsing_again_changes_nothing() {
    let text = parse(SAMPLE).unwrap().to_text().unwrap();
    let again = Module::parse(text.clone()).unwrap();
    assert_eq!(again.to_text().unwrap(), text);
    assert_eq!(again.globals, parse(SAMPLE).unwrap().globals);
    assert!(text.contains(", 15;") && text.contains("{pair0, pair1}, [pool+-8]"), "{text}");
}

#[test]
fn files_from_other_editors_read_the_same() {
    let saved = format!("\u{feff}{HEADER}{SAMPLE}").replace('\n', "\r\n");
    assert_eq!(Module::parse(saved).unwrap().to_text(), parse(SAMPLE).unwrap().to_text());
}

#[test]
fn initializers_fill_rows_and_sizes() {
    let module = parse(SAMPLE).unwrap();
    let words =
        |bytes: &[u8]| bytes.chunks(4).map(|word| u32::from_le_bytes(word.try_into().unwrap())).collect::<Vec<_>>();
    assert_eq!(words(&module.globals[0].initializer.bytes), [1, 2, 0, 3, 0, 0]);
    assert_eq!(words(&module.globals[3].initializer.bytes), [1.5f32.to_bits(), (-2f32).to_bits()]);
    assert_eq!(module.globals[3].size(), 8);
    assert_eq!(module.globals[2].initializer.relocations[1].byte, Some(1));
}

#[test]
fn scopes_give_registers_and_labels_their_own_identity() {
    let module = parse(SAMPLE).unwrap();
    let body = module.body(module.kernel("first").unwrap()).unwrap();
    let written = |at: usize| body.instructions[at].operands[0].reg();
    assert_ne!(written(0), written(1));
    let target = |at: usize| ptx::cfg::branch_targets(body, &body.instructions[at]);
    assert_eq!((target(2), target(3)), (vec![InstId(1)], vec![InstId(4)]));
}

#[test]
fn an_instruction_writes_each_part_of_its_destination() {
    let text = ".entry k() { .reg .b32 a, b; .reg .b64 at; .reg .pred p; mov.b32 a, 0; mov.b32 b, 0; mov.b64 at, 0;
        ld.v2.u32 {a, b}, [at]; shfl.sync.up.b32 b|p, a, 1, 0, -1; st.u32 [at], a; }";
    let module = parse(text).unwrap();
    let all = &module.body(module.kernel("k").unwrap()).unwrap().instructions;
    let written = |at: usize| [0, 1, 2].map(|own| all[at].writes(all[own].operands[0].reg().unwrap()));
    assert_eq!([3, 4, 5].map(written), [[true, true, false], [false, true, false], [false; 3]]);
}

#[test]
fn each_of_many_ranges_of_registers_is_found() {
    let declarations: String = (0..40).map(|range| format!(".reg .b32 %r{range}_<100>;")).collect();
    let module = parse(&format!(".func f() {{ {declarations} add.u32 %r0_1, %r20_99, %r39_0; }}")).unwrap();
    let operands = &module.body(FunctionId(0)).unwrap().instructions[0].operands;
    assert_eq!(operands.iter().map(|own| own.reg().unwrap().0).collect::<Vec<_>>(), [1, 2099, 3900]);
    assert!(parse(&format!(".func f() {{ {declarations} mov.u32 %r20_100, 0; }}")).is_err());
}

#[test]
fn an_instruction_knows_its_inlined_frames() {
    let module = parse(SAMPLE).unwrap();
    let kernel = module.kernel("first").unwrap();
    let frames = module.source_frames(kernel, InstId(0));
    let places: Vec<_> =
        frames.iter().map(|frame| (frame.function.as_str(), frame.file.as_deref().unwrap(), frame.line)).collect();
    assert_eq!(places, [("help", "/lib/helper.h", 40), ("first", "café/main.cu", 7)]);
    assert_eq!(module.function(kernel).parameter_layout(), [0..1, 8..24, 24..32]);
    assert_eq!(module.arch(), 90);
}

#[test]
fn errors_name_the_line_and_the_cause() {
    for (text, line, cause) in [
        (".entry k() {\n mov.u32 %r1, 0;\n}", 5, "`%r1` is not declared"),
        (".entry k() {\n ret;", 4, "never closed"),
        (".global .u32 a[1] = {1, 2};", 4, "too many initial values"),
        (".global .u32 a[1 << 30][1 << 30];", 4, "too large"),
        (&format!(".global .u32 a = {}1;", "(".repeat(100_000)), 4, "nesting"),
        (&format!(".global .u32 a{};", "[1]".repeat(100)), 4, "nesting"),
        (&format!(".entry k() {{ {} }}", ".loc 1 1 1, function_name f, inlined_at 1 1 1 ".repeat(2000)), 4, "nesting"),
        (".global .u8 a[9][1 << 31] = {{1}};", 4, "the limit is 1024 MiB"),
        (".entry k() { .param .b8 argument[1 << 36]; }", 4, "too large"),
        (".entry k() { .reg .b32 %r<16000000>; }", 4, "registers"),
        (".entry k() { .reg .b64 a;\n st.global.f32 [a]; }", 5, "too few operands"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.line == line && error.message.contains(cause), "{error}");
    }
}

#[test]
fn linking_joins_exported_names_and_keeps_private_ones_apart() {
    let caller =
        ".extern .func helper(); .global .u8 text = 1; .entry k() { .reg .b64 a; mov.u64 a, text; call helper; }";
    let callee = ".global .u8 text = 2; .visible .func helper() { .reg .b64 a; mov.u64 a, text; }";
    let module = Module::link([caller, callee].map(|text| format!("{HEADER}{text}"))).unwrap();
    let reachable = module.reachable([Symbol::Function(module.kernel("k").unwrap())]).unwrap();
    assert!(reachable.functions.iter().all(|&id| module.function(id).is_defined()) && reachable.functions.len() == 2);
    let texts: Vec<_> = reachable.globals.iter().map(|&id| module.global(id)).collect();
    assert_eq!(texts.iter().map(|text| text.initializer.bytes[0]).collect::<Vec<_>>(), [1, 2]);
    assert_ne!(texts[0].name, texts[1].name);
}

#[test]
fn a_loop_is_ordered_in_one_piece_before_its_exit() {
    let text = ".func f() { .reg .pred p; TOP: @p bra TAIL; ret; TAIL: @p bra TOP; bra TOP; DEAD: ret; }";
    let module = parse(text).unwrap();
    assert_eq!(Cfg::new(module.body(FunctionId(0)).unwrap()).convergent_order(), [0, 2, 3, 1]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_text_is_refused_or_still_prints(edits in proptest::collection::vec((0..SAMPLE.len(), 0..8usize, "[ -~é\n]{0,3}"), 1..4)) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for (at, length, replacement) in edits {
            bytes.splice(at.min(bytes.len())..(at + length).min(bytes.len()), replacement.bytes());
        }
        match parse(&String::from_utf8_lossy(&bytes)) {
            Ok(module) => prop_assert!(module.to_text().unwrap().starts_with(".version")),
            Err(error) => prop_assert!(error.line > 0 && !error.message.is_empty()),
        }
    }
}
