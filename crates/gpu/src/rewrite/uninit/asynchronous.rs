//! The shadows of `mbarrier`s, and of the boxes that tensor copies bring.

use host::AccessKind;
use origin::Origin;
use ptx::{InstId, Operand, Space, Type};

use super::route::Inline;
use super::{Shadower, codes};
use crate::rewrite::arithmetic::ZERO;
use crate::rewrite::code::{compute, emit};
use crate::rewrite::tensors::TensorCopy;

impl Shadower<'_, '_> {
    /// The address of some shared bytes' shadow, and how much of the shadow is left from there, which may be nothing.
    fn rest_of_shadow(&mut self, base: &Operand, offset: i64) -> Option<(String, String)> {
        if !self.plans.follows_shared {
            return None;
        }
        let data = (self.writer.width(base), self.writer.base(base, Space::Shared), offset);
        let Inline { address: (place, offset), .. } = self.in_annex(Space::Shared, data);
        let (shadow, code, ty) = (self.tracker.shared.as_ref()?, &mut self.writer.code, Type::B32);
        let place = code.offset(ty, &place, offset);
        let before = code.subtract(ty, &place, &shadow.start);
        let is_covered =
            compute!(code, Type::Pred, "setp.lt.and.u32", "{before}, {}, {}", shadow.length, shadow.exists);
        let rest = code.subtract(ty, &shadow.length, &before);
        Some((place, code.select(ty, &is_covered, &rest, ZERO)))
    }

    /// A box counts as defined. If the host does not know its size, so does all shared memory behind it.
    pub fn define_box(&mut self, copy: &TensorCopy) {
        let Some((place, rest)) = self.rest_of_shadow(copy.tile.0, copy.tile.1) else { return };
        let size = self.writer.box_size(copy);
        let (code, ty) = (self.code(), Type::B32);
        let is_known = code.compare("ne", ty, &size, ZERO);
        let quarter = compute!(code, ty, "shr.u32", "{size}, 2");
        emit!(code, "@{is_known} min.u32 {rest}, {rest}, {quarter}");
        let start = code.and(ty, &place, "-16");
        codes::fill(code, Space::Shared, &start, &rest, ("0", "1"), 0);
    }

    /// A thread that finds its barrier never written is reported and ends, since its wait might not.
    pub fn use_barrier(&mut self, at: InstId) {
        let address = self.body.instruction(at).sources().first();
        let Some(Operand::Address(base, offset)) = address else { return };
        let Some((place, rest)) = self.rest_of_shadow(base, *offset) else { return };
        let code = self.code();
        let (is_covered, found) =
            (code.compare("ne", Type::B32, &rest, ZERO), compute!(code, Type::B32, "mov.b32", "0"));
        emit!(code, "@{is_covered} ld.volatile.shared.u8 {found}, [{place}]");
        let is_guilty = code.compare("ne", Type::B32, &found, ZERO);
        let main = code.divert(&is_guilty);
        let site = self.writer.site(at, AccessKind::Read, Space::Shared, Origin::Unknown);
        let mut arguments = vec![(Type::B32, "1".to_owned()), (Type::B32, ZERO.to_owned())];
        arguments.extend(self.writer.whereabouts(site));
        self.code().call("__wg_used", &arguments, &[]);
        emit!(self.writer.code, "exit");
        self.code().resume(main);
    }
}
