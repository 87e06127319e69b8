//! PTX as plain text.

/// The text up to its NUL. Comments and file names may be in any encoding.
pub(crate) fn decode(bytes: &[u8]) -> String {
    // Checking valid text is many times faster than the lossy reading.
    let bytes = until_nul(bytes);
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned)
}

/// The compute capability in the `.target` directive.
pub(crate) fn target(bytes: &[u8]) -> Option<u32> {
    let mut words = bytes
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
    std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes, |text| text.to_bytes())
}
