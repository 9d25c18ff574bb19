//! Some servers leave a model's thinking in its text, as `<think>...</think>` before the answer.

const OPENING: &str = "<think>";
const CLOSING: &str = "</think>";

/// Splits text that arrives in pieces, which may be cut anywhere.
#[derive(Default)]
pub struct ThinkTags {
    place: Place,
    /// What may yet turn out to be part of a tag.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Thought,
    AfterThought,
    Answer,
}

#[derive(Default)]
pub struct Split {
    pub thought: String,
    pub answer: String,
}

impl ThinkTags {
    pub fn is_in_answer(&self) -> bool {
        self.place == Place::Answer
    }

    pub fn push(&mut self, piece: &str) -> Split {
        let joined = std::mem::take(&mut self.held) + piece;
        let mut rest = joined.as_str();
        let mut split = Split::default();
        if self.place == Place::Start {
            if let Some(inside) = rest.trim_start().strip_prefix(OPENING) {
                self.place = Place::Thought;
                rest = inside;
            } else if OPENING.starts_with(rest.trim_start()) {
                self.held = joined;
                return split;
            }
        }
        if self.place == Place::Thought {
            let Some((thought, after)) = rest.split_once(CLOSING) else {
                let tag_start = rest
                    .rfind('<')
                    .filter(|at| CLOSING.starts_with(&rest[*at..]));
                let (thought, held) = rest.split_at(tag_start.unwrap_or(rest.len()));
                self.held = held.into();
                return Split {
                    thought: thought.into(),
                    ..split
                };
            };
            self.place = Place::AfterThought;
            split.thought = thought.into();
            rest = after;
        }
        if self.place == Place::AfterThought {
            rest = rest.trim_start();
        }
        if !rest.is_empty() {
            self.place = Place::Answer;
        }
        Split {
            answer: rest.into(),
            ..split
        }
    }

    /// What was held back when the reply ended.
    pub fn finish(&mut self) -> Split {
        let held = std::mem::take(&mut self.held);
        match self.place {
            Place::Thought => Split {
                thought: held,
                ..Split::default()
            },
            _ => Split {
                answer: held,
                ..Split::default()
            },
        }
    }
}
