//! Checks an access to another block's shared memory as if it went to the same place in the thread's own block.

use ptx::{Space, Type};

use super::code::{compute, emit};
use super::function::Writer;

impl Writer<'_> {
    /// Any other address stays as it is, and so does one whose rank is outside the cluster.
    pub fn in_own_block(&mut self, address: String, ty: Type, space: Space) -> String {
        let window = match space {
            _ if !self.program.features.cluster_memory => return address,
            Space::Shared => ".shared::cluster",
            Space::Generic => "",
            _ => return address,
        };
        let (code, bits) = (&mut self.code, ty.bits());
        let own = compute!(code, ty, "mov.{ty}", "{address}");
        let [own_rank, blocks] =
            ["%cluster_ctarank", "%cluster_nctarank"].map(|name| compute!(code, Type::B32, "mov.u32", "{name}"));
        let rank = compute!(code, Type::B32, "getctarank{window}.u{bits}", "{own}");
        let is_mapped = code.compare("lt", Type::B32, &rank, &blocks);
        if space == Space::Generic {
            let is_shared = compute!(code, Type::Pred, "isspacep.shared::cluster", "{own}");
            emit!(code, "and.pred {is_mapped}, {is_mapped}, {is_shared}");
        }
        emit!(code, "@{is_mapped} mapa{window}.u{bits} {own}, {own}, {own_rank}");
        own
    }
}
