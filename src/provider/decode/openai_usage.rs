//! Usage as chat completions and Responses both report it, under different names.

use serde::Deserialize;

use super::lenient;
use crate::trace::Usage;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireUsage {
    #[serde(deserialize_with = "lenient")]
    prompt_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    input_tokens: u64,
    #[serde(deserialize_with = "lenient")]
    completion_tokens: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    output_tokens: u64,
    #[serde(deserialize_with = "lenient")]
    pub total_tokens: u64,
    #[serde(deserialize_with = "lenient")]
    prompt_tokens_details: Option<InputDetails>,
    #[serde(deserialize_with = "lenient")]
    input_tokens_details: InputDetails,
    #[serde(deserialize_with = "lenient")]
    completion_tokens_details: Option<OutputDetails>,
    #[serde(deserialize_with = "lenient")]
    output_tokens_details: OutputDetails,
    /// In dollars, from gateways that bill.
    #[serde(deserialize_with = "lenient")]
    cost: Option<f64>,
    /// With the user's own key for the model's maker, `cost` is only the gateway's fee.
    #[serde(deserialize_with = "lenient")]
    is_byok: bool,
    #[serde(deserialize_with = "lenient")]
    cost_details: CostDetails,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CostDetails {
    #[serde(deserialize_with = "lenient")]
    upstream_inference_cost: f64,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct InputDetails {
    #[serde(deserialize_with = "lenient")]
    cached_tokens: u64,
    #[serde(deserialize_with = "lenient")]
    cache_write_tokens: u64,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct OutputDetails {
    #[serde(deserialize_with = "lenient")]
    reasoning_tokens: u64,
}

impl WireUsage {
    pub fn reasoning_tokens(&self) -> u64 {
        self.completion_tokens_details
            .unwrap_or(self.output_tokens_details)
            .reasoning_tokens
    }

    /// These APIs count cached tokens as part of the input, and we count them apart.
    pub fn tokens(&self) -> Usage {
        let details = self
            .prompt_tokens_details
            .unwrap_or(self.input_tokens_details);
        let cached = details
            .cached_tokens
            .saturating_add(details.cache_write_tokens);
        Usage {
            input: self
                .prompt_tokens
                .unwrap_or(self.input_tokens)
                .saturating_sub(cached),
            output: self.completion_tokens.unwrap_or(self.output_tokens),
            cache_read: details.cached_tokens,
            cache_write: details.cache_write_tokens,
        }
    }

    pub fn cents(&self) -> Option<f64> {
        let upstream = if self.is_byok {
            self.cost_details.upstream_inference_cost
        } else {
            0.0
        };
        self.cost.map(|dollars| (dollars + upstream) * 100.0)
    }
}
