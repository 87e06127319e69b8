//! The *annex*: dynamic shared memory that a launch adds behind the program's own, for the checks.
//!
//! Whether there is room is only known at the launch, and the same code must run either way. Functions other than the
//! kernel see no parameter of it, so the size of dynamic shared memory describes itself: it is odd exactly when there
//! is an annex, and then the program's own size is in a trailer at its end.

use ptx::Type;

use super::code::{Code, compute, emit};
use super::shared::Shared;

/// The name of dynamic shared memory in a module that has none of its own.
const NAME: &str = "__wg_dynamic";
/// With the byte that makes the size odd.
const TRAILER: u32 = 17;
/// Room for what the device reserves before the first variable and for aligning dynamic memory, and for gaps.
const LAYOUT_SLACK: u32 = 3 << 10;
const SLACK_PER_VARIABLE: u32 = 2 << 10;
/// In a cluster, the bits of a shared address above these name its block.
pub const OFFSET_BITS: u32 = 24;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Annex {
    symbol: String,
    variables: u32,
}

/// Where the shadow of a block's shared memory is.
#[derive(Clone)]
pub struct SharedShadow {
    /// A predicate: whether the launch had room for it.
    pub exists: String,
    /// Add a quarter of an address.
    pub base: String,
    pub start: String,
    /// A multiple of 16.
    pub length: String,
}

impl Annex {
    pub fn new(shared: &[Shared]) -> Annex {
        let dynamic = shared.iter().filter(|own| own.variable.is_dynamic_shared()).max_by_key(|own| own.variable.align);
        Annex { symbol: dynamic.map_or(NAME, |own| &own.name).to_owned(), variables: shared.len() as u32 }
    }

    pub fn declaration(&self) -> String {
        if self.symbol == NAME { format!(".extern .shared .align 16 .b8 {NAME}[];\n") } else { String::new() }
    }

    /// The dynamic shared memory to launch with, annex included.
    pub fn size_with(&self, static_size: u32, own_size: u32) -> u32 {
        let covered = static_size + own_size + LAYOUT_SLACK + SLACK_PER_VARIABLE * self.variables;
        own_size.next_multiple_of(16) + (covered / 4).next_multiple_of(16) + TRAILER
    }

    /// The dynamic shared memory to launch with when there is no room.
    pub fn size_without(own_size: u32) -> u32 {
        own_size.next_multiple_of(2)
    }

    /// The trailer's address, and a predicate that holds if there is one.
    fn trailer(&self, code: &mut Code) -> (String, String) {
        let size = compute!(code, Type::B32, "mov.u32", "%dynamic_smem_size");
        let start = compute!(code, Type::B32, "mov.u32", "{}", self.symbol);
        let end = code.add(Type::B32, &start, &size);
        let odd = code.and(Type::B32, &size, "1");
        (code.offset(Type::B32, &end, -i64::from(TRAILER)), code.compare("ne", Type::B32, &odd, "0"))
    }

    /// Every thread of the kernel does this first, so none has to wait for another.
    pub fn record_size(&self, code: &mut Code, own_size: &str) {
        let (trailer, exists) = self.trailer(code);
        emit!(code, "@{exists} st.shared.u32 [{trailer}], {own_size}");
    }

    /// The dynamic shared memory that the program asked for.
    pub fn recorded_size(&self, code: &mut Code) -> String {
        let size = compute!(code, Type::B32, "mov.u32", "%dynamic_smem_size");
        let (trailer, exists) = self.trailer(code);
        emit!(code, "@{exists} ld.shared.u32 {size}, [{trailer}]");
        size
    }

    /// The shadow covers all of the block's shared memory below it.
    pub fn shadow(&self, code: &mut Code, own_size: &str) -> SharedShadow {
        let ty = Type::B32;
        let dynamic = compute!(code, ty, "mov.u32", "{}", self.symbol);
        let end = code.add(ty, &dynamic, own_size);
        let start = code.offset(ty, &end, 15);
        let start = code.and(ty, &start, "-16");
        let covered = code.field(&start, 2, OFFSET_BITS - 2);
        let length = code.offset(ty, &covered, 15);
        let length = code.and(ty, &length, "-16");
        let block = code.and(ty, &dynamic, &(u32::MAX << OFFSET_BITS).to_string());
        let block = compute!(code, ty, "shr.u32", "{block}, 2");
        let (trailer, _) = self.trailer(code);
        let shadow_end = code.add(ty, &start, &length);
        let exists = compute!(code, Type::Pred, "setp.le.s32", "{shadow_end}, {trailer}");
        SharedShadow { exists, base: code.subtract(ty, &start, &block), start, length }
    }

    /// The body of `__wg_shared_shadow`, which gives the generic address of a shared byte's shadow, or null.
    pub fn locator(annex: Option<&Annex>) -> String {
        let mut code = Code::default();
        let shadow = annex.map_or("0".to_owned(), |annex| {
            let address = compute!(code, Type::B32, "ld.param.b32", "[address]");
            let own_size = annex.recorded_size(&mut code);
            let shadow = annex.shadow(&mut code, &own_size);
            let quarter = compute!(code, Type::B32, "shr.u32", "{address}, 2");
            let place = code.add(Type::B32, &shadow.base, &quarter);
            let offset = code.subtract(Type::B32, &place, &shadow.start);
            let is_covered =
                compute!(code, Type::Pred, "setp.lt.and.u32", "{offset}, {}, {}", shadow.length, shadow.exists);
            let place = code.resize(&place, 32, 64);
            let generic = compute!(code, Type::B64, "cvta.shared.u64", "{place}");
            code.select(Type::B64, &is_covered, &generic, "0")
        });
        emit!(code, "st.param.b64 [shadow], {shadow}");
        emit!(code, "ret");
        code.finish()
    }
}
