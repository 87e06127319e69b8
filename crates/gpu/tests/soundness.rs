//! Runs the shadow code for random chains of instructions on the virtual GPU, with its own checks off.
//!
//! All threads of a block get the same defined bits, and each gets other values for the undefined ones. A bit of the
//! result that the shadow calls defined must then be the same in all of them.

use std::hash::BuildHasher;
use std::process::Command;
use std::sync::Arc;

use cpu::{Device, MemoryKind, Options, Work};
use definedness::{Bits, Rule, Shadow};
use gpu::rewrite::{Coverage, Request, Target, rewrite};
use host::{Checks, Geometry};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustc_hash::FxBuildHasher;

const HEADER: &str = ".version 8.5\n.target sm_90\n.address_size 64\n";
const THREADS: usize = 32;
/// Each thread has three sources of 8 bytes, then the result, and then a byte for each bit of it: first the lowest bit
/// of each of its bytes, and so on.
const RESULT: usize = 24;
const BITS: usize = 32;
const RECORD: usize = BITS + 64;

/// `$0` to `$2` are the sources and `$=` is the result, each after its class: `p`, or `h`, `r`, `d` for 16 to 64 bits.
/// For these the shadow must also be what `Rule::apply` says.
const EXACT: &str = "
    and.b32 r$=,r$0,r$1; or.b64 d$=,d$0,d$1; xor.b16 h$=,h$0,h$1; not.b32 r$=,r$0; and.b16 h$=,h$0,h$1;
    add.s32 r$=,r$0,r$1; add.s64 d$=,d$0,d$1; add.s16 h$=,h$0,h$1; sub.s32 r$=,r$0,r$1; sub.s64 d$=,d$0,d$1;
    neg.s32 r$=,r$0; lop3.b32 r$=,r$0,r$1,r$2,0xe2; lop3.b32 r$=,r$0,r$1,r$2,0x96; min.s32 r$=,r$0,r$1;
    max.u64 d$=,d$0,d$1; max.s16 h$=,h$0,h$1; setp.eq.s32 p$=,r$0,r$1; setp.ne.b64 p$=,d$0,d$1;
    setp.lt.s32 p$=,r$0,r$1; setp.gt.u32 p$=,r$0,r$1; setp.le.s64 p$=,d$0,d$1; setp.ge.s16 p$=,h$0,h$1;
    clz.b32 r$=,r$0; bfind.u64 r$=,d$0; add.rn.f16x2 r$=,r$0,r$1; add.f32 r$=,r$0,r$1";
const OTHERS: &str = "
    mov.b32 r$=,r$0; mov.b64 d$=,{r$0,r$1}; mov.b32 r$=,{h$0,h$1}; mov.b64 {_,r$=},d$0; shl.b32 r$=,r$0,9;
    shl.b64 d$=,d$0,2; shr.s32 r$=,r$0,7; shr.u16 h$=,h$0,3; shl.b32 r$=,r$0,r$1; shr.s64 d$=,d$0,r$1;
    shf.l.wrap.b32 r$=,r$0,r$1,r$2; prmt.b32 r$=,r$0,r$1,0x8531; prmt.b32 r$=,r$0,0,r$1; bfe.s32 r$=,r$0,4,9;
    bfi.b64 d$=,d$0,d$1,12,30; brev.b32 r$=,r$0; cvt.s64.s32 d$=,r$0; cvt.u16.u64 h$=,d$0; cvt.s32.s8 r$=,r$0;
    cvt.u32.u16 r$=,h$0; cvt.rn.f32.u8 r$=,h$0; cvt.sat.u16.s32 h$=,r$0; cvt.rn.f32.s64 r$=,d$0;
    cvt.rn.f16x2.f32 r$=,r$0,r$1; selp.b32 r$=,r$0,r$1,p$2; selp.b64 d$=,d$0,5,p$1; selp.b16 h$=,1,0,p$0;
    slct.b32.s32 r$=,r$0,r$1,r$2; and.pred p$=,p$0,p$1; or.pred p$=,p$0,p$1; xor.pred p$=,p$0,p$1; not.pred p$=,p$0;
    and.b32 r$=,r$0,0xff0; setp.lt.and.s32 p$=,r$0,r$1,p$2; setp.eq.or.s32 p$=,r$0,0,!p$1;
    set.lt.and.u32.f16x2 r$=,r$0,r$1,p$2; vadd4.u32.u32.u32 r$=,r$0,r$1,r$2;
    set.lt.u32.s32 r$=,r$0,r$1; cnot.b32 r$=,r$0; setp.lt.f32 p$=,r$0,r$1; setp.lt.u32 p$=,r$0,256;
    add.s32 r$=,r$0,-1; sub.s32 r$=,0,r$0; abs.s32 r$=,r$0; mul.lo.s32 r$=,r$0,r$1; mul.lo.s16 h$=,h$0,h$1;
    mul.lo.s64 d$=,d$0,d$1; mul.lo.s32 r$=,r$0,12; mul.hi.u32 r$=,r$0,r$1; mul.wide.s32 d$=,r$0,r$1;
    mul.wide.u16 r$=,h$0,256; mul.wide.s16 r$=,h$0,-4; mul.wide.s32 d$=,r$0,4; mad.lo.s32 r$=,r$0,r$1,r$2;
    mad.lo.s32 r$=,r$0,256,r$1; mad.wide.u32 d$=,r$0,r$1,d$2; popc.b64 r$=,d$0; fma.rn.f64 d$=,d$0,d$1,d$2;
    add.cc.u32 %spare,r$0,r$1 + addc.u32 r$=,r$2,0; mov.b32 r$=,r$0 + @p$1 add.s32 r$=,r$2,1;
    mov.b32 r$=,r$0 + @p$1 bra L$= + xor.b32 r$=,r$0,r$2 + L$=: mov.b32 %spare,0";

/// How a source comes about, which decides the form of its shadow.
#[derive(Clone, Copy, Debug)]
enum Making {
    Constant,
    /// Loaded from memory in which the bytes of `undefined` are undefined.
    Loaded,
    /// Computed from such a load in a way that spoils all of it.
    Spoilt,
    /// With exactly the bits of `undefined` undefined.
    Masked,
}

#[derive(Clone, Copy, Debug)]
struct Source {
    making: Making,
    value: u64,
    undefined: u64,
}

impl Source {
    fn is_undefined_in_memory(self, byte: usize) -> bool {
        matches!(self.making, Making::Masked) || self.undefined >> (8 * byte) & 1 == 1
    }

    /// Sets source number `n` in each class.
    fn code(self, n: usize) -> String {
        let of_class = |(class, bits): (char, u32)| {
            let [value, undefined] = [self.value, self.undefined].map(|own| own & (u64::MAX >> (64 - bits)));
            let (own, raw) = (format!("%{class}{n}"), format!("%{class}{}", 10 + n));
            let load = |to: &str| format!("ld.global.b{bits} {to}, [%own+{}];", 8 * n);
            match self.making {
                Making::Constant => format!("mov.b{bits} {own}, {value:#x};"),
                Making::Loaded => load(&own),
                Making::Spoilt => format!("{} div.u{bits} {own}, {raw}, 1;", load(&raw)),
                Making::Masked => {
                    let masked = format!("and.b{bits} {own}, {raw}, {undefined:#x};");
                    format!("{} {masked} or.b{bits} {own}, {own}, {:#x};", load(&raw), value & !undefined)
                }
            }
        };
        let classes: String = [('h', 16), ('r', 32), ('d', 64)].map(of_class).concat();
        format!("{classes} and.b32 %r{0}, %r{n}, 1; setp.ne.b32 %p{n}, %r{0}, 0;\n", 20 + n)
    }
}

/// Each instruction's result takes the place of the first source of its class. Gives the code and the last result.
fn chain(instructions: &[&str]) -> (String, String) {
    let (mut code, mut firsts, mut last) = (String::new(), [('p', 0), ('h', 0), ('r', 0), ('d', 0)], String::new());
    for (number, template) in (3..).zip(instructions) {
        let mut text = template.replace(" + ", "; ").replace("L$=", &format!("L{number}"));
        for (class, first) in &mut firsts {
            for (place, register) in [('0', *first), ('1', 1), ('2', 2), ('=', number)] {
                text = text.replace(&format!("{class}${place}"), &format!("%{class}{register}"));
            }
            if template.contains(&format!("{class}$=")) {
                (*first, last) = (number, format!("%{class}{number}"));
            }
        }
        code += &format!("{text};\n");
    }
    (code, last)
}

/// With `as_whole`, the result passes through an instruction that only asks whether any of its bits is undefined.
fn kernel(sources: &[Source; 3], instructions: &[&str], as_whole: bool) -> String {
    let (code, result) = chain(instructions);
    let widen = match (&result[..2], as_whole) {
        ("%p", _) => format!("selp.b64 %result, 1, 0, {result};"),
        ("%h", _) => format!("cvt.u64.u16 %result, {result};"),
        ("%r", false) => format!("cvt.u64.u32 %result, {result};"),
        ("%r", true) => format!("div.u32 %r30, {result}, 1; cvt.u64.u32 %result, %r30;"),
        (_, false) => format!("mov.b64 %result, {result};"),
        (_, true) => format!("div.u64 %result, {result}, 1;"),
    };
    let sources: String = sources.iter().enumerate().map(|(n, source)| source.code(n)).collect();
    format!(
        ".visible .entry test(.param .u64 records) {{
        .reg .pred %p<8>, %more; .reg .b16 %h<16>; .reg .b32 %r<32>, %bit, %low, %high, %spare;
        .reg .b64 %d<16>, %base, %own, %result, %spread, %next;
        ld.param.u64 %base, [records]; mov.u32 %r31, %tid.x; mad.wide.u32 %own, %r31, {RECORD}, %base;
        {sources}{code}{widen}
        st.global.b64 [%own+{RESULT}], %result;
        mov.b32 %bit, 0;
        again: shr.b64 %spread, %result, %bit; shl.b64 %spread, %spread, 7; mov.b64 {{%low, %high}}, %spread;
        prmt.b32 %low, %low, 0, 0xba98; prmt.b32 %high, %high, 0, 0xba98;
        mad.wide.u32 %next, %bit, 8, %own; st.global.v2.b32 [%next+{BITS}], {{%low, %high}};
        add.u32 %bit, %bit, 1; setp.lt.u32 %more, %bit, 8; @%more bra again;
        ret; }}"
    )
}

fn with_checks(text: String) -> String {
    let module = Arc::new(ptx::Module::parse(text).unwrap());
    let kernels: Vec<_> = module.kernels().map(|kernel| (kernel, 255)).collect();
    let (target, checks) = (Target { arch: 90, driver_version: 13000 }, Checks { uninit: true, ..Checks::MEMORY });
    let coverage = &Coverage::Everything;
    rewrite(&Request { module: &module, kernels: &kernels, functions: &[], target, checks, can_halt: false, coverage })
        .unwrap()
        .text
}

/// Each thread's result, and the mask of its undefined bits.
fn run(sources: &[Source; 3], kernel: &str) -> Vec<(u64, u64)> {
    let module = Arc::new(ptx::Module::parse(with_checks(format!("{HEADER}{kernel}"))).unwrap());
    const SIZE: usize = THREADS * RECORD;
    let mut memory = vec![0u8; SIZE + SIZE / 4];
    for (thread, (n, source)) in
        (0..THREADS).flat_map(|thread| std::iter::repeat(thread).zip(sources.iter().enumerate()))
    {
        // The first threads try each mixture of all zeros and all ones.
        let at = thread * RECORD + 8 * n;
        let garbage = if thread < 8 { 0u64.wrapping_sub(thread as u64 >> n & 1) } else { FxBuildHasher.hash_one(at) };
        for byte in 0..8 {
            let is_undefined = source.is_undefined_in_memory(byte);
            memory[at + byte] = (if is_undefined { garbage } else { source.value } >> (8 * byte)) as u8;
            memory[SIZE + (at + byte) / 4] |= u8::from(is_undefined) << (byte % 4 * 2);
        }
    }
    let device = Device::new(Options { checks: Checks::NONE, arch: 90, seed: None });
    let start = device.allocate(memory.len() as u64, MemoryKind::Device).unwrap();
    let host = device.host_pointer(start, memory.len() as u64).unwrap();
    // SAFETY: the allocation is live and this long, and no kernel is running.
    unsafe { host.copy_from(memory.as_ptr(), memory.len()) };
    let end = start + SIZE as u64;
    let arguments = [start, 0, u64::MAX << 32, start, end, end - start / 4].map(u64::to_le_bytes).concat();
    let geometry = Geometry { grid: [1; 3], block: [THREADS as u32, 1, 1], ..Geometry::default() };
    let program = device.load(Arc::clone(&module)).unwrap();
    let outcome = device.launch(&program, module.kernel("test").unwrap(), geometry, &arguments, &Work::default());
    assert!(outcome.error.is_none() && outcome.failure.is_none(), "{outcome:?}");
    // SAFETY: as above.
    unsafe { host.copy_to(memory.as_mut_ptr(), memory.len()) };

    let result = |record: usize| {
        let is_undefined = |at: usize| u64::from(memory[SIZE + at / 4] >> (at % 4 * 2) & 1);
        let value = u64::from_le_bytes(*memory[record + RESULT..].first_chunk().unwrap());
        (value, (0..64).map(|bit| is_undefined(record + BITS + bit % 8 * 8 + bit / 8) << bit).sum())
    };
    (0..SIZE).step_by(RECORD).map(result).collect()
}

/// Values with few or many bits set, and small ones, are where rules go wrong.
fn word() -> impl Strategy<Value = u64> {
    let sparse = any::<[u64; 3]>().prop_map(|[a, b, c]| a & b & c);
    prop_oneof![Just(0), Just(u64::MAX), 0..40u64, (0..64u32).prop_map(|bit| 1 << bit), sparse, any::<u64>()]
}

fn sources(making: impl Strategy<Value = Making>) -> impl Strategy<Value = [Source; 3]> {
    prop::array::uniform3((making, word(), word()).prop_map(|(making, value, undefined)| Source {
        making,
        value,
        undefined,
    }))
}

fn templates(tables: &[&'static str]) -> Vec<&'static str> {
    tables.iter().flat_map(|table| table.split(';').map(str::trim)).collect()
}

/// The virtual GPU is more lenient about operands than the assembler.
#[test]
fn the_assembler_accepts_the_code_of_every_rule() {
    if Command::new("ptxas").arg("--version").output().is_err() {
        return eprintln!("skipped: this test needs ptxas on PATH");
    }
    let source = |making| Source { making, value: 5, undefined: 6 };
    let mixtures = [
        [Making::Masked, Making::Loaded, Making::Spoilt],
        [Making::Loaded, Making::Constant, Making::Constant],
        [Making::Constant, Making::Spoilt, Making::Masked],
    ];
    let cases = templates(&[EXACT, OTHERS]).into_iter().flat_map(|template| mixtures.map(|own| (template, own)));
    let numbered = |(number, (template, makings)): (usize, (&str, [Making; 3]))| {
        kernel(&makings.map(source), &[template], false).replace("test(", &format!("test{number}("))
    };
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("in.ptx"),
        with_checks(HEADER.to_owned() + &cases.enumerate().map(numbered).collect::<String>()),
    )
    .unwrap();
    let done =
        Command::new("ptxas").args(["-arch=sm_90", "-c", "-O0", "in.ptx"]).current_dir(&folder).output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
}

/// What the rule of a kernel's one instruction says of its result.
fn by_definition(sources: &[Source; 3], kernel: &str) -> u64 {
    let module = ptx::Module::parse(format!("{HEADER}{kernel}")).unwrap();
    let body = module.body(module.kernel("test").unwrap()).unwrap();
    // Before the first store come the instruction, and the one that widens its result.
    let store = body.instructions.iter().position(|own| own.opcode() == ptx::Opcode::St).unwrap();
    let instruction = &body.instructions[store - 2];
    let width = |operand: &ptx::Operand| match body.reg_type(operand.reg()?) {
        ptx::Type::Pred => Some(1),
        ty => Some(ty.bits()),
    };
    let bits = |(source, width): (&Source, u32)| Bits {
        value: source.value,
        shadow: Shadow::UNWRITTEN.only(source.undefined),
        width,
    };
    let inputs: Vec<Bits> = sources.iter().zip(instruction.sources().iter().filter_map(width)).map(bits).collect();
    Rule::of(instruction).apply(&inputs).cut(width(&instruction.operands[0]).unwrap()).undefined
}

fn seeded() -> Config {
    Config { max_shrink_iters: 50, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_undefined_input_changes_a_bit_that_is_called_defined(
        sources in sources(prop::sample::select(&[Making::Constant, Making::Loaded, Making::Spoilt, Making::Masked])),
        instructions in prop::collection::vec(prop::sample::select(templates(&[EXACT, OTHERS])), 1..4),
        as_whole in prop::bool::weighted(0.2),
    ) {
        let results = run(&sources, &kernel(&sources, &instructions, as_whole));
        for &(value, undefined) in &results {
            let varying = results.iter().fold(0, |all, (other, _)| all | (value ^ other));
            prop_assert_eq!(varying & !undefined, 0, "{:#x} varies in {:#x}, not {:#x}", value, varying, undefined);
        }
        if sources.iter().all(|source| source.undefined == 0) {
            prop_assert_eq!(results[0].1, 0);
        }
    }

    #[test]
    fn exact_rules_agree_with_their_definition(
        sources in sources(Just(Making::Masked)),
        instruction in prop::sample::select(templates(&[EXACT])),
    ) {
        let kernel = kernel(&sources, &[instruction], false);
        let expected = by_definition(&sources, &kernel);
        for (_, undefined) in run(&sources, &kernel) {
            prop_assert_eq!(undefined, expected);
        }
    }
}
