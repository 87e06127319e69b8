//! Sizes beyond which an image is refused before any memory is spent on it. The manual's page on limits lists them.

use crate::ImageError;

/// A whole image, with its code for all architectures, and also all that is unpacked from it.
pub const LARGEST_IMAGE: u64 = 2 << 30;
/// The PTX or the cubin for one architecture.
pub(crate) const LARGEST_ENTRY: u64 = 1 << 30;
/// How many times larger than a cubin its PTX may grow, as its source lines are restored.
pub(crate) const MOST_GROWTH: usize = 64;

pub fn check_image_size(size: u64) -> Result<(), ImageError> {
    check("the image", size, LARGEST_IMAGE)
}

pub(crate) fn check(what: &'static str, size: u64, limit: u64) -> Result<(), ImageError> {
    if size <= limit { Ok(()) } else { Err(ImageError::TooLarge { what, size, limit }) }
}
