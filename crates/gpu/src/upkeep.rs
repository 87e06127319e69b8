//! One context's shadow of global memory: its directory, and the kernels that keep it up (`device/upkeep.cu`).

use std::ops::Range;

use bytemuck::Zeroable;
use host::{Handle, Rows, UndefinedCopy, UndefinedRun, WorkId};

use crate::directory::{self, Directory};
use crate::driver::{Device, Mapped, Result, Stream};
use crate::layout::{self, GRANULE_SHADOW, Job, SURVEYS, Survey};

const PTX: &str = include_str!("../device/upkeep.ptx");
/// It takes the place of the compiler's, which older drivers and devices would refuse.
const HEADER: &str = ".version 6.4\n.target sm_70\n";
const THREADS: u32 = 256;
/// Enough to fill a large device, and a power of two.
const MOST_BLOCKS: u32 = 1024;

pub struct Upkeep {
    pub directory: Directory,
    stream: Stream,
    copy: Handle,
    define_all: Handle,
    survey: Handle,
    conclude: Handle,
    /// The surveys under way, and behind them the number of results so far.
    surveys: u64,
    results: Mapped<Survey>,
    /// The turn of the first result that has not been read.
    next_turn: u32,
}

/// The shadows of a module's variables.
#[derive(Default)]
pub struct VariableShadows {
    allocation: Option<u64>,
    /// Each run's first granule and its shadow.
    runs: Vec<(u64, u64)>,
}

/// Zeroed shadows for so many granules: the allocation, and the first of them.
pub fn allocate_shadows(device: &Device, stream: Stream, granules: u64) -> Result<(u64, u64)> {
    let allocation = device.allocate_zeroed(stream, ((granules + 1) * GRANULE_SHADOW) as usize)?;
    Ok((allocation, allocation.next_multiple_of(GRANULE_SHADOW)))
}

impl Upkeep {
    pub fn new(device: &Device, stream: Stream) -> Result<Upkeep> {
        let module = device.load_own(&format!("{HEADER}{}", &PTX[PTX.find(".address_size").unwrap_or(0)..]))?;
        let kernel = |name| device.function(module, name);
        Ok(Upkeep {
            directory: Directory::new(device, stream)?,
            stream,
            copy: kernel("copy")?,
            define_all: kernel("define_all")?,
            survey: kernel("survey")?,
            conclude: kernel("conclude")?,
            surveys: device.allocate_zeroed(stream, (SURVEYS + 1) * size_of::<Survey>())?,
            results: device.allocate_mapped(SURVEYS)?,
            next_turn: 1,
        })
    }

    /// Gives shadows to the granules of `variables` that have none.
    pub fn add_variables(&mut self, device: &Device, variables: &[Range<u64>]) -> Result<VariableShadows> {
        let all = variables.iter().flat_map(directory::granules);
        let mut granules: Vec<u64> = all.filter(|&granule| self.directory.is_free(granule)).collect();
        granules.sort_unstable();
        granules.dedup();
        if granules.is_empty() {
            return Ok(VariableShadows::default());
        }
        let (allocation, mut shadow) = allocate_shadows(device, self.stream, granules.len() as u64)?;
        let mut runs = Vec::new();
        for run in granules.chunk_by(|a, b| a + 1 == *b) {
            self.directory.insert(device, run[0]..run[0] + run.len() as u64, shadow)?;
            runs.push((run[0], shadow));
            shadow += run.len() as u64 * GRANULE_SHADOW;
        }
        Ok(VariableShadows { allocation: Some(allocation), runs })
    }

    pub fn remove_variables(&mut self, device: &Device, shadows: &VariableShadows) -> Result<()> {
        shadows.runs.iter().try_for_each(|&(first, shadow)| self.directory.remove(device, first, shadow))?;
        shadows.allocation.map_or(Ok(()), |allocation| device.free(allocation))
    }

    fn job(&self) -> Job {
        Job { directory: self.directory.address, ..Job::zeroed() }
    }

    /// Gives `to` the definedness of `from`, or with `None` defines it.
    pub fn copy(&self, device: &Device, stream: Stream, from: Option<Rows>, to: Rows) -> Result<()> {
        let job = Job { to: to.into(), from: from.map_or(layout::Rows::zeroed(), Into::into), ..self.job() };
        device.launch(stream, self.copy, blocks_for(to), THREADS, &job)
    }

    pub fn mark_unwritten(&self, device: &Device, stream: Stream, to: Rows) -> Result<()> {
        let job = Job { to: to.into(), codes: 0x5555_5555 * layout::code::UNWRITTEN, ..self.job() };
        device.launch(stream, self.copy, blocks_for(to), THREADS, &job)
    }

    pub fn define_all(&self, device: &Device, stream: Stream) -> Result<()> {
        device.launch(stream, self.define_all, MOST_BLOCKS, THREADS, &self.job())
    }

    /// Looks for undefined bytes in what a copy takes to the host.
    pub fn survey(&self, device: &Device, stream: Stream, transfer: WorkId, from: Rows) -> Result<()> {
        let address_of = |index: usize| self.surveys + (index * size_of::<Survey>()) as u64;
        let job = Job {
            from: from.into(),
            survey: address_of(transfer as usize % SURVEYS),
            results: self.results.address,
            results_told: address_of(SURVEYS),
            transfer,
            ..self.job()
        };
        let launch = |kernel| device.launch(stream, kernel, blocks_for(from), THREADS, &job);
        launch(self.survey).and_then(|()| launch(self.conclude))
    }

    /// The next survey that has found something. It makes no call to the driver.
    pub fn next_result(&mut self) -> Option<UndefinedCopy> {
        let published = self.results.published((self.next_turn - 1) as usize % SURVEYS);
        let result = published.filter(|result| result.turn >= self.next_turn)?;
        self.next_turn += 1;
        let found = result.runs.iter().enumerate().filter(|(_, run)| run.not_first != 0);
        let mut runs: Vec<UndefinedRun> = found
            .map(|(sort, run)| UndefinedRun {
                range: !run.not_first..!run.not_last + 1,
                computed: sort == 0,
                origin: None,
            })
            .collect();
        runs.sort_by_key(|run| run.range.start);
        runs.dedup();
        Some(UndefinedCopy { transfer: result.transfer, runs })
    }
}

/// A thread takes about one chunk of 16 bytes at a time.
fn blocks_for(rows: Rows) -> u32 {
    rows.bytes().div_ceil(16 * u64::from(THREADS)).clamp(1, MOST_BLOCKS.into()) as u32
}
