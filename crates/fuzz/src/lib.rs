//! Seeded fuzzing: real compiler output is damaged a little, and its readers must answer without a panic.
//!
//! | Variable | Effect |
//! |---|---|
//! | `FUZZ_SECONDS` | Each test runs for this long, and not for its fixed number of cases |
//! | `FUZZ_SEED` | Picks other cases |
//! | `FUZZ_CORPUS` | A folder of further `.ptx`, `.cubin` and `.fatbin` files to start from |

pub mod corpus;
pub mod damage;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::time::Instant;
use std::{env, fs};

pub use fastrand::Rng;

/// Tries inputs from `make` on `read`, which says whether it took the input. Fails with one input for each place that
/// panics, or if the inputs were so tame or so broken that nearly all went the same way.
pub fn run(name: &str, cases: u64, mut make: impl FnMut(&mut Rng) -> Vec<u8>, mut read: impl FnMut(&[u8]) -> bool) {
    let number = |variable| env::var(variable).ok().map(|text| text.parse::<u64>().expect("a whole number"));
    let (seconds, mut rng) = (number("FUZZ_SECONDS"), Rng::with_seed(number("FUZZ_SEED").unwrap_or(1)));
    let folder = tempfile::Builder::new().prefix(&format!("fuzz-{name}-")).tempdir().unwrap();
    let (start, mut tried, mut taken, mut panics) = (Instant::now(), 0, 0, BTreeMap::new());
    while seconds.map_or(tried < cases, |seconds| start.elapsed().as_secs() < seconds) {
        let input = make(&mut rng);
        // After a hang or an abort, this is the input to look at.
        fs::write(folder.path().join("latest"), &input).unwrap();
        tried += 1;
        match caught(|| read(&input)) {
            Ok(is_taken) => taken += u64::from(is_taken),
            Err((place, message)) => {
                let file = folder.path().join(tried.to_string());
                panics.entry(place).or_insert_with(|| fs::write(&file, &input).map(|()| (message, file)).unwrap());
            }
        }
    }
    println!("{name}: {taken} of {tried} inputs were taken");
    if !panics.is_empty() {
        _ = folder.keep();
        let lines = panics.iter().map(|(place, (message, file))| format!("{place}: {message}: {}\n", file.display()));
        panic!("these inputs cause panics:\n{}", lines.collect::<String>());
    }
    assert!((tried / 50..tried - tried / 50).contains(&taken), "the inputs lack variety");
}

thread_local! {
    /// The place and the message of this thread's latest panic.
    static PANIC: Cell<(String, String)> = Cell::default();
}

fn caught<T>(work: impl FnOnce() -> T) -> Result<T, (String, String)> {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let message = panic.to_string().lines().nth(1).unwrap_or_default().to_owned();
            PANIC.set((panic.location().map(ToString::to_string).unwrap_or_default(), message));
            usual(panic);
        }));
    });
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| PANIC.take())
}
