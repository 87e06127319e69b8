//! An opcode with its modifiers, such as `ld.global.nc.v4.f32`.

use smallvec::SmallVec;

use super::types::spelled;
use super::{Space, Type};

spelled! {
    /// The part of a mnemonic before the first dot. Newer PTX parses too: an unknown opcode is `Other`.
    Opcode {
        Abs = "abs", Activemask = "activemask", Add = "add", Addc = "addc", Alloca = "alloca", And = "and",
        Applypriority = "applypriority", Atom = "atom", Bar = "bar", Barrier = "barrier", Bfe = "bfe", Bfi = "bfi",
        Bfind = "bfind", Bmsk = "bmsk", Bra = "bra", Brev = "brev", Brkpt = "brkpt", Brx = "brx", Call = "call",
        Clz = "clz", Cnot = "cnot", Copysign = "copysign", Cos = "cos", Cp = "cp", Createpolicy = "createpolicy",
        Cvt = "cvt", Cvta = "cvta", Discard = "discard", Div = "div", Dp2a = "dp2a", Dp4a = "dp4a", Elect = "elect",
        Ex2 = "ex2", Exit = "exit", Fence = "fence", Fma = "fma", Fns = "fns", Getctarank = "getctarank",
        Griddepcontrol = "griddepcontrol", Isspacep = "isspacep", Istypep = "istypep", Ld = "ld", Ldmatrix = "ldmatrix",
        Ldu = "ldu", Lg2 = "lg2", Lop3 = "lop3", Mad = "mad", Mad24 = "mad24", Madc = "madc", Mapa = "mapa",
        Match = "match", Max = "max", Mbarrier = "mbarrier", Membar = "membar", Min = "min", Mma = "mma", Mov = "mov",
        Movmatrix = "movmatrix", Mul = "mul", Mul24 = "mul24", Multimem = "multimem", Nanosleep = "nanosleep",
        Neg = "neg", Not = "not", Or = "or", Pmevent = "pmevent", Popc = "popc", Prefetch = "prefetch",
        Prefetchu = "prefetchu", Prmt = "prmt", Rcp = "rcp", Red = "red", Redux = "redux", Rem = "rem", Ret = "ret",
        Rsqrt = "rsqrt", Sad = "sad", Selp = "selp", Set = "set", Setmaxnreg = "setmaxnreg", Setp = "setp", Shf = "shf",
        Shfl = "shfl", Shl = "shl", Shr = "shr", Sin = "sin", Slct = "slct", Sqrt = "sqrt", St = "st",
        Stackrestore = "stackrestore", Stacksave = "stacksave", Stmatrix = "stmatrix", Sub = "sub", Subc = "subc",
        Suld = "suld", Suq = "suq", Sured = "sured", Sust = "sust", Szext = "szext", Tanh = "tanh",
        Tensormap = "tensormap", Testp = "testp", Tex = "tex", Tld4 = "tld4", Trap = "trap", Txq = "txq",
        Vabsdiff = "vabsdiff", Vabsdiff2 = "vabsdiff2", Vabsdiff4 = "vabsdiff4", Vadd = "vadd", Vadd2 = "vadd2",
        Vadd4 = "vadd4", Vavrg2 = "vavrg2", Vavrg4 = "vavrg4", Vmad = "vmad", Vmax = "vmax", Vmax2 = "vmax2",
        Vmax4 = "vmax4", Vmin = "vmin", Vmin2 = "vmin2", Vmin4 = "vmin4", Vote = "vote", Vset = "vset", Vset2 = "vset2",
        Vset4 = "vset4", Vshl = "vshl", Vshr = "vshr", Vsub = "vsub", Vsub2 = "vsub2", Vsub4 = "vsub4", Wgmma = "wgmma",
        Wmma = "wmma", Xor = "xor", Other = "",
    }
}

impl Opcode {
    /// For a video instruction, how many results a register holds.
    pub fn video_parts(self) -> Option<u32> {
        use Opcode::*;
        match self {
            Vadd | Vsub | Vabsdiff | Vmin | Vmax | Vshl | Vshr | Vmad | Vset => Some(1),
            Vadd2 | Vsub2 | Vavrg2 | Vabsdiff2 | Vmin2 | Vmax2 | Vset2 => Some(2),
            Vadd4 | Vsub4 | Vavrg4 | Vabsdiff4 | Vmin4 | Vmax4 | Vset4 => Some(4),
            _ => None,
        }
    }

    /// Whether it works on a texture or a surface.
    pub fn is_texture(self) -> bool {
        use Opcode::*;
        matches!(self, Tex | Tld4 | Txq | Suld | Sust | Sured | Suq)
    }
}

/// Instructions with the same spelling share one of these.
#[derive(Debug, PartialEq)]
pub struct Mnemonic {
    pub text: Box<str>,
    pub opcode: Opcode,
    /// In the order written: `cvt.f32.s32` has its destination's type first.
    pub types: SmallVec<[Type; 4]>,
    /// In the order written: `cp.async.ca.shared.global` has its destination's space first.
    pub spaces: SmallVec<[Space; 2]>,
    /// Elements in the vector, or 1.
    pub vector: u32,
    /// Everything else, without the dots.
    pub modifiers: Vec<Box<str>>,
}

impl Mnemonic {
    pub fn new(text: &str) -> Self {
        let mut parts = text.split('.');
        let opcode = parts.next().and_then(Opcode::parse).unwrap_or(Opcode::Other);
        let (mut types, mut spaces, mut vector, mut modifiers) = (SmallVec::new(), SmallVec::new(), 1, Vec::new());
        for part in parts {
            match part {
                "v2" => vector = 2,
                "v4" => vector = 4,
                "v8" => vector = 8,
                "shared::cta" => spaces.push(Space::Shared),
                "param::entry" | "param::func" => spaces.push(Space::Param),
                "shared::cluster" => {
                    spaces.push(Space::Shared);
                    modifiers.push(part.into());
                }
                _ => match (Type::parse(part), Space::parse(part)) {
                    (Some(ty), _) => types.push(ty),
                    (_, Some(space)) => spaces.push(space),
                    _ => modifiers.push(part.into()),
                },
            }
        }
        Mnemonic { text: text.into(), opcode, types, spaces, vector, modifiers }
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|own| &**own == modifier)
    }

    /// The first of `choices` that is present.
    pub fn which(&self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|choice| self.has(choice))
    }

    pub fn ty(&self) -> Option<Type> {
        self.types.first().copied()
    }

    pub fn space(&self) -> Space {
        self.spaces.first().copied().unwrap_or(Space::Generic)
    }

    /// Whether it names the shared memory of another block in the cluster, or makes an address there.
    pub fn reaches_other_blocks(&self) -> bool {
        matches!(self.opcode, Opcode::Mapa | Opcode::Getctarank) || self.has("multicast::cluster")
    }

    /// A volatile, relaxed, acquiring, releasing or atomic operation, in the memory model's sense.
    pub fn is_strong(&self) -> bool {
        matches!(self.opcode, Opcode::Atom | Opcode::Red)
            || self.which(&["volatile", "relaxed", "acquire", "release", "mmio"]).is_some()
    }
}
