//! The IR that both engines read. Scopes are resolved: registers, labels and a function's own variables are indices.

mod body;
mod instruction;
mod mnemonic;
mod module;
mod types;

pub use body::*;
pub use instruction::*;
pub use mnemonic::*;
pub use module::*;
pub use types::*;

/// Declares a typed 32-bit index.
macro_rules! entity {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

entity! {
    /// A register of a [`Body`].
    RegId,
    /// An instruction of a [`Body`], in textual order.
    InstId,
    /// A label of a [`Body`].
    LabelId,
    /// A parameter, result or variable that belongs to a [`Body`].
    VarId,
    /// A `.loc` of a [`Body`].
    LocId,
    /// A function of a [`Module`].
    FunctionId,
    /// A module-scope variable of a [`Module`].
    GlobalId,
}
