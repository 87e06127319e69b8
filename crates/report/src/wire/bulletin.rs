//! What a process says about work that is still going on. Unlike an event, each word takes the place of the last.
//!
//! The findings of a running kernel are posted here and withdrawn when it ends, since its whole findings then follow.
//! So they only count if the process dies first, and no report of a finished kernel depends on timing.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::Sender;
use crate::Finding;

const FINDINGS_FOLDER: &str = "unfinished";
/// It exists only if somebody is there to look.
const ACTIVITIES_FOLDER: &str = "activities";
/// It exists while an activity is on the screen.
const SHOWN_FILE: &str = "shown";
const DRAFT: &str = "draft";
/// An activity that has not been renewed for this long is that of a dead or stopped process.
const ACTIVITY_LIFETIME: Duration = Duration::from_secs(2);
const LONGEST_WAIT_FOR_SCREEN: Duration = Duration::from_millis(300);

/// One process's end. What it fails to post is only missing from the screen, or comes later as an event.
#[derive(Debug)]
pub struct Bulletin {
    run: PathBuf,
    /// A process keeps its id through `exec`, and ids are reused.
    name: String,
}

impl Bulletin {
    pub fn new(run: &Path) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { run: run.to_owned(), name: format!("{}-{}", now.as_nanos(), std::process::id()) }
    }

    pub fn post_findings(&self, findings: &[Finding]) {
        let text = serde_json::to_vec(findings).ok().filter(|_| !findings.is_empty());
        _ = fs::create_dir(self.run.join(FINDINGS_FOLDER));
        _ = self.post(FINDINGS_FOLDER, text.as_deref());
    }

    pub fn is_watched(&self) -> bool {
        self.run.join(ACTIVITIES_FOLDER).is_dir()
    }

    pub fn post_activity(&self, text: &str) {
        _ = self.post(ACTIVITIES_FOLDER, Some(text.as_bytes()));
    }

    /// Waits until it is off the screen, so that the program's next output has the line to itself.
    pub fn withdraw_activity(&self) {
        _ = self.post(ACTIVITIES_FOLDER, None);
        let start = Instant::now();
        while self.run.join(SHOWN_FILE).exists() && start.elapsed() < LONGEST_WAIT_FOR_SCREEN {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn post(&self, folder: &str, contents: Option<&[u8]>) -> io::Result<()> {
        let path = self.run.join(folder).join(&self.name);
        let Some(contents) = contents else { return fs::remove_file(path) };
        let draft = path.with_extension(DRAFT);
        fs::write(&draft, contents)?;
        fs::rename(draft, path)
    }
}

/// The command line's view of what the processes are busy with.
#[derive(Debug)]
pub struct Activities {
    run: PathBuf,
}

impl Activities {
    /// Has the processes of a run post theirs.
    pub fn ask_for(run: &Path) -> io::Result<Self> {
        fs::create_dir(run.join(ACTIVITIES_FOLDER)).map(|()| Self { run: run.to_owned() })
    }

    /// Those of the oldest processes come first.
    pub fn current(&self) -> Vec<String> {
        let age = |path: &PathBuf| fs::metadata(path).ok()?.modified().ok()?.elapsed().ok();
        let fresh = posts(&self.run.join(ACTIVITIES_FOLDER)).filter(|path| age(path) < Some(ACTIVITY_LIFETIME));
        fresh.filter_map(|path| fs::read_to_string(path).ok()).collect()
    }

    pub fn set_shown(&self, is_shown: bool) {
        let path = self.run.join(SHOWN_FILE);
        _ = if is_shown { File::create(path).map(drop) } else { fs::remove_file(path) };
    }
}

/// Sends, as ordinary events, the findings that processes have posted and never withdrawn.
pub fn send_unfinished(run: &Path) -> io::Result<()> {
    // A process that outlives the program may withdraw its post at any time.
    for text in posts(&run.join(FINDINGS_FOLDER)).filter_map(|path| fs::read(path).ok()) {
        let sender = Sender::open(run)?;
        for mut finding in serde_json::from_slice::<Vec<Finding>>(&text)? {
            finding.notes.push("the program ended before its kernel was done, so more threads may be guilty".into());
            sender.finding(finding);
        }
    }
    Ok(())
}

fn posts(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(|path| path.extension().is_none()).collect();
    paths.sort();
    paths.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::wire::{Event, Receiver};

    #[test]
    fn only_the_latest_post_counts_and_a_withdrawn_one_does_not() {
        let run = tempfile::tempdir().unwrap();
        let mut receiver = Receiver::create(run.path()).unwrap();
        let [killed, finished] = ["1", "2"].map(|name| Bulletin { run: run.path().into(), name: name.into() });
        for (bulletin, message) in [(&killed, "early"), (&killed, "late"), (&finished, "withdrawn")] {
            bulletin.post_findings(&[Finding::error(Kind::OutOfBounds, message, Vec::new())]);
        }
        finished.post_findings(&[]);
        send_unfinished(run.path()).unwrap();
        let events = receiver.receive().unwrap();
        assert!(matches!(&events[..], [Event::Finding { finding, .. }] if finding.message == "late"), "{events:?}");
    }
}
