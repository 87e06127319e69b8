//! The bytes with which one process names memory or an event to another.

use super::{Argument, Call, Words, id};
use crate::error::Result;

/// `CUipcMemHandle`, `CUipcEventHandle`, `CUmemPoolPtrExportData` and the runtime's forms of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Ticket(pub [u64; 8]);

/// The pool's call takes a pointer to one, and the others take it by value.
impl Argument for Ticket {
    fn decode(words: &mut Words) -> Result<Self> {
        /// On x86-64 a large struct lies on the stack, whose words follow those of the registers. On AArch64 the
        /// caller passes a pointer to a copy.
        const FIRST_ON_STACK: usize = 6;
        if cfg!(target_arch = "x86_64") && words.id() != id::cuMemPoolImportPointer {
            let call: Call = words.take()?;
            return Ok(Self(std::array::from_fn(|index| call.word(FIRST_ON_STACK + index) as u64)));
        }
        words.take::<super::In<Self>>()?.get()
    }
}
