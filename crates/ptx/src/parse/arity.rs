//! How many operands an instruction needs at the least (PTX ISA, "Instructions"), so that nothing that reads the IR
//! has to doubt that they are there.

use crate::{Mnemonic, Opcode};

pub(super) fn fewest_operands(mnemonic: &Mnemonic) -> usize {
    use Opcode::*;
    match mnemonic.opcode {
        Bar | Barrier if mnemonic.has("red") => 3,
        Barrier if mnemonic.has("cluster") => 0,
        Atom if mnemonic.has("cas") => 4,
        Shfl if mnemonic.has("sync") => 5,
        Vote if mnemonic.has("sync") => 3,

        Brkpt | Cp | Exit | Fence | Griddepcontrol | Membar | Ret | Trap | Wgmma | Other => 0,
        Activemask | Applypriority | Bar | Barrier | Bra | Call | Createpolicy | Discard | Mbarrier | Multimem
        | Nanosleep | Pmevent | Prefetch | Prefetchu | Setmaxnreg | Stackrestore | Stacksave | Tensormap => 1,
        Abs | Alloca | Bfind | Brev | Brx | Clz | Cnot | Cos | Cvt | Cvta | Elect | Ex2 | Getctarank | Isspacep
        | Istypep | Ld | Ldmatrix | Ldu | Lg2 | Mov | Movmatrix | Neg | Not | Popc | Rcp | Red | Rsqrt | Sin | Sqrt
        | St | Stmatrix | Suld | Suq | Sured | Sust | Tanh | Testp | Tex | Tld4 | Txq | Vote | Wmma => 2,
        Add | Addc | And | Atom | Bmsk | Copysign | Div | Mapa | Match | Max | Min | Mul | Mul24 | Or | Redux | Rem
        | Set | Setp | Shl | Shr | Sub | Subc | Szext | Xor => 3,
        Vabsdiff | Vadd | Vmax | Vmin | Vset | Vshl | Vshr | Vsub => 3,
        Vabsdiff2 | Vabsdiff4 | Vadd2 | Vadd4 | Vavrg2 | Vavrg4 | Vmad | Vmax2 | Vmax4 | Vmin2 | Vmin4 | Vset2
        | Vset4 | Vsub2 | Vsub4 => 4,
        Bfe | Dp2a | Dp4a | Fma | Fns | Mad | Mad24 | Madc | Mma | Prmt | Sad | Selp | Shf | Shfl | Slct => 4,
        Bfi | Lop3 => 5,
    }
}
