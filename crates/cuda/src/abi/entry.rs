//! From a C call's words to an ordinary Rust function, and back to a status.

use host::{DriverError, Handle};

use super::{Address, Copy3d, Id, In, Layer, Variant, id};
use crate::error::{self, Result};
use crate::{caller, fork, process, runtime};

/// Enough for `cuTensorMapEncodeIm2col`'s fifteen parameters, and for the 64-byte struct that `cuIpcOpenMemHandle` is passed on
/// the stack, after the six words in registers.
const WORDS: usize = 15;

/// Any entry, seen as taking the most words. Those beyond its own are junk from the caller's registers and frame;
/// in the C calling conventions of x86-64 and AArch64 they can be read and passed on without harm.
type Raw = extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> W;
type W = usize;

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD_STREAM: Handle = Handle(2);

/// A body's C function.
pub struct Entry {
    pub id: Id,
    /// For the legacy and for the per-thread default stream.
    pub functions: [*const (); 2],
}

// SAFETY: the pointers are those of functions.
unsafe impl Sync for Entry {}

impl Entry {
    pub fn address(&self, per_thread: bool) -> Option<Address> {
        Address::new(self.functions[usize::from(per_thread)] as usize)
    }
}

/// What happens around a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A failure is reported, if the program made the call itself.
    Driver,
    /// The runtime is started first. A failure is reported, and kept for `cudaGetLastError`.
    Runtime,
}

/// Lists entries and their bodies: `entries![Driver: cuFirst | cuSecond => body, ...]`.
///
/// Under `Plain`, the body is simply called, and returns its word itself.
macro_rules! entries {
    ($role:ident: $($($name:ident)|+ => $body:expr),+ $(,)?) => {
        &[$($({
            extern "C" fn shim<const PER_THREAD: bool>(
                a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize,
                h: usize, i: usize, j: usize, k: usize, l: usize, m: usize, n: usize, o: usize,
            ) -> usize {
                let variant = $crate::abi::Variant { id: $crate::abi::id::$name, per_thread: PER_THREAD };
                let call = $crate::abi::Call::new(variant, [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o]);
                $crate::abi::entries!(@run $role, call, $body)
            }
            $crate::abi::Entry {
                id: $crate::abi::id::$name,
                functions: [shim::<false> as *const (), shim::<true> as *const ()],
            }
        }),+),+]
    };
    (@run Plain, $call:ident, $body:expr) => {
        $crate::abi::Body::invoke($body, &$call).unwrap_or_else(|error| error.0 as usize)
    };
    (@run $role:ident, $call:ident, $body:expr) => {
        $crate::abi::run($crate::abi::Role::$role, $call.id(), &|| $crate::abi::Body::invoke($body, &$call)?)
    };
}
pub(crate) use entries;

/// Runs a body in its role, and gives its status.
pub fn run(role: Role, id: Id, body: &dyn Fn() -> Result) -> usize {
    let refusal = || Err(caller::because(crate::error::NOT_INITIALIZED, fork::REASON));
    let body = if fork::refuses(id) { &refusal } else { body };
    let result = caller::within(id, || match role {
        Role::Driver => body(),
        Role::Runtime => runtime::serve(body),
    });
    result.err().map_or(0, |error| error.0 as usize)
}

/// A call as it arrived. As a body's parameter it uses up no word.
#[derive(Clone, Copy)]
pub struct Call {
    variant: Variant,
    words: [usize; WORDS],
}

impl Call {
    pub fn new(variant: Variant, words: [usize; WORDS]) -> Self {
        Self { variant, words }
    }

    /// A call of our own, with these leading words.
    pub fn of(variant: Variant, leading: impl IntoIterator<Item = usize>) -> Self {
        let mut leading = leading.into_iter();
        Self::new(variant, std::array::from_fn(|_| leading.next().unwrap_or(usize::MAX)))
    }

    pub fn id(&self) -> Id {
        self.variant.id
    }

    /// Passes the call on to the backend.
    pub fn forward(&self) -> Result {
        self.pass(Layer::Backend, self.variant)
    }

    /// The same call, with another value for the parameter at `index`.
    pub fn with(mut self, index: usize, value: u64) -> Self {
        self.words[index] = value as usize;
        self
    }

    /// The same call, with another pointer in place of the first parameter that is `old`.
    pub fn replacing(mut self, old: usize, new: usize) -> Self {
        self.words.iter_mut().filter(|word| **word == old).take(1).for_each(|word| *word = new);
        self
    }

    /// The parameter at `index`, for a body that ignores all those before it.
    pub fn word(&self, index: usize) -> usize {
        self.words[index]
    }

    /// Passes a runtime call on to the driver's entry that takes the same parameters.
    pub fn delegate(&self, id: Id) -> Result {
        self.pass(Layer::Checked, Variant { id, ..self.variant })
    }

    /// Makes a copy on this call's behalf: in a stream, or else synchronously.
    pub fn copy(&self, layer: Layer, copy: &Copy3d, stream: Option<Handle>) -> Result {
        let variant = Variant { id: stream.map_or(id::cuMemcpy3D_v2, |_| id::cuMemcpy3DAsync_v2), ..self.variant };
        Self::of(variant, [In::to(copy).address(), stream.unwrap_or_default().0]).pass(layer, variant)
    }

    /// The stream that the caller means, in a form that every entry understands alike.
    pub fn stream(&self, stream: Handle) -> Handle {
        if self.variant.per_thread && stream == Handle(0) { PER_THREAD_STREAM } else { stream }
    }

    /// Passes the call's words to any entry.
    pub fn pass(&self, layer: Layer, variant: Variant) -> Result {
        let address = layer.find(variant).ok_or_else(|| process::missing_entry(caller::name_or(variant.id)))?;
        // SAFETY: the address is that of an entry with this call's parameters; see `Raw`.
        let function = unsafe { std::mem::transmute::<usize, Raw>(address.get()) };
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o] = self.words;
        error::from_status(function(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o) as u32)
    }
}

/// The words of a call that have not been decoded yet.
pub struct Words<'a> {
    call: &'a Call,
    next: usize,
}

impl Words<'_> {
    pub fn id(&self) -> Id {
        self.call.id()
    }

    pub fn take<T: Argument>(&mut self) -> Result<T> {
        T::decode(self)
    }

    fn word(&mut self) -> usize {
        self.next += 1;
        self.call.words[self.next - 1]
    }
}

/// A body's parameter.
pub trait Argument: Sized {
    fn decode(words: &mut Words) -> Result<Self>;
}

impl Argument for Call {
    fn decode(words: &mut Words) -> Result<Self> {
        Ok(*words.call)
    }
}

impl Argument for Handle {
    fn decode(words: &mut Words) -> Result<Self> {
        words.take().map(Handle)
    }
}

/// A parameter that is a stream, as [`Call::stream`] gives it.
pub struct Stream(pub Handle);

impl Argument for Stream {
    fn decode(words: &mut Words) -> Result<Self> {
        words.take().map(|stream| Self(words.call.stream(stream)))
    }
}

impl Argument for DriverError {
    fn decode(words: &mut Words) -> Result<Self> {
        words.take().map(DriverError)
    }
}

macro_rules! integer_arguments {
    ($($integer:ty),*) => {$(
        impl Argument for $integer {
            fn decode(words: &mut Words) -> Result<Self> {
                Ok(words.word() as Self)
            }
        }
    )*};
}
integer_arguments!(i32, u32, u64, usize);

/// A function whose parameters can be decoded from a call.
pub trait Body<Parameters, Output> {
    fn invoke(self, call: &Call) -> Result<Output>;
}

macro_rules! bodies {
    () => {
        impl<Function: Fn() -> Output, Output> Body<(), Output> for Function {
            fn invoke(self, _: &Call) -> Result<Output> {
                Ok(self())
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<Function, Output, $first: Argument, $($rest: Argument),*> Body<($first, $($rest),*), Output> for Function
        where
            Function: Fn($first, $($rest),*) -> Output,
        {
            fn invoke(self, call: &Call) -> Result<Output> {
                let mut words = Words { call, next: 0 };
                Ok(self(words.take::<$first>()?, $(words.take::<$rest>()?),*))
            }
        }
        bodies!($($rest)*);
    };
}
bodies!(A B C D E F G);

#[cfg(test)]
impl Call {
    /// Decodes a call of `id` with these leading words.
    pub fn decoded<T: Argument>(id: Id, leading: &[usize]) -> Result<T> {
        (|argument: T| argument).invoke(&Call::of(id.plain(), leading.iter().copied()))
    }
}
