//! The parts of a request that the runner adds of its own accord, and can do without.
//!
//! Nothing that the user has set is among them, if its loss would change what the model is asked.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extra {
    /// A user's message straight after another, or after a tool's.
    RepeatedRoles,
    UsageInStream,
    CacheKey,
    EagerArguments,
    StrictTools,
    EffortInMessages,
    ThinkingSummary,
    EncryptedReasoning,
    LongCache,
    CacheMarkers,
    OutputOver16k,
    OutputOver4k,
    OutputLimit,
    Streaming,
    #[serde(other)]
    Unknown,
}

impl Extra {
    /// From the one that is missed least to the one that is missed most.
    pub const ALL: [Self; 14] = [
        Self::RepeatedRoles,
        Self::UsageInStream,
        Self::CacheKey,
        Self::EagerArguments,
        Self::StrictTools,
        Self::EffortInMessages,
        Self::ThinkingSummary,
        Self::EncryptedReasoning,
        Self::LongCache,
        Self::CacheMarkers,
        Self::OutputOver16k,
        Self::OutputOver4k,
        Self::OutputLimit,
        Self::Streaming,
    ];

    /// The longest reply that is asked for without it.
    pub fn output_cap(self) -> Option<u64> {
        match self {
            Self::OutputOver16k => Some(16_384),
            Self::OutputOver4k => Some(4096),
            _ => None,
        }
    }

    /// What a server that refuses it is likely to call it.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::RepeatedRoles => &["alternate"],
            Self::UsageInStream => &["stream_options", "include_usage"],
            Self::CacheKey => &["prompt_cache_key"],
            Self::EagerArguments => &["eager_input_streaming"],
            Self::StrictTools => &["strict", "grammar"],
            Self::EffortInMessages => &["configuration_update", ".output_config"],
            Self::ThinkingSummary => &["summar", "display"],
            Self::EncryptedReasoning => &["'include'", "\"include\""],
            Self::LongCache => &["ttl'", ".ttl"],
            Self::CacheMarkers => &["cache_control"],
            Self::OutputOver16k | Self::OutputOver4k | Self::OutputLimit => {
                &["max_tokens", "max_completion_tokens", "max_output_tokens"]
            }
            Self::Streaming => &["'stream'", "\"stream\"", "streaming is"],
            Self::Unknown => &[],
        }
    }
}
