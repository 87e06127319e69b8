//! Runs an executable graph, and tells the race check which of its nodes wait for which.
//!
//! A chain of nodes is ordinary work in the launch's stream. Any other graph is laid out on streams of its own, its
//! *branches*, with events for the edges between them. So nodes that no path orders race as any two streams' work does.

use host::{Handle, Session};

use super::Operation;
use super::executable::{Plan, Step};
use crate::abi::{Layer, fetch};
use crate::driver::stream::{self, NON_BLOCKING};
use crate::driver::{census, checks, state};
use crate::error::Result;
use crate::hooks::{self, queue_of};
use crate::process::session;

pub fn launch(executable: Handle, plan: &Plan, stream: Handle) -> Result {
    // Each launch comes after the last of the same executable, whichever stream that was in.
    wait(stream, executable);
    plan.begin_launch();
    let done = run(plan, stream);
    record(executable, stream);
    // As on hardware, only a later call hears that a kernel has died.
    done.or_else(|error| if error.is_sticky() { Ok(()) } else { Err(error) })
}

/// A node that fails does not keep the others from running.
fn run(plan: &Plan, stream: Handle) -> Result {
    let is_chain = plan.steps.iter().enumerate().skip(1).all(|(index, step)| step.after.last() == Some(&(index - 1)));
    if is_chain || !checks().race {
        return plan.steps.iter().map(|step| perform(step, stream)).fold(Ok(()), Result::and);
    }
    let new_event = || state().new_handle();
    let (start, ends): (_, Vec<Handle>) = (new_event(), plan.steps.iter().map(|_| new_event()).collect());
    record(start, stream);
    // Each branch's stream and last step.
    let (mut branches, mut done): (Vec<(Handle, usize)>, _) = (Vec::new(), Ok(()));
    for (index, step) in plan.steps.iter().enumerate() {
        let continued = branches.iter().position(|(_, last)| step.after.contains(last));
        let branch = continued.map_or_else(|| new_branch(start), |place| Ok(branches.swap_remove(place).0))?;
        step.after.iter().for_each(|&before| wait(branch, ends[before]));
        done = done.and(perform(step, branch));
        record(ends[index], branch);
        branches.push((branch, index));
    }
    for (branch, last) in branches {
        wait(stream, ends[last]);
        done = done.and(Layer::Checked.cuStreamDestroy_v2(branch));
    }
    ends.into_iter().chain([start]).for_each(|event| session().event_destroyed(event));
    done
}

fn perform(step: &Step, stream: Handle) -> Result {
    match &step.operation {
        _ if !step.is_enabled => Ok(()),
        Operation::Child(_) => run(&step.children[0], stream),
        Operation::Conditional(conditional) => conditional.run(|body| run(&step.children[body], stream)),
        _ => {
            let work = |stream| step.site.answer_for(|| step.operation.perform(hooks::inner_layer(), stream));
            match (census::count() > 1).then(|| step.operation.context()).flatten() {
                Some(context) => in_context(context, stream, work),
                None => work(stream),
            }
        }
    }
}

/// Gives `work` the stream or, if that is another context's, a branch in its place.
fn in_context(context: Handle, stream: Handle, work: impl FnOnce(Handle) -> Result) -> Result {
    if stream::context_of(stream)? == context {
        return Layer::Backend.within(context, || work(stream));
    }
    let event = state().new_handle();
    record(event, stream);
    let done = Layer::Backend.within(context, || {
        let branch = new_branch(event)?;
        let done = work(branch);
        record(event, branch);
        done.and(hooks::inner_layer().cuStreamDestroy_v2(branch))
    });
    wait(stream, event);
    order(stream, |session, _| session.event_destroyed(event));
    done
}

fn new_branch(start: Handle) -> Result<Handle> {
    let branch = fetch(|stream| Layer::Backend.cuStreamCreate(stream, NON_BLOCKING))?;
    order(branch, |session, queue| session.branch_created(queue));
    wait(branch, start);
    Ok(branch)
}

/// Only the session knows these events.
fn record(event: Handle, stream: Handle) {
    order(stream, |session, queue| session.event_recorded(event, queue));
}

fn wait(stream: Handle, event: Handle) {
    order(stream, |session, queue| session.event_awaited(queue, event));
}

fn order(stream: Handle, tell: impl FnOnce(&mut Session, host::Queue)) {
    if checks().race {
        let queue = queue_of(stream);
        tell(&mut session(), queue);
    }
}
