//! PTX as plain text.

use std::borrow::Cow;
use std::ffi::CStr;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The text up to its NUL. Comments and file names may be in any encoding.
pub(crate) fn decode(bytes: Cow<[u8]>) -> String {
    let length = until_nul(&bytes).len();
    let mut bytes = bytes.into_owned();
    bytes.truncate(length);
    // Checking valid text is many times faster than the lossy reading.
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// The compute capability in the `.target` directive.
pub(crate) fn target(bytes: &[u8]) -> Option<u32> {
    let mut words = bytes
        .strip_prefix(BYTE_ORDER_MARK)
        .unwrap_or(bytes)
        .split(|&byte| byte == b'\n')
        .flat_map(|line| {
            line.split(|&byte| byte.is_ascii_whitespace() || byte == b',').take_while(|word| !word.starts_with(b"//"))
        })
        .skip_while(|&word| word != b".target");
    let arch = words.find_map(|word| word.strip_prefix(b"sm_").or_else(|| word.strip_prefix(b"compute_")))?;
    let digits = arch.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(bytes).map_or(bytes, |text| text.to_bytes())
}
