//! The size and the digest of what a request holds, kept up as it grows.
//!
//! Traces store these digests, so how one is computed is part of the format.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::content::Image;

/// An image costs about as many tokens as this much text.
const IMAGE_BYTES: u64 = 6400;
/// What an API adds around each message.
const OVERHEAD_BYTES: u64 = 16;
const USUAL_BYTES_PER_TOKEN: u64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measure {
    pub bytes: u64,
    digest: u64,
}

impl Measure {
    pub fn add_text(&mut self, text: &str) {
        self.bytes += text.len() as u64;
        self.digest = xxh3_64_with_seed(text.as_bytes(), self.digest);
    }

    pub fn add_image(&mut self, image: &Image) {
        self.add(Self {
            bytes: IMAGE_BYTES,
            digest: xxh3_64(image.data.as_bytes()),
        });
    }

    pub fn add(&mut self, other: Self) {
        self.bytes += other.bytes + OVERHEAD_BYTES;
        self.digest = xxh3_64_with_seed(&other.digest.to_le_bytes(), self.digest);
    }

    pub fn digest_in_hex(self) -> String {
        format!("{:016x}", self.digest)
    }

    pub fn tokens(self) -> u64 {
        self.bytes.div_ceil(USUAL_BYTES_PER_TOKEN)
    }
}
