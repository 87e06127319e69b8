//! The finding about a kernel that `--timeout` has ended.

use report::{Finding, Kind, Related, Role, names};

use super::threads::Shape;
use super::{Known, counted, device_stack, lines, place};
use crate::{Fault, Overdue};

const HELP: &str = "look for a loop whose condition never changes, or that waits for something that never comes; if \
                    the kernel is only slow, raise `--timeout`";

/// `halted` has a fault for each place. With `is_complete` they cover every live thread, and not just those in loops.
pub(crate) fn timeout(overdue: &Overdue, halted: Vec<Fault>, is_complete: bool, known: Known) -> Finding {
    let places = by_line(halted);
    let Some((first, others)) = places.split_first() else {
        let reason = "no thread said where it is: the kernel runs unchecked, or its threads wait outside any loop";
        return unplaced_timeout(overdue, reason);
    };
    let launch = known.history.get(first.launch).and_then(|work| work.launch());
    let shape = Shape::new(launch.map(|launch| launch.geometry));
    let describe = |fault: &Fault| {
        let threads = shape.range(*fault.threads.start(), *fault.threads.end());
        let at = if is_complete { "here" } else { "in this loop" };
        match fault.count {
            1 => format!("thread {threads} is {at}"),
            count => format!("{count} threads, {threads}, are {at}"),
        }
    };
    let kernel = launch.map(|launch| &launch.kernel).or(overdue.kernel.as_ref()).map(|kernel| kernel.to_string());
    let mut finding = Finding { label: describe(first), stack: device_stack(&first.stack), ..bare(overdue, kernel) };
    finding.count = places.iter().map(|fault| fault.count).sum();
    finding.related.extend(others.iter().filter_map(|fault| place(Role::Waiting, describe(fault), &fault.stack)));

    let name = finding.kernel.as_deref().map_or("it".into(), names::quoted);
    let how = launch.map(|_| format!(", as {}", shape.describe())).unwrap_or_default();
    let message = match overdue.kernel {
        Some(_) => format!("{name} was launched here{how}"),
        None => format!("the graph that runs {name} was launched here"),
    };
    let launched = Related::new(Role::Launched, message, overdue.stack.to_vec());
    finding.related.push(Related { kernel: finding.kernel.clone(), ..launched });

    if let Some(rest) = launch.and(shape.threads().checked_sub(finding.count)).filter(|&rest| rest > 0) {
        let or_wait = if is_complete { "" } else { ", or were outside any loop" };
        finding.notes.push(format!("{} had exited or not begun{or_wait}", counted(rest, "other thread")));
    }
    finding
}

/// The finding is at the launch, since nothing more is known.
pub(crate) fn unplaced_timeout(overdue: &Overdue, reason: &str) -> Finding {
    Finding {
        label: "launched here".into(),
        stack: overdue.stack.to_vec(),
        notes: vec![reason.to_owned()],
        ..bare(overdue, overdue.kernel.as_deref().map(str::to_owned))
    }
}

fn bare(overdue: &Overdue, kernel: Option<String>) -> Finding {
    let name = kernel.as_deref().map_or("a graph".into(), names::quoted);
    let message = format!("{name} was still running after {} s, so the program was ended", overdue.limit.as_secs_f64());
    Finding { kernel, help: Some(HELP.to_owned()), ..Finding::error(Kind::Timeout, message, Vec::new()) }
}

/// The place with the most threads comes first.
fn by_line(halted: Vec<Fault>) -> Vec<Fault> {
    let mut places: Vec<Fault> = Vec::new();
    for fault in halted {
        match places.iter_mut().find(|known| lines(&known.stack) == lines(&fault.stack)) {
            Some(known) => {
                let (own, new) = (&known.threads, &fault.threads);
                known.threads = *own.start().min(new.start())..=*own.end().max(new.end());
                known.count += fault.count;
            }
            None => places.push(fault),
        }
    }
    places.sort_by_key(|place| (std::cmp::Reverse(place.count), *place.threads.start()));
    places
}
