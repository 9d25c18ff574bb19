//! Images reach the model at a size that every provider takes.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::{GenericImageView, ImageFormat, Rgb, RgbImage};

use crate::support::*;

fn picture(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    RgbImage::from_pixel(width, height, Rgb([200, 30, 30]))
        .write_to(&mut bytes, format)
        .unwrap();
    bytes.into_inner()
}

/// The width and the height of each image in the last request.
fn sizes_sent(home: &Home) -> Vec<(u32, u32)> {
    let request = home.requests().pop().unwrap().to_string();
    let size = |after_marker: &str| {
        let data = after_marker.split('"').next().unwrap();
        let bytes = BASE64_STANDARD.decode(data).unwrap();
        image::load_from_memory(&bytes).unwrap().dimensions()
    };
    request.split(";base64,").skip(1).map(size).collect()
}

#[test]
fn a_large_image_is_scaled_down_and_a_small_one_is_left_alone() {
    let read = |path| call("read", json!({"path": path}));
    let home = Home::replying(json!([
        read("wide.png"),
        read("tall.jpg"),
        read("fits.png")
    ]));
    home.write("wide.png", picture(8200, 41, ImageFormat::Png));
    home.write("tall.jpg", picture(20, 4000, ImageFormat::Jpeg));
    let fitting = picture(2000, 3, ImageFormat::Png);
    home.write("fits.png", &fitting);
    let inline = BASE64_STANDARD.encode(picture(2500, 10, ImageFormat::Gif));

    let events = home.converse(&[], &[&format!("See ![](data:image/gif;base64,{inline})")]);
    assert_eq!(
        sizes_sent(&home),
        [(2000, 8), (2000, 10), (10, 2000), (2000, 3)]
    );
    let results = named(&events, "tool_result");
    let told = "original 8200x41, displayed at 2000x10. Multiply coordinates by 4.10";
    assert!(results[0]["output"].as_str().unwrap().contains(told));
    assert_eq!(
        results[2]["images"][0]["data"],
        BASE64_STANDARD.encode(fitting)
    );
}

#[test]
fn a_photograph_keeps_its_way_up() {
    let turned_a_quarter = b"\xff\xe1\x00\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut photograph = picture(4000, 20, ImageFormat::Jpeg);
    photograph.splice(2..2, *turned_a_quarter);
    let home = Home::replying(json!([call("read", json!({"path": "a.jpg"}))]));
    home.write("a.jpg", photograph);
    home.converse(&[], &["look"]);
    assert_eq!(sizes_sent(&home), [(10, 2000)]);
}

#[test]
fn a_broken_or_endless_image_is_an_error_and_is_never_sent() {
    let read = |path| call("read", json!({"path": path}));
    let home = Home::replying(json!([
        read("cut.png"),
        read("cut.jpg"),
        read("endless.gif")
    ]));
    for (name, format) in [
        ("cut.png", ImageFormat::Png),
        ("cut.jpg", ImageFormat::Jpeg),
    ] {
        let whole = picture(200, 200, format);
        home.write(name, &whole[..whole.len() * 3 / 4]);
    }
    let mut endless = picture(1, 1, ImageFormat::Gif);
    endless[6..10].fill(0xff);
    home.write("endless.gif", endless);
    let events = home.converse(&[], &["look"]);
    assert_eq!(
        column(&events, "tool_result", "success"),
        json!([false, false, false])
    );
    assert!(
        texts(&home.last_received())
            .concat()
            .contains("65535x65535")
    );
    assert_eq!(sizes_sent(&home), []);
}
