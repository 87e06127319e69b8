//! Findings about threads that wait for each other in the wrong way.

use report::{Finding, Kind, Role};

use super::kernel::Scene;
use super::{counted, place};
use crate::{Awaited, MaskMistake, Waiting};

const WARP: u32 = 32;

pub(super) fn divergence(scene: &Scene, groups: &[Waiting]) -> Finding {
    let message = if groups.len() > 1 {
        "the threads of a block wait at different barriers"
    } else {
        "only some threads of a block reach this barrier"
    };
    let help = "every thread that has not exited must reach the same `__syncthreads()`; move it out of the branch or \
                loop whose condition differs between threads";
    Finding { help: Some(help.to_owned()), ..who_waits(scene, Kind::BarrierDivergence, message, groups) }
}

pub(super) fn deadlock(scene: &Scene, groups: &[Waiting]) -> Finding {
    let help = if groups.iter().any(|group| group.awaits == Awaited::Memory) {
        "no running thread will write what the loop waits for; is a lock never released, or its writer held at a \
         barrier, or in a block that cannot start until this one ends?"
    } else {
        "check that the threads name the same barrier, and that its count or mask is that of the threads that arrive"
    };
    let mut finding = who_waits(scene, Kind::Deadlock, "no thread of the kernel can go on", groups);
    finding.notes.push("the launch was ended and fails; on a GPU it may hang".to_owned());
    Finding { help: Some(help.to_owned()), ..finding }
}

fn who_waits(scene: &Scene, kind: Kind, message: &str, groups: &[Waiting]) -> Finding {
    let describe = |group: &Waiting| {
        let threads = scene.shape.range(*group.threads.start(), *group.threads.end());
        let who = match group.count {
            0 => "threads wait".to_owned(),
            1 => format!("thread {threads} waits"),
            count => format!("{count} threads, {threads}, wait"),
        };
        match group.awaits {
            Awaited::Barrier { id, threads: None } => format!("{who} at barrier {id} for the whole block"),
            Awaited::Barrier { id, threads: Some(count) } => {
                format!("{who} at barrier {id} for {}", counted(count.into(), "thread"))
            }
            Awaited::Cluster => format!("{who} at the cluster's barrier"),
            Awaited::Lanes { mask } => format!("{who} for {}", lanes(mask)),
            Awaited::Phase => format!("{who} for the phase of an `mbarrier`"),
            Awaited::Memory => format!("{who} for memory to change"),
        }
    };
    let mut finding = scene.error(kind, message);
    finding.label = groups.first().map_or_else(|| format!("{} waits", scene.thread()), describe);
    for group in groups.iter().skip(1) {
        match place(Role::Waiting, describe(group), &group.stack) {
            Some(place) => finding.related.push(place),
            None => finding.notes.push(describe(group)),
        }
    }
    finding
}

pub(super) fn warp_mask(scene: &Scene, mistake: &MaskMistake) -> Finding {
    let who = format!("{}, lane {},", scene.thread(), scene.fault.thread.thread % WARP);
    let (message, label, help) = match *mistake {
        MaskMistake::OwnLaneMissing { mask } => (
            "a lane takes part in a warp operation whose mask leaves it out",
            format!("{who} gives the mask {mask:#010x}"),
            "each lane that makes the call must be in the mask; is the call outside the mask's branch?",
        ),
        MaskMistake::NeverArrive { mask, absent } => (
            "the mask of a warp operation names lanes that never arrive",
            format!("{who} gives the mask {mask:#010x}, and waits in vain for {}", lanes(absent)),
            "make the call outside the branch, or take the mask from `__ballot_sync` before the branch",
        ),
        MaskMistake::AbsentSource { mask, lane, .. } => {
            let source = lane.map_or("an absent lane".to_owned(), |lane| format!("the absent lane {lane}"));
            let mask = mask.map(|mask| format!(" (the mask is {mask:#010x})")).unwrap_or_default();
            (
                "a value is shuffled from a lane that takes no part, and then used",
                format!("{who} reads from {source}{mask}"),
                "such a value is undefined; test the source lane before using it, or let every lane take part with a \
                 neutral value",
            )
        }
    };
    let mut finding =
        Finding { label, notes: scene.others(), help: Some(help.to_owned()), ..scene.error(Kind::WarpMask, message) };
    if let MaskMistake::AbsentSource { used, .. } = mistake {
        finding.related.extend(place(Role::Used, "the value takes effect here", used));
    }
    finding
}

/// "lanes 0..=3, 8".
fn lanes(mask: u32) -> String {
    let members: Vec<u32> = (0..WARP).filter(|lane| mask >> lane & 1 != 0).collect();
    let run = |run: &[u32]| if let [first, .., last] = run { format!("{first}..={last}") } else { run[0].to_string() };
    let runs: Vec<String> = members.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    match members.len() {
        0 => "other lanes".to_owned(),
        1 => format!("lane {}", runs[0]),
        _ => format!("lanes {}", runs.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn lanes_are_listed_in_runs() {
        assert_eq!([0x10, 0x8000_010f].map(super::lanes), ["lane 4", "lanes 0..=3, 8, 31"]);
    }
}
