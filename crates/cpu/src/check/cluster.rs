//! Accesses to the shared memory of the cluster's other blocks.

use host::ClusterMistake;
use ptx::Space;

use super::Site;
use crate::memory::{RANK_SHIFT, SHARED_OFFSET_LIMIT, Window, rank_of, space_of, with_rank};
use crate::run::Cx;

/// The rank of the other block that a generic address names. One far outside every block's memory names none.
#[inline]
pub fn other_rank(cx: &Cx, address: u64) -> Option<u32> {
    let is_shared = cx.launch.kernel.spans_cluster && space_of(address) == Space::Shared;
    Some(rank_of(address))
        .filter(|&rank| is_shared && rank != cx.block.rank && address % (1 << RANK_SHIFT) < SHARED_OFFSET_LIMIT)
}

/// The objects of the block that a shared address names.
#[inline]
pub fn windows<'a>(cx: &'a Cx, address: u64) -> &'a [Window] {
    let (shared, count) = (&cx.block.shared, cx.block.shared.windows().len());
    let theirs = other_rank(cx, address).and_then(|rank| shared.of_cluster.chunks(count).nth(rank as usize));
    theirs.unwrap_or(shared.windows())
}

/// What is wrong with the block that an address names, and the same place in the thread's own block.
pub fn mistake(cx: &Cx, site: &Site, address: u64) -> Option<(ClusterMistake, u64)> {
    let rank = other_rank(cx, address)?;
    let mistake = match () {
        _ if rank as usize >= cx.launch.cluster_size => ClusterMistake::NoSuchBlock { rank },
        _ if !site.reaches_cluster => ClusterMistake::OutOfReach { rank },
        _ if cx.cluster.exited >> rank & 1 != 0 => ClusterMistake::Exited { rank },
        _ => return None,
    };
    Some((mistake, with_rank(address, cx.block.rank)))
}

/// `mapa` keeps a pointer's origin, so an access is held to the same variable in the block that its address names.
pub fn counterpart(cx: &Cx, owner: Window, address: u64) -> Window {
    if !cx.launch.kernel.spans_cluster
        || space_of(owner.start) != Space::Shared
        || rank_of(owner.start) == rank_of(address)
    {
        return owner;
    }
    let is_same = |window: &&Window| window.what == owner.what;
    windows(cx, address).iter().find(is_same).copied().unwrap_or(owner)
}
