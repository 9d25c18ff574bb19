//! The bytes of a request, which grow with the conversation and are shared with each call.
//!
//! An image is not copied in. It stays where the history has it, as a part of its own.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde_json::Value;

use crate::common::json;
use crate::trace::content::Image;

#[derive(Default)]
pub struct Body {
    /// All up to the end of the last image.
    sealed: Vec<Bytes>,
    rest: Bytes,
    /// Where in `rest` the messages end that every later request has too.
    lasting_end: usize,
}

/// A body while its list of messages is open.
pub struct Open<'a> {
    body: &'a mut Body,
    rest: BytesMut,
}

impl Body {
    /// `opening` is an object that ends with the list of messages.
    pub fn new(opening: &Value) -> Self {
        let text = opening.to_string();
        Self {
            sealed: Vec::new(),
            lasting_end: text.len() - "]}".len(),
            rest: text.into(),
        }
    }

    pub fn open(&mut self) -> Open<'_> {
        // This copies only if a cancelled request still holds the buffer.
        let mut rest = BytesMut::from(std::mem::take(&mut self.rest));
        rest.truncate(self.lasting_end);
        Open { body: self, rest }
    }
}

impl Open<'_> {
    /// For this request and all later ones. `images` are those in the messages, in their order.
    pub fn add<'a>(
        &mut self,
        messages: impl IntoIterator<Item = Value>,
        images: impl IntoIterator<Item = &'a Image>,
    ) {
        let mut start = self.rest.len();
        self.write(messages);
        for image in images {
            let found = memchr::memmem::find(&self.rest[start..], image.data.as_bytes());
            if let Some(at) = found.filter(|_| !image.data.is_empty()) {
                self.seal(start + at, image);
                start = 0;
            }
        }
        if start == 0 {
            // The old buffer has room for the images.
            self.rest = BytesMut::from(&self.rest[..]);
        }
        self.body.lasting_end = self.rest.len();
    }

    fn seal(&mut self, at: usize, image: &Image) {
        let before = Bytes::copy_from_slice(&self.rest[..at]);
        let shared = Bytes::from_owner(Arc::<[u8]>::from(image.data.clone()));
        self.rest.advance(at + shared.len());
        self.body.sealed.extend([before, shared]);
    }

    fn write(&mut self, messages: impl IntoIterator<Item = Value>) {
        for message in messages {
            if self.rest.last() != Some(&b'[') {
                self.rest.put_u8(b',');
            }
            self.rest.put_slice(json::line(&message).trim_ascii_end());
        }
    }

    /// `last` is for this request alone. The fields of `closing` continue the opening object.
    pub fn close(mut self, last: Option<Value>, closing: &Value) -> Vec<Bytes> {
        self.write(last);
        let closing = closing.to_string();
        self.rest
            .put_slice(if closing == "{}" { b"]" } else { b"]," });
        self.rest.put_slice(&closing.as_bytes()["{".len()..]);
        self.body.rest = self.rest.freeze();
        let parts = self.body.sealed.iter().chain([&self.body.rest]);
        parts.cloned().collect()
    }
}
