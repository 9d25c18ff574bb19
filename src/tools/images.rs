//! Brings an image within what every provider takes, before it joins the history.
//!
//! One image that is too large would have every later request refused, and all others dropped with it.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, Rgba, RgbaImage};

use super::output::size;
use crate::sys::memory;
use crate::trace::Block;
use crate::trace::content::{Image, parse_prompt};

/// Larger than any photograph or screenshot.
pub const MOST_SOURCE_BYTES: usize = 64 << 20;
const MOST_SOURCE_PIXELS: u64 = 120_000_000;
/// In base64 this is 5 MB, the most that every provider takes.
const MOST_BYTES: usize = 3_750_000;
/// Anthropic's limit for a request with more than 20 images.
const LONGEST_SIDE: u32 = 2000;
const JPEG_END: &[u8] = b"\xff\xd9";
const JPEG_QUALITIES: [u8; 3] = [80, 55, 30];
/// The decoded image, its copy in RGBA, and the rows that scaling works on.
const WORKING_BYTES_PER_PIXEL: u64 = 24;

pub struct Fitted {
    pub image: Image,
    /// Tells the model how the image differs from its source.
    pub note: Option<String>,
}

pub fn fit(bytes: &[u8]) -> Result<Fitted> {
    ensure!(
        bytes.len() <= MOST_SOURCE_BYTES,
        "it is over {}",
        size(MOST_SOURCE_BYTES)
    );
    let media_type = Image::sniff(bytes).context("it is no PNG, JPEG, GIF or WebP")?;
    // The decoder would fill what is missing with grey.
    let is_cut = media_type == "image/jpeg" && memchr::memmem::rfind(bytes, JPEG_END).is_none();
    ensure!(!is_cut, "it is cut short");
    let decoder = ImageReader::new(Cursor::new(bytes))
        .with_guessed_format()?
        .into_decoder()?;
    let (width, height) = decoder.dimensions();
    // Also for one that fits, as a provider refuses a damaged image.
    let source = upright(decoder)?;
    if width.max(height) <= LONGEST_SIDE && bytes.len() <= MOST_BYTES {
        return Ok(Fitted {
            image: in_base64(media_type, bytes),
            note: None,
        });
    }

    let (width, height) = source.dimensions();
    let scale = (f64::from(width.max(height)) / f64::from(LONGEST_SIDE)).max(1.0);
    let scaled = |side: u32| ((f64::from(side) / scale).round() as u32).max(1);
    let smaller = imageops::resize(&source, scaled(width), scaled(height), FilterType::Triangle);
    let note = format!(
        "[Image: original {width}x{height}, displayed at {}x{}. \
         Multiply coordinates by {scale:.2} to map to original image.]",
        smaller.width(),
        smaller.height()
    );
    Ok(Fitted {
        image: encode(&smaller)?,
        note: Some(note),
    })
}

/// The prompt with its inline images fitted. One that cannot be read is left for the provider to judge.
pub fn fit_in_prompt(mut prompt: String) -> String {
    if !prompt.contains("](data:image/") {
        return prompt;
    }
    for block in parse_prompt(&prompt) {
        let Block::Image(given) = block else { continue };
        let bytes = BASE64_STANDARD.decode(&*given.data).unwrap_or_default();
        if let Ok(Fitted {
            image,
            note: Some(note),
        }) = fit(&bytes)
        {
            // The label may stay, as a reader trusts the bytes.
            let before = format!(",{})", given.data);
            prompt = prompt.replacen(&before, &format!(",{})\n{note}", image.data), 1);
        }
    }
    prompt
}

/// A camera stores which way is up beside the pixels, and a new file would lose that.
fn upright(mut decoder: impl ImageDecoder) -> Result<RgbaImage> {
    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    ensure!(
        pixels <= MOST_SOURCE_PIXELS,
        "it has {width}x{height} pixels, and the limit is {} million",
        MOST_SOURCE_PIXELS / 1_000_000
    );
    ensure!(
        memory::has_room_for((pixels * WORKING_BYTES_PER_PIXEL) as usize),
        "there is too little memory to scale it down"
    );
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image.into_rgba8())
}

/// As PNG or as JPEG, whichever is smaller. Transparency is kept if that fits.
fn encode(image: &RgbaImage) -> Result<Image> {
    let mut png = Vec::new();
    image.write_with_encoder(PngEncoder::new(&mut png))?;
    let is_opaque = image.pixels().all(|Rgba([.., alpha])| *alpha == u8::MAX);
    if !is_opaque && png.len() <= MOST_BYTES {
        return Ok(in_base64("image/png", &png));
    }
    // JPEG has no transparency, and dark text on nothing would become black on black.
    let mut on_white = RgbaImage::from_pixel(image.width(), image.height(), Rgba([255; 4]));
    imageops::overlay(&mut on_white, image, 0, 0);
    let mut jpeg = Vec::new();
    for quality in JPEG_QUALITIES {
        jpeg.clear();
        JpegEncoder::new_with_quality(&mut jpeg, quality).encode_image(&on_white)?;
        if jpeg.len() <= MOST_BYTES {
            break;
        }
    }
    Ok(if png.len() <= jpeg.len() {
        in_base64("image/png", &png)
    } else {
        in_base64("image/jpeg", &jpeg)
    })
}

fn in_base64(media_type: &str, bytes: &[u8]) -> Image {
    Image {
        media_type: media_type.into(),
        data: BASE64_STANDARD.encode(bytes).into(),
    }
}
