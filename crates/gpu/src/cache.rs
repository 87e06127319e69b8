//! Rewritten modules on disk, so that a later run only has to hand their text to the driver.
//!
//! A file is named after all that its contents depend on, appears whole or not at all, and begins with a checksum. So
//! any number of runs can share the folder, and whatever goes wrong with it only costs time.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use ptx::Module;
use twox_hash::XxHash3_128;

use crate::rewrite::{self, Request, Rewritten};

/// Beyond this, the files that were used least recently go.
const MOST_BYTES: u64 = 1 << 30;

pub struct Cache {
    folder: PathBuf,
    /// Names the code that rewrites.
    build: String,
    pruned: Once,
}

/// Stands for all of a module's text.
pub fn fingerprint(module: &Module) -> u128 {
    let units = module.units.iter().flat_map(|unit| XxHash3_128::oneshot(unit.text.as_bytes()).to_le_bytes());
    XxHash3_128::oneshot(&units.collect::<Vec<u8>>())
}

impl Cache {
    pub fn new(folder: PathBuf, build: String) -> Cache {
        Cache { folder, build, pruned: Once::new() }
    }

    /// Like [`rewrite::rewrite`], for a module with this fingerprint.
    pub fn rewrite(&self, request: &Request, fingerprint: u128) -> Result<Rewritten, rewrite::Error> {
        let path = self.path(request, fingerprint);
        if let Some(mut rewritten) = load(&path) {
            rewritten.sites.module = request.module.clone();
            return Ok(rewritten);
        }
        let rewritten = rewrite::rewrite(request)?;
        self.pruned.call_once(|| self.prune(MOST_BYTES));
        self.store(path, &rewritten);
        Ok(rewritten)
    }

    fn path(&self, request: &Request, fingerprint: u128) -> PathBuf {
        // With no `..` here, a new field cannot be left out of the key.
        let Request { module: _, kernels, functions, target, checks, can_halt, coverage } = request;
        let key = format!("{:?}", (&self.build, fingerprint, kernels, functions, target, checks, can_halt, coverage));
        self.folder.join(format!("{:032x}", XxHash3_128::oneshot(key.as_bytes())))
    }

    fn store(&self, path: PathBuf, rewritten: &Rewritten) -> Option<()> {
        let bytes = postcard::to_stdvec(rewritten).ok()?;
        fs::create_dir_all(&self.folder).ok()?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder).ok()?;
        file.write_all(&XxHash3_128::oneshot(&bytes).to_le_bytes()).and_then(|()| file.write_all(&bytes)).ok()?;
        file.persist(path).ok().map(drop)
    }

    fn prune(&self, most_bytes: u64) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let described = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
        let mut files: Vec<_> = described.map(|(file, path)| (file.modified().ok(), file.len(), path)).collect();
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.iter().rev() {
            total += size;
            if total > most_bytes {
                _ = fs::remove_file(path);
            }
        }
    }
}

fn load(path: &Path) -> Option<Rewritten> {
    let contents = fs::read(path).ok()?;
    let (checksum, bytes) = contents.split_first_chunk()?;
    _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    postcard::from_bytes(Some(bytes).filter(|bytes| XxHash3_128::oneshot(bytes) == u128::from_le_bytes(*checksum))?)
        .ok()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use host::Checks;

    use super::*;
    use crate::rewrite::{Coverage, Target};

    const TEXT: &str = include_str!("../tests/kernels/watched.ptx");

    fn with_request<T>(text: &str, act: impl FnOnce(Request, u128) -> T) -> T {
        let module = Arc::new(Module::parse(text.to_owned()).unwrap());
        let kernels = [(module.kernels().next().unwrap(), 64)];
        let request = Request {
            module: &module,
            kernels: &kernels,
            functions: &[],
            target: Target { arch: 90, driver_version: 13000 },
            checks: Checks::ALL,
            can_halt: false,
            coverage: &Coverage::Everything,
        };
        act(request, fingerprint(&module))
    }

    #[test]
    fn a_module_comes_back_as_it_was_and_a_damaged_one_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().join("kernels"), "one".into());
        with_request(TEXT, |request, print| {
            let (path, fresh) = (cache.path(&request, print), cache.rewrite(&request, print).unwrap());
            let planted = Rewritten { text: "planted".into(), ..load(&path).unwrap() };
            cache.store(path.clone(), &planted).unwrap();
            let found = cache.rewrite(&request, print).unwrap();
            assert_eq!(found.text, "planted");
            assert_eq!(format!("{:?}", Rewritten { text: fresh.text.clone(), ..found }), format!("{fresh:?}"));

            let mut bytes = fs::read(&path).unwrap();
            bytes[18] ^= 1;
            for damaged in [&bytes[..], &bytes[..7]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.rewrite(&request, print).unwrap().text, fresh.text);
            }
        });
    }

    #[test]
    fn the_text_the_build_and_the_request_are_all_in_the_key() {
        let [cache, newer] = ["one", "two"].map(|build| Cache::new("/".into(), build.into()));
        let mut paths = with_request(TEXT, |request, print| {
            let target = Target { arch: 80, ..request.target };
            let others = [Request { checks: Checks::MEMORY, ..request }, Request { target, ..request }];
            let mut paths = vec![cache.path(&request, print), newer.path(&request, print)];
            paths.extend(others.iter().map(|other| cache.path(other, print)));
            paths
        });
        paths.push(with_request(&format!("\n{TEXT}"), |request, print| cache.path(&request, print)));
        assert_eq!(paths.iter().collect::<std::collections::HashSet<_>>().len(), 5);
    }

    #[test]
    fn the_oldest_files_make_room() {
        let folder = tempfile::tempdir().unwrap();
        for (age, name) in (1..).zip(["new", "recent", "old"]) {
            let mut file = File::create(folder.path().join(name)).unwrap();
            file.write_all(&[0; 100]).unwrap();
            file.set_modified(SystemTime::now() - std::time::Duration::from_secs(age)).unwrap();
        }
        Cache::new(folder.path().into(), String::new()).prune(250);
        assert_eq!(["new", "recent", "old"].map(|name| folder.path().join(name).exists()), [true, true, false]);
    }
}
