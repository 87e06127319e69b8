//! The run's settings, as environment variables.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::value::{Error as NameError, StrDeserializer};
use serde::{Deserialize, Serialize};

use super::Scope;

/// Holds the path of the preloaded library.
pub const LIBRARY_VARIABLE: &str = "WARPGRIND_LIBRARY";
pub const PYTHON_FOLDER: &str = "python";
const KERNEL_FOLDER: &str = "kernels";
/// The most devices that the virtual driver can have.
pub const MOST_DEVICES: usize = 16;
const RUN: &str = "WARPGRIND_RUN";
const ENGINE: &str = "WARPGRIND_ENGINE";
const DRIVER: &str = "WARPGRIND_DRIVER";
const CHECKS: &str = "WARPGRIND_CHECKS";
const ARCH: &str = "WARPGRIND_ARCH";
const SEED: &str = "WARPGRIND_SEED";
const DEVICES: &str = "WARPGRIND_DEVICES";
const TIMEOUT: &str = "WARPGRIND_TIMEOUT_MS";
const SCOPE: &str = "WARPGRIND_SCOPE";
const VIRTUAL: &str = "virtual";

/// The default is a plain virtual driver that checks and reports nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The directory that events go to.
    pub run: Option<PathBuf>,
    pub library: Option<PathBuf>,
    pub engine: Engine,
    pub driver: Driver,
    pub checks: Checks,
    /// The virtual device's compute capability, such as 90.
    pub arch: Option<u32>,
    /// Picks the CPU engine's schedule.
    pub seed: Option<u64>,
    /// How many devices the virtual driver has, if not one.
    pub devices: Option<usize>,
    pub scope: Scope,
    /// How long one launch may run.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    #[default]
    Cpu,
    Gpu,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Driver {
    #[default]
    Virtual,
    /// The absolute path of NVIDIA's `libcuda`.
    Real(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Memory,
    Uninit,
    Race,
}

impl Check {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Uninit, Self::Race];

    pub fn from_name(name: &str) -> Option<Self> {
        from_name(name)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The checks that were asked for. The others build on the memory check, so engines run it whenever any is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Checks {
    pub memory: bool,
    pub uninit: bool,
    pub race: bool,
}

impl Checks {
    pub const NONE: Self = Self { memory: false, uninit: false, race: false };
    pub const MEMORY: Self = Self { memory: true, ..Self::NONE };
    pub const ALL: Self = Self { memory: true, uninit: true, race: true };

    pub fn any(self) -> bool {
        self != Self::NONE
    }

    pub fn has(self, check: Check) -> bool {
        match check {
            Check::Memory => self.memory,
            Check::Uninit => self.uninit,
            Check::Race => self.race,
        }
    }

    pub fn iter(self) -> impl Iterator<Item = Check> {
        Check::ALL.into_iter().filter(move |&check| self.has(check))
    }
}

impl FromIterator<Check> for Checks {
    fn from_iter<I: IntoIterator<Item = Check>>(checks: I) -> Self {
        checks.into_iter().fold(Self::NONE, |set, check| match check {
            Check::Memory => Self { memory: true, ..set },
            Check::Uninit => Self { uninit: true, ..set },
            Check::Race => Self { race: true, ..set },
        })
    }
}

/// The names, separated by commas.
impl fmt::Display for Checks {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.iter().map(|check| check.to_string()).collect::<Vec<_>>().join(","))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the environment variable {variable} has the invalid value {value:?}")]
pub struct SettingsError {
    variable: &'static str,
    value: OsString,
}

impl Settings {
    pub fn from_environment() -> Result<Self, SettingsError> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, SettingsError> {
        let value = |name| lookup(name).filter(|value| !value.is_empty());
        let check_list = |list: &str| list.split(',').map(Check::from_name).collect();
        Ok(Self {
            run: value(RUN).map(PathBuf::from),
            library: value(LIBRARY_VARIABLE).map(PathBuf::from),
            engine: parse(ENGINE, value(ENGINE), from_name)?.unwrap_or_default(),
            driver: value(DRIVER)
                .filter(|path| path != VIRTUAL)
                .map_or(Driver::Virtual, |path| Driver::Real(path.into())),
            checks: parse(CHECKS, value(CHECKS), check_list)?.unwrap_or_default(),
            arch: parse(ARCH, value(ARCH), |text| text.parse().ok())?,
            seed: parse(SEED, value(SEED), |text| text.parse().ok())?,
            devices: parse(DEVICES, value(DEVICES), parse_devices)?,
            scope: parse(SCOPE, value(SCOPE), |text| serde_json::from_str(text).ok())?.unwrap_or_default(),
            timeout: parse(TIMEOUT, value(TIMEOUT), |text| text.parse().ok().map(Duration::from_millis))?,
        })
    }

    /// The folder of the hooks for Python, which lies beside the library's.
    pub fn python_hooks(&self) -> Option<PathBuf> {
        Some(self.library.as_ref()?.parent()?.with_file_name(PYTHON_FOLDER))
    }

    /// The folder of rewritten kernels, which all builds of warpgrind share, and the name of this build's own folder.
    pub fn kernel_cache(&self) -> Option<(PathBuf, String)> {
        let build = self.library.as_ref()?.parent()?.parent()?;
        Some((build.with_file_name(KERNEL_FOLDER), build.file_name()?.to_str()?.to_owned()))
    }

    /// Every variable, so that none is inherited from an outer run. An empty value stands for an absent one.
    pub fn to_environment(&self) -> [(&'static str, OsString); 10] {
        let driver = match &self.driver {
            Driver::Virtual => VIRTUAL.into(),
            Driver::Real(path) => path.into(),
        };
        [
            (RUN, self.run.clone().unwrap_or_default().into()),
            (LIBRARY_VARIABLE, self.library.clone().unwrap_or_default().into()),
            (ENGINE, self.engine.to_string().into()),
            (DRIVER, driver),
            (CHECKS, self.checks.to_string().into()),
            (ARCH, self.arch.map(|arch| arch.to_string()).unwrap_or_default().into()),
            (SCOPE, serde_json::to_string(&self.scope).unwrap_or_default().into()),
            (SEED, self.seed.map(|seed| seed.to_string()).unwrap_or_default().into()),
            (TIMEOUT, self.timeout.map(|limit| limit.as_millis().to_string()).unwrap_or_default().into()),
            (DEVICES, self.devices.map(|count| count.to_string()).unwrap_or_default().into()),
        ]
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

pub fn parse_devices(text: &str) -> Option<usize> {
    text.parse().ok().filter(|count| (1..=MOST_DEVICES).contains(count))
}

fn parse<T>(
    variable: &'static str,
    value: Option<OsString>,
    parser: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, SettingsError> {
    value.map(|value| value.to_str().and_then(parser).ok_or(SettingsError { variable, value })).transpose()
}

pub(crate) fn from_name<'a, T: Deserialize<'a>>(name: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<NameError>::new(name)).ok()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn settings_survive_the_environment() {
        let full = Settings {
            run: Some("/run dir".into()),
            library: Some("/cache/lib.so".into()),
            engine: Engine::Gpu,
            driver: Driver::Real("/usr/lib/libcuda.so.1".into()),
            checks: Checks { race: false, ..Checks::ALL },
            seed: Some(7),
            arch: Some(80),
            devices: Some(2),
            scope: Scope { padding: 32, ..Scope::default() },
            timeout: Some(Duration::from_millis(1500)),
        };
        for settings in [full, Settings::default()] {
            let variables = HashMap::from(settings.to_environment());
            assert_eq!(Settings::from_variables(|name| variables.get(name).cloned()), Ok(settings));
        }
    }

    #[test]
    fn a_bad_value_names_its_variable() {
        let error = Settings::from_variables(|name| (name == ENGINE).then(|| "tpu".into())).unwrap_err();
        assert_eq!(error.to_string(), r#"the environment variable WARPGRIND_ENGINE has the invalid value "tpu""#);
    }
}
