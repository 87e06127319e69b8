//! Launches: the engine says what to run in the kernel's place, and the backend runs it.

use std::ops::Range;

use host::{DriverError, Handle, Launch, Prepared, Progress, Queue, Unordered};
use report::wire::OTHER_PROCESS;

use super::module::{self, Kernel};
use super::stream::queue;
use super::{BACKEND, context, filter, graph, is_checked_later, lacks_context};
use crate::abi::{Call, Entry, LaunchRequest, Out, addresses_in, entries, fetch};
use crate::caller::{self, Program};
use crate::error::{INVALID_VALUE, Result};
use crate::launch_rules::{self, ClusterLimits, KernelLimits, attribute};
use crate::process::{self, session};
use crate::watch::stopwatch;

pub const ENTRIES: &[Entry] = entries![Driver: cuLaunchKernel | cuLaunchKernelEx | cuLaunchCooperativeKernel => launch];

fn launch(call: Call, request: LaunchRequest) -> Result {
    let current = BACKEND.context();
    if current == Handle::default() && lacks_context(request.config.stream) || is_checked_later(request.config.stream) {
        return call.forward();
    }
    // A thread that has no context may still launch into a stream that another has made. And the driver's API runs a
    // kernel that is bound to no context in that of its stream.
    let is_elsewhere = || context::has_several() && context::of_stream(request.config.stream) != current;
    let follows_stream = || !caller::is_in_runtime() && module::is_kernel(request.function);
    if current != Handle::default() && !(is_elsewhere() && follows_stream()) {
        return launch_in_context(call, request);
    }
    let owner = fetch(|context| BACKEND.cuStreamGetCtx(request.config.stream, context))?;
    BACKEND.within(owner, || launch_in_context(call, request))
}

fn launch_in_context(call: Call, request: LaunchRequest) -> Result {
    // With no check asked for, the GPU runs the program as it is, and its PTX need not even be read.
    let wants_ptx = process::is_checking() || process::real_driver().is_none();
    let kernel = if wants_ptx { module::kernel(request.function) } else { None };
    let queue = queue(call, request.config.stream);
    let is_left_out = kernel.as_ref().is_some_and(|kernel| filter::leaves_out(&kernel.name));
    let prepared = match &kernel {
        Some(kernel) => prepare(kernel, &request, queue, is_left_out),
        None if wants_ptx => Ok(unseen()),
        None => Ok(Prepared::Unchanged),
    };
    let launched = prepared.and_then(|prepared| {
        if let Prepared::Unchecked(_) = prepared {
            kernel.iter().for_each(|kernel| kernel.runs_unchecked());
            let wanted = kernel.as_ref().filter(|_| session().may_spare_arrays());
            caller::quietly(|| {
                let arguments = wanted.and_then(|kernel| request.arguments(&parameters_of(kernel.function)?).ok());
                session().launching_unchecked(queue, arguments.as_deref());
            });
        }
        let launch = || match &prepared {
            Prepared::Replaced { function, arguments, starts, dynamic_shared } => {
                kernel
                    .iter()
                    .filter(|_| queue.captured)
                    .for_each(|own| super::graph_kernels::stands_in(*function, request.function, own));
                request.launch_instead(*function, &addresses_in(arguments, starts), *dynamic_shared)
            }
            Prepared::Unchanged | Prepared::Unchecked(_) => call.forward(),
        };
        stopwatch::time(queue, || Some(module::kernel_name(request.function)), launch)?;
        Ok(prepared)
    });
    if launched.is_err() {
        // The failure is the finding, and not the output that is missing because of it.
        caller::quietly(|| session().unseen_write(queue, None));
    }
    let prepared = launched.map_err(|error| explain(error, kernel.as_deref(), &request))?;
    let may_have_faults = !matches!(prepared, Prepared::Unchecked(_));
    count(prepared, request.function, Some(queue), is_left_out);
    if may_have_faults {
        session().collect(Progress::Running, &Program);
    }
    Ok(())
}

/// The driver has accepted a launch, or a kernel node, which has no queue.
pub(super) fn count(prepared: Prepared, function: Handle, queue: Option<Queue>, is_left_out: bool) {
    let reason = match prepared {
        _ if is_left_out => {
            let (name, queue) = (module::kernel_name(function), queue.filter(|queue| !queue.captured));
            if queue.is_none() {
                graph::writes_unseen();
            }
            return caller::quietly(|| session().left_out(&prepared, queue, name));
        }
        _ if !process::is_target() => OTHER_PROCESS.to_owned(),
        Prepared::Unchecked(reason) => reason,
        Prepared::Unchanged | Prepared::Replaced { .. } => return session().count_launch(),
    };
    let name = module::kernel_name(function);
    session().count_unchecked_launch(name, reason);
}

pub(super) fn unseen() -> Prepared {
    Prepared::Unchecked("warpgrind did not see its module being loaded".to_owned())
}

pub(super) fn prepare(kernel: &Kernel, request: &LaunchRequest, queue: Queue, is_left_out: bool) -> Result<Prepared> {
    let code = match &kernel.code {
        Ok(code) => code,
        Err(reason) => return Ok(Prepared::Unchecked(reason.clone())),
    };
    let missing = |_| caller::because(INVALID_VALUE, "the kernel has parameters, and the launch passes no arguments");
    let launch = Launch {
        id: 0,
        module: &code.module,
        kernel: code.id,
        function: kernel.function,
        geometry: request.config.geometry().of_kernel(code.module.ptx.function(code.id)),
        stream: request.config.stream,
        arguments: &request.arguments(&code.parameters).map_err(missing)?,
        captured: queue.captured,
        unordered: Unordered::default(),
    };
    // A graph can only be updated from one of the same shape, and an unchecked kernel brings a node of ours with it.
    let needs_ptx = || kernel.is_retuned() || (queue.captured && filter::goes_by_number());
    Ok(caller::quietly(|| match is_left_out.then(needs_ptx) {
        Some(needs_ptx) => session().leave_out(launch, queue, &kernel.name, needs_ptx, &Program),
        None => session().prepare(launch, queue, &kernel.name, &Program),
    }))
}

/// The places of a kernel's parameters, if the driver is new enough to tell. It refuses the index after the last.
fn parameters_of(function: Handle) -> Option<Vec<Range<usize>>> {
    let mut places = Vec::new();
    loop {
        let mut size = 0;
        match fetch(|offset| BACKEND.cuFuncGetParamInfo(function, places.len(), offset, Out::to(&mut size))) {
            Ok(offset) => places.push(offset..offset + size),
            Err(error) => return (error == INVALID_VALUE && !places.is_empty()).then_some(places),
        }
    }
}

/// Adds the kernel's name to a failed launch, and the rule that it broke.
fn explain(error: DriverError, kernel: Option<&Kernel>, request: &LaunchRequest) -> DriverError {
    let Some(kernel) = kernel.filter(|_| !error.is_sticky()) else { return error };
    caller::launching(&kernel.name);
    let threads = kernel.most_threads().unwrap_or(u32::MAX);
    let dynamic_shared = kernel.drivers_attribute(attribute::MAX_DYNAMIC_SHARED).unwrap_or(u32::MAX);
    let limits = KernelLimits { threads, dynamic_shared, required_block: None };
    let text = kernel.code.as_ref().ok().map(|code| code.module.ptx.function(code.id));
    let geometry = text.map_or(request.config.geometry(), |text| request.config.geometry().of_kernel(text));
    let of_clusters =
        || ClusterLimits::new(text?, |which| kernel.drivers_attribute(which).unwrap_or(0)).violation(&geometry);
    launch_rules::violation(&geometry, &limits)
        .or_else(of_clusters)
        .map_or(error, |reason| caller::because(error, reason))
}
