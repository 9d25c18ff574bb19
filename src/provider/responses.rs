//! OpenAI Responses, used statelessly: the provider stores nothing.

use serde::Deserialize;
use serde_json::{Value, json};

use super::draft::{Draft, usage_with_cached};
use super::failure;
use super::model::{Model, Thinking};
use super::presets::Dialect;
use super::request::{Kinship, Reply, Request, Wire};
use crate::common::json::string;
use crate::trace::content::Image;
use crate::trace::{Block, Failure, StopReason};

pub struct Responses;

impl Wire for Responses {
    fn path(&self) -> &'static str {
        "responses"
    }

    fn opening(&self, model: &Model, request: Request) -> Value {
        let mut body = json!({"model": model.id, "stream": true, "store": false});
        // Models that cannot reason may refuse to be asked for it.
        if !model.id.starts_with("gpt-4") {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(level) = model.effort() {
            let effort = if level == Thinking::Max { Thinking::Xhigh } else { level };
            body["reasoning"] = json!({"effort": effort, "summary": "auto"});
        }
        if let (Dialect::OpenAi, Some(first)) = (model.dialect, request.history.entries().first()) {
            // Requests that begin alike are routed to the machine that has them cached.
            body["prompt_cache_key"] = json!(first.weight.hex());
        }
        if !request.system.is_empty() {
            body["instructions"] = json!(request.system);
        }
        if !request.tools.is_empty() {
            let tools = request.tools.iter().map(|tool| {
                json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": false})
            });
            body["tools"] = tools.collect();
        }
        body["input"] = json!([]);
        body
    }

    fn user(&self, _: &Model, content: &[Block], _: bool) -> Vec<Value> {
        let part = |block: &Block| match block {
            Block::Image(image) => Some(image_part(image)),
            _ => Some(json!({"type": "input_text", "text": block.as_text()?})),
        };
        let mut message = json!({"role": "user"});
        message["content"] =
            content.iter().filter(|block| block.is_substantial()).filter_map(part).collect();
        vec![message]
    }

    fn reply(&self, _: &Model, reply: &Reply) -> Vec<Value> {
        let own = reply.kinship > Kinship::Foreign;
        let mut exchanges = reply.exchanges.iter();
        let items = reply.content.iter().filter_map(|block| match block {
            Block::Thinking { signature: Some(item), .. } if own => {
                // Without its encrypted content, an item is a reference to something never stored.
                let mut item: Value = serde_json::from_str(item).ok()?;
                item["encrypted_content"].as_str()?;
                item.as_object_mut()?.entry("summary").or_insert(json!([]));
                Some(item)
            }
            Block::Text { text, phase } if block.is_substantial() => {
                let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
                let mut item = json!({"type": "message", "role": "assistant", "content": content});
                if let Some(phase) = phase.as_ref().filter(|_| own) {
                    item["phase"] = json!(phase);
                }
                Some(item)
            }
            Block::ToolCall(_) => {
                let call = exchanges.next()?;
                Some(json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments.to_string()}))
            }
            _ => None,
        });
        let results = reply.exchanges.iter().map(|exchange| {
            let output = match exchange.images {
                [] => json!(exchange.output),
                images => [json!({"type": "input_text", "text": exchange.output})]
                    .into_iter()
                    .chain(images.iter().map(image_part))
                    .collect(),
            };
            json!({"type": "function_call_output", "call_id": exchange.id, "output": output})
        });
        items.chain(results).collect()
    }

    fn closing(&self, _: &Model, max_output: Option<u64>) -> Value {
        max_output.map_or(json!({}), |tokens| json!({"max_output_tokens": tokens}))
    }

    fn read(&self, _: Dialect, data: &str, draft: &mut Draft) -> Result<(), Failure> {
        if data == "[DONE]" {
            draft.closed = true;
            return Ok(());
        }
        let event: Event = failure::parse_event(data)?;
        // llama.cpp numbers no items, and streams them one after another.
        let current = match event.output_index {
            Some(_) => draft.numbered(event.output_index),
            None => draft.blocks.len().checked_sub(1),
        };
        match event.r#type.trim_start_matches("response.") {
            "created" => draft.response_id = event.response["id"].as_str().map(str::to_owned),
            "output_item.added" => drop(open_item(&event, draft)),
            "output_text.delta" | "refusal.delta" => {
                let current = current.filter(|index| draft.blocks[*index].as_text().is_some());
                let index =
                    current.unwrap_or_else(|| draft.open(event.output_index, Block::text("")));
                draft.append(index, string(&event.delta));
            }
            "reasoning_summary_text.delta"
            | "reasoning_text.delta"
            | "function_call_arguments.delta" => {
                current.into_iter().for_each(|index| draft.append(index, string(&event.delta)));
            }
            "reasoning_summary_part.added" => {
                let continued = current.filter(|index| !draft.streamed(*index).is_empty());
                continued.into_iter().for_each(|index| draft.append(index, "\n\n"));
            }
            "function_call_arguments.done" => {
                current
                    .into_iter()
                    .for_each(|index| draft.complete(index, string(&event.arguments)));
            }
            "output_item.done" => {
                if let Some(index) = block_of(&event, draft).or_else(|| open_item(&event, draft)) {
                    close_item(&event.item, index, draft);
                }
            }
            "completed" | "incomplete" => {
                let (response, usage) = (&event.response, &event.response["usage"]);
                let read = usage_with_cached(
                    &usage["input_tokens"],
                    &usage["output_tokens"],
                    &usage["input_tokens_details"],
                );
                draft.usage = usage.is_object().then_some(read);
                draft.reported_cents = usage["cost"].as_f64().map(|dollars| dollars * 100.0);
                draft.stop = Some(match string(&response["incomplete_details"]["reason"]) {
                    "content_filter" => StopReason::Refusal,
                    _ if event.r#type == "response.incomplete"
                        || response["status"] == "incomplete" =>
                    {
                        StopReason::Length
                    }
                    _ => StopReason::Stop,
                });
                draft.closed = true;
            }
            "failed" | "error" => return Err(failure::in_stream(data)),
            _ if !event.error.is_null() => return Err(failure::in_stream(data)),
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: String,
    output_index: Option<u64>,
    delta: Value,
    arguments: Value,
    item: Value,
    response: Value,
    error: Value,
}

fn image_part(image: &Image) -> Value {
    json!({"type": "input_image", "detail": "auto", "image_url": image.url()})
}

fn open_item(event: &Event, draft: &mut Draft) -> Option<usize> {
    let (number, item) = (event.output_index, &event.item);
    match string(&item["type"]) {
        "message" => Some(draft.open(number, Block::text(""))),
        "reasoning" => Some(draft.open_thinking(number, None)),
        "function_call" => {
            Some(draft.open_call(number, string(&item["call_id"]), string(&item["name"])))
        }
        _ => None,
    }
}

/// The block that an earlier event opened for this event's item.
fn block_of(event: &Event, draft: &Draft) -> Option<usize> {
    let is_item = |block: &Block| match (block, string(&event.item["type"])) {
        (Block::Text { .. }, "message") | (Block::Thinking { .. }, "reasoning") => true,
        (Block::ToolCall(call), "function_call") => {
            event.output_index.is_some() || call.id == event.item["call_id"]
        }
        _ => false,
    };
    match event.output_index {
        Some(_) => {
            draft.numbered(event.output_index).filter(|index| is_item(&draft.blocks[*index]))
        }
        None => draft.blocks.iter().rposition(is_item),
    }
}

fn close_item(item: &Value, index: usize, draft: &mut Draft) {
    let texts = |field: &str| {
        item[field]
            .as_array()
            .into_iter()
            .flatten()
            .map(|part| string(&part["text"]))
            .collect::<Vec<_>>()
    };
    let whole = match &mut draft.blocks[index] {
        Block::Text { phase, .. } => {
            *phase = item["phase"].as_str().map(str::to_owned);
            texts("content").concat()
        }
        Block::Thinking { signature, .. } => {
            *signature = Some(item.to_string());
            texts("summary").join("\n\n")
        }
        _ => string(&item["arguments"]).to_owned(),
    };
    draft.complete(index, &whole);
}
