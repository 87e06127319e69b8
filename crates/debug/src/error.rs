//! Why a command could not be carried out, as a sentence for the user. None ends the session.

use std::{fmt, io};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub String);

pub type Result<T = ()> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error(format!("The program does not answer ({error})."))
    }
}

macro_rules! error {
    ($($text:tt)*) => { $crate::error::Error(format!($($text)*)) };
}

macro_rules! bail {
    ($($text:tt)*) => { return Err($crate::error::error!($($text)*)) };
}

/// Like `println!`, but a closed stream is no reason to stop.
macro_rules! say {
    ($($text:tt)*) => { _ = std::io::Write::write_all(&mut std::io::stdout(), (format!($($text)*) + "\n").as_bytes()) };
}

pub(crate) use {bail, error, say};
