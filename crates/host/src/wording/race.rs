//! Findings about two accesses within one launch that nothing orders.

use report::{Finding, Kind, Role, Severity};

use super::kernel::Scene;
use super::{lines, place};
use crate::{AccessKind, Fault, Missing, OtherAccess};

pub(super) fn data_race(scene: &Scene, other: &OtherAccess, missing: Missing) -> Finding {
    let rival = match (other.thread, missing) {
        (_, Missing::WarpBarrier | Missing::Lockstep) => "another lane of the warp",
        (Some(thread), _) if thread.block != scene.fault.thread.block => "another block",
        (_, Missing::KernelBoundary) => "another block",
        (_, Missing::BlockBarrier) => "another thread of the block",
        _ => "another thread",
    };
    let message =
        format!("{} in {} races with {} by {rival}", scene.access(), scene.object(), other.kind.with_article());
    let who = scene.shape.some_thread(other.thread);
    let finding = two_accesses(scene, Kind::DataRace, message, other, format!("{who} {} them", other.kind.verb()));
    let is_warning = matches!(missing, Missing::Acquire | Missing::Lockstep);
    let is_unsynchronized = matches!(
        missing,
        Missing::WarpBarrier | Missing::BlockBarrier | Missing::ClusterBarrier | Missing::KernelBoundary
    );
    let help = if is_unsynchronized && may_be_one_update(scene.fault, other) {
        format!("if the threads are meant to update one value, use an atomic; otherwise, {}", cure(missing))
    } else {
        cure(missing).to_owned()
    };
    Finding { severity: if is_warning { Severity::Warning } else { Severity::Error }, help: Some(help), ..finding }
}

/// Whether both accesses write, or are on one line as those of `*total += value` are.
fn may_be_one_update(fault: &Fault, other: &OtherAccess) -> bool {
    let kinds = [fault.access.map(|access| access.kind), Some(other.kind)];
    !kinds.contains(&Some(AccessKind::Read)) || (!other.stack.is_empty() && lines(&fault.stack) == lines(&other.stack))
}

fn cure(missing: Missing) -> &'static str {
    match missing {
        Missing::WarpBarrier => "a `__syncwarp()` between the two would order them, which shuffles and votes do not",
        Missing::BlockBarrier => "a `__syncthreads()` between the two would order them",
        Missing::ClusterBarrier => {
            "a `cluster.sync()` between the two would order them, which `__syncthreads()` does not"
        }
        Missing::Fence => {
            "a flag or lock alone orders no other memory; put `__threadfence()` before it is set and after it is \
             read, or use release and acquire"
        }
        Missing::WiderScope => {
            "the scope of the atomic or fence does not cover both threads; drop the `_block` suffix, or use \
             `cuda::thread_scope_device`"
        }
        Missing::KernelBoundary => {
            "blocks run in any order, and `__syncthreads()` does not reach across them; write to a second buffer, \
             split the kernel in two, or use a cooperative launch's `grid.sync()`"
        }
        Missing::Acquire => {
            "the data was released, but not acquired; add `__threadfence()` after the flag is read, or read it with \
             acquire order"
        }
        Missing::Lockstep => {
            "`volatile` does not keep the lanes of a warp in step since Volta; put `__syncwarp()` between the two"
        }
    }
}

pub(super) fn async_hazard(scene: &Scene, copy: &OtherAccess) -> Finding {
    let doing = if copy.kind == AccessKind::Read { "reading" } else { "writing" };
    let message = format!("{} in {} that an asynchronous copy may still be {doing}", scene.access(), scene.object());
    let started = format!("{} started the copy", scene.shape.some_thread(copy.thread));
    let help = if copy.thread == Some(scene.fault.thread) {
        "wait for the copy first: commit its group and wait for it, or wait on its barrier"
    } else {
        "the thread that started the copy must wait for it, and a barrier after that wait tells the other threads"
    };
    Finding { help: Some(help.to_owned()), ..two_accesses(scene, Kind::AsyncHazard, message, copy, started) }
}

pub(super) fn product_hazard(scene: &Scene, product: &OtherAccess) -> Finding {
    let message = format!("{} in {} that a `wgmma` may still be reading", scene.access(), scene.object());
    let started = format!("the warpgroup of {} started the product", scene.shape.some_thread(product.thread));
    let help = "the warpgroup must commit the product and pass `wgmma.wait_group` before its operands are overwritten";
    Finding { help: Some(help.to_owned()), ..two_accesses(scene, Kind::AsyncHazard, message, product, started) }
}

/// `deed` says what the other thread does.
fn two_accesses(scene: &Scene, kind: Kind, message: String, other: &OtherAccess, deed: String) -> Finding {
    let mut finding = Finding { label: scene.deed(), ..scene.error(kind, message) };
    match place(Role::OtherAccess, format!("{deed} here"), &other.stack) {
        Some(other) => finding.related.push(other),
        None => finding.notes.push(deed),
    }
    finding.related.extend(scene.places());
    finding.notes.extend(scene.others());
    finding
}
