//! What the analysis says about small functions.

use origin::{Origin, Plan, Pointer, TagValue};
use ptx::{InstId, Module, Opcode, Symbol};

struct Planned {
    plan: Plan,
    /// The pointer of each `st` to memory.
    stores: Vec<Pointer>,
    steps: Vec<TagValue>,
}

/// Plans the module's first function. In the kernel, `%a`, `%b` and `%n` are 64-bit arguments.
fn plan(declarations: &str, body: &str) -> Planned {
    let text = format!(
        ".version 8.5\n.target sm_90\n{declarations}
        .entry k(.param .u64 a, .param .u64 b, .param .u64 n) {{
            .reg .pred %p; .reg .b32 %t, %r<8>; .reg .b64 %a, %b, %n, %i, %d<8>, %SP, %SPL;
            ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u64 %n, [n];
            mov.u32 %t, %tid.x; mul.wide.u32 %i, %t, 4;
            {body}
        }}"
    );
    let module = Module::parse(text).unwrap();
    let reachable = module.reachable([Symbol::Function(module.kernel("k").unwrap())]).unwrap();
    let first = ptx::FunctionId(0);
    let plan =
        origin::analyze(&module, &reachable.functions, &reachable.address_taken).unwrap().remove(&first).unwrap();
    let body = module.body(first).unwrap();
    let stores = body.numbered().filter(|(_, i)| i.opcode() == Opcode::St && i.mnemonic.space() != ptx::Space::Param);
    let stores = stores.map(|(at, _)| plan.pointer(at, 0)).collect();
    let steps = (0..body.instructions.len() as u32)
        .flat_map(|at| plan.steps_after(InstId(at)))
        .map(|step| step.value)
        .collect();
    Planned { plan, stores, steps }
}

fn strict(origin: Origin) -> Pointer {
    Pointer { origin, loose: false }
}

#[test]
fn arithmetic_in_a_loop_keeps_an_argument_and_needs_no_tag() {
    let planned =
        plan("", "add.s64 %d0, %b, %i; TOP: and.b64 %d1, %d0, -16; st.u8 [%d1], 0; add.s64 %d0, %d0, 64; @%p bra TOP;");
    assert_eq!((planned.stores, planned.plan.tags), (vec![strict(Origin::Argument(8))], 0));
}

#[test]
fn a_wide_addend_may_be_a_difference() {
    let planned = plan("", "cvta.to.global.u64 %d0, %a; shl.b64 %d1, %n, 2; add.s64 %d2, %d0, %d1; st.u8 [%d2], 0;");
    assert_eq!(planned.stores, [Pointer { origin: Origin::Argument(0), loose: true }]);
}

#[test]
fn the_host_cannot_pass_a_difference_of_shared_addresses() {
    let tile = ".shared .b8 tile[64];";
    let from_host = plan(tile, "mov.u64 %d0, tile; add.s64 %d1, %d0, %n; st.shared.u8 [%d1], 0;");
    let from_memory = plan(tile, "mov.u64 %d0, tile; ld.u64 %d2, [%a]; add.s64 %d1, %d0, %d2; st.shared.u8 [%d1], 0;");
    assert_eq!((from_host.stores[0].loose, from_memory.stores[0].loose), (false, true));
}

#[test]
fn a_difference_stays_doubtful_when_it_is_cut_to_32_bits() {
    let planned = plan("", "sub.s64 %d0, %b, %a; cvt.u32.u64 %r0, %d0; mad.wide.s32 %d1, %r0, 1, %a; st.u8 [%d1], 0;");
    assert!(planned.stores[0].loose);
}

#[test]
fn a_loaded_pointer_is_looked_up_once() {
    let planned = plan(
        "",
        "ld.u64 %d0, [%a]; ld.u64 %d3, [%b]; cvta.to.global.u64 %d1, %d0; add.s64 %d2, %d1, %i; st.u64 [%d2], %d3; st.u8 [%d2+8], 0;",
    );
    assert!(matches!(planned.steps[..], [TagValue::Lookup(_)]), "{:?}", planned.steps);
    assert!(planned.stores.iter().all(|store| matches!(store, Pointer { origin: Origin::Tag(_), loose: false })));
}

#[test]
fn a_choice_between_objects_is_followed() {
    let planned = plan("", "selp.b64 %d0, %a, %b, %p; st.u8 [%d0], 0;");
    assert!(matches!(planned.steps[..], [TagValue::Select(_, Origin::Argument(0), Origin::Argument(8))]));
}

#[test]
fn a_frame_is_split_where_addresses_are_taken() {
    let body = ".local .align 8 .b8 depot[48]; mov.u64 %SPL, depot; cvta.local.u64 %SP, %SPL;
        add.u64 %d0, %SPL, 0; add.u64 %d1, %SP, 32; add.s64 %d2, %d1, 8; st.local.u8 [%d0], 0; st.u8 [%d2], 0; st.u8 [%SP+40], 0;";
    let Planned { plan, stores, .. } = plan("", body);
    assert_eq!(plan.arrays.iter().map(|array| array.bytes.clone()).collect::<Vec<_>>(), [0..32, 32..48]);
    assert_eq!(stores[..2], [strict(Origin::Array(0)), strict(Origin::Array(1))]);
    assert!(matches!(stores[2].origin, Origin::Variable(_)));
}

#[test]
fn only_a_direct_callee_receives_tags_and_only_those_it_uses() {
    let callee = ".func f(.param .b64 p, .param .b64 v) { .reg .b64 p0, v0; ld.param.b64 p0, [p]; ld.param.b64 v0, [v]; st.u64 [p0], v0; }";
    let call = "{ .param .b64 x; .param .b64 y; st.param.b64 [x], %a; st.param.b64 [y], %b; call f, (x, y); }";
    let direct = plan(callee, call);
    assert_eq!(direct.plan.received.iter().map(|&tag| strict(Origin::Tag(tag))).collect::<Vec<_>>(), direct.stores);
    let address_taken = plan(callee, &format!("mov.u64 %d0, f; {call}"));
    assert!(address_taken.plan.received.is_empty() && matches!(address_taken.steps[..], [TagValue::Lookup(_)]));
}
