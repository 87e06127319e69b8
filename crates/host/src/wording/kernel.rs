//! Findings about what happened inside a kernel: what they all share, and who words which cause.

use report::{Finding, Kind, Related};

use super::object::Subject;
use super::threads::Shape;
use super::{Known, access, alias, bytes, cluster, device_stack, evidence, race, stream, undefined, waiting};
use crate::history::Work;
use crate::{Cause, Fault};

/// A fault, with what the host knows about it.
pub(super) struct Scene<'a> {
    pub fault: &'a Fault,
    pub known: Known<'a>,
    pub shape: Shape,
    pub is_openmp: bool,
    /// The fault's object.
    pub subject: Option<Subject>,
}

pub(crate) fn fault(fault: &Fault, known: Known) -> Finding {
    let work = known.history.get(fault.launch).filter(|_| !matches!(fault.cause, Cause::Leak { .. }));
    let launch = work.and_then(Work::launch);
    let shape = Shape::new(launch.map(|launch| launch.geometry));
    let scene = Scene {
        fault,
        known,
        shape,
        is_openmp: launch.is_some_and(|launch| launch.is_openmp),
        subject: fault.object.as_ref().map(|object| known.subject(object)),
    };
    let mut finding = match &fault.cause {
        Cause::Uninitialized { usage, origin } => undefined::used(&scene, usage, origin.as_ref()),
        Cause::DataRace { other, missing } => race::data_race(&scene, other, *missing),
        Cause::AsyncHazard { copy, is_product: false } => race::async_hazard(&scene, copy),
        Cause::AsyncHazard { copy, is_product: true } => race::product_hazard(&scene, copy),
        Cause::BarrierDivergence { groups } => waiting::divergence(&scene, groups),
        Cause::Deadlock { groups } => waiting::deadlock(&scene, groups),
        Cause::HeapExhausted(shortage) => super::heap::exhausted(&scene, shortage),
        Cause::Cluster(mistake) => cluster::mistake(&scene, *mistake),
        Cause::BadTensorMap(flaw) => cluster::bad_copy(&scene, flaw),
        Cause::WarpMask(mistake) => waiting::warp_mask(&scene, mistake),
        Cause::SharedAlias(alias) => alias::finding(&scene, alias),
        Cause::StreamRace { other, access } => stream::kernel_race(&scene, *other, access.as_ref()),
        Cause::OutOfBounds
        | Cause::UseAfterFree
        | Cause::UseAfterScope
        | Cause::Misaligned
        | Cause::NullPointer
        | Cause::WildPointer
        | Cause::OtherDevice(_)
        | Cause::WrongAddressSpace { .. }
        | Cause::Globalized { .. }
        | Cause::InvalidFree
        | Cause::Leak { .. }
        | Cause::StackOverflow { .. }
        | Cause::Breakpoint
        | Cause::Halted
        | Cause::Trap { .. } => access::finding(&scene),
    };
    if !matches!(fault.cause, Cause::StreamRace { .. }) {
        finding.related.extend(work.and_then(|work| work.launched(|shape| format!("as {}", shape.describe()))));
    }
    finding.kernel = launch.map(|launch| launch.kernel.to_string());
    finding.evidence.accesses.extend(evidence::access(&scene));
    finding.evidence.threads = launch.map(|_| Box::new(evidence::threads(&scene)));
    finding
}

impl Scene<'_> {
    /// An error at the fault's place, with its count.
    pub fn error(&self, kind: Kind, message: impl Into<String>) -> Finding {
        Finding { count: self.fault.count, ..Finding::error(kind, message, device_stack(&self.fault.stack)) }
    }

    /// "write of 4 bytes".
    pub fn access(&self) -> String {
        let describe = |access: crate::Access| format!("{} of {}", access.kind.noun(), bytes(access.size.into()));
        self.fault.access.map_or("access".to_owned(), describe)
    }

    /// "a 4000-byte global allocation".
    pub fn object(&self) -> &str {
        self.subject.as_ref().map_or("memory", |subject| &subject.name)
    }

    /// "thread (232,0,0) of block (3,0,0)".
    pub fn thread(&self) -> String {
        self.shape.thread(self.fault.thread)
    }

    /// "thread (232,0,0) of block (3,0,0) writes bytes 4000..4004".
    pub fn deed(&self) -> String {
        format!("{} {}", self.thread(), access::deed(self.fault, self.subject.as_ref()))
    }

    /// The note about the other guilty threads.
    pub fn others(&self) -> Vec<String> {
        self.shape.others(self.fault, |_| None).into_iter().collect()
    }

    /// Where the object was made and freed.
    pub fn places(&self) -> Vec<Related> {
        self.subject.as_ref().map(|subject| subject.places.clone()).unwrap_or_default()
    }
}
