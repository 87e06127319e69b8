//! Kernel nodes under the GPU engine. A node holds the checked kernel, whether it was captured or built by hand, and
//! the program reads its own kernel and arguments back from it.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use host::{Handle, Prepared};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::module::{self, Kernel};
use super::stream::queue;
use super::{BACKEND, filter, graph, launch};
use crate::abi::{
    Call, Entry, In, KernelNode, KernelNodeV2, LaunchRequest, NodeHeader, Out, addresses_in, entries, id,
};
use crate::error::Result;
use crate::process;

pub const ENTRIES: &[Entry] = entries![Driver: cuGraphKernelNodeGetParams | cuGraphKernelNodeGetParams_v2 => read_back];

/// The program's handles for its kernels, by the checked functions that stand in for them in graphs.
static ORIGINALS: LazyLock<Mutex<FxHashMap<Handle, Original>>> = LazyLock::new(Mutex::default);
/// By node: the arguments that the program was last shown, and a pointer to each.
static SHOWN: LazyLock<Mutex<FxHashMap<Handle, Shown>>> = LazyLock::new(Mutex::default);

type Original = (Handle, Arc<Kernel>);

#[derive(Default)]
struct Shown {
    arguments: Vec<u8>,
    pointers: Vec<usize>,
}

/// `CUgraphNodeParams`. The driver wants the bytes after a node's own to be zero.
#[repr(C)]
struct Tagged {
    header: NodeHeader,
    described: KernelNodeV2,
    rest: [u8; 256 - size_of::<NodeHeader>() - size_of::<KernelNodeV2>()],
}

pub fn stands_in(function: Handle, given: Handle, kernel: &Arc<Kernel>) {
    ORIGINALS.lock().insert(function, (given, kernel.clone()));
}

/// Makes or changes a node. `header` is the call's parameter if that describes nodes of any type, and else `node` is.
pub fn set(call: Call, header: Option<In<NodeHeader>>, node: In<KernelNode>) -> Result {
    let given = KernelNode::read(node)?;
    let has_context = header.is_some() || call.id().name().ends_with("_v2");
    let named = if has_context { node.cast::<KernelNodeV2>().get()?.context } else { Handle::default() };
    let context = if named == Handle::default() { BACKEND.context() } else { named };
    if !process::is_checking() || context == Handle::default() {
        return call.forward().map(|()| launch::count(Prepared::Unchanged, given.function, None, false));
    }
    let request = LaunchRequest::from(given);
    let (kernel, prepared, is_left_out) = BACKEND.within(context, || {
        let kernel = module::kernel(given.function);
        let queue = host::Queue { captured: true, ..queue(call, Handle::default()) };
        let is_left_out = kernel.as_ref().is_some_and(|kernel| filter::leaves_out(&kernel.name));
        let prepared = kernel.as_ref().map(|kernel| launch::prepare(kernel, &request, queue, is_left_out));
        Ok((kernel, prepared.unwrap_or_else(|| Ok(launch::unseen()))?, is_left_out))
    })?;
    match prepared {
        Prepared::Replaced { function, ref arguments, ref starts, dynamic_shared } => {
            let addresses = addresses_in(arguments, starts);
            let parameters = addresses.first().map_or(In::NULL, In::to);
            let own = KernelNode { function, dynamic_shared, parameters, extra: In::NULL, ..given };
            let described = KernelNodeV2 { node: own, kernel: Handle::default(), context: Handle::default() };
            let tagged = header.map(In::get).transpose()?.map(|header| Tagged { header, described, rest: [0; _] });
            match header.zip(tagged.as_ref()) {
                Some((header, tagged)) => call.replacing(header.address(), In::to(tagged).address()).forward()?,
                None => call.replacing(node.address(), In::to(&described).address()).forward()?,
            }
            kernel.iter().for_each(|kernel| stands_in(function, given.function, kernel));
        }
        Prepared::Unchanged => call.forward()?,
        Prepared::Unchecked(_) => graph::by_hand(call)?,
    }
    launch::count(prepared, given.function, None, is_left_out);
    Ok(())
}

fn read_back(call: Call, node: Handle, out: Out<KernelNode>) -> Result {
    call.forward()?;
    let held = out.get()?;
    let Some((given, kernel)) = ORIGINALS.lock().get(&held.function).cloned() else { return Ok(()) };
    let Ok(code) = &kernel.code else { return Ok(()) };
    // The hidden parameter begins with the launch's number and the program's own amount of dynamic shared memory.
    let hidden = gpu::rewrite::hidden_offset(code.module.ptx.function(code.id));
    let layout: Vec<Range<usize>> =
        code.parameters.iter().cloned().chain(std::iter::once(hidden..hidden + 8)).collect();
    let arguments = LaunchRequest::from(held).arguments(&layout)?;

    let mut all = SHOWN.lock();
    let shown = all.entry(node).or_default();
    // Pointers from an earlier call stay good for as long as the node is unchanged.
    if shown.arguments != *arguments {
        shown.arguments = arguments.to_vec();
        let first = shown.arguments.as_ptr().expose_provenance();
        shown.pointers = code.parameters.iter().map(|place| first + place.start).collect();
    }
    out.set(KernelNode {
        function: kernel.function,
        dynamic_shared: arguments.last_chunk().copied().map_or(0, u32::from_le_bytes),
        parameters: shown.pointers.first().map_or(In::NULL, In::to).cast(),
        extra: In::NULL,
        ..held
    })?;
    if call.id() == id::cuGraphKernelNodeGetParams_v2 {
        out.at(1).cast().set(module::library_kernel(given).unwrap_or_default())?;
    }
    Ok(())
}
