//! Streams recorded from real providers. They are other people's data, and are not in this project.

use crate::support::*;

#[test]
#[ignore = "needs SHARED_DATA, a folder that holds streams/"]
fn recorded_streams_read_as_their_vendors_sdk_reads_them() {
    let folder = std::path::PathBuf::from(std::env::var("SHARED_DATA").unwrap()).join("streams");
    let expected: Value = std::fs::read_to_string(folder.join("expected.json"))
        .unwrap()
        .parse()
        .unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut wrong = Vec::new();
    assert!(!expected.as_object().unwrap().is_empty());
    for (file, expected) in expected.as_object().unwrap() {
        let provider = PROVIDERS[["chat", "messages", "responses"]
            .iter()
            .position(|api| file.starts_with(api))
            .unwrap()];
        let cuts = [
            None,
            Some(1),
            Some(random.usize(2..40)),
            Some(random.usize(40..900)),
        ];
        let home = Home::replying(
            cuts.iter()
                .map(|size| json!({"raw_file": folder.join(file), "chunk_bytes": size}))
                .collect(),
        );
        for cut in cuts {
            let events = home.converse(
                &[
                    "--provider",
                    provider,
                    "--tools=none",
                    "--max-iter=1",
                    "--retries=0",
                ],
                &["go"],
            );
            let end = named(&events, "infer_end")[0];
            let texts = end["content"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|block| block["type"] == "text");
            let calls = named(&events, "tool_call")
                .into_iter()
                .map(|call| json!({"name": call["tool_name"], "args": call["tool_args"]}));
            let read = json!({
                "source": expected["source"],
                "text": texts.map(|block| block["text"].as_str().unwrap()).collect::<String>(),
                "input_tokens": end["tokens"].as_u64().unwrap() - end["usage"]["output"].as_u64().unwrap(),
                "output_tokens": end["usage"]["output"],
                "calls": calls.collect::<Value>(),
            });
            if read != *expected || end.get("error").is_some() {
                wrong.push(format!(
                    "{file} cut at {cut:?}: {:?} {}",
                    omni_agent::common::json::first_difference(expected, &read),
                    end["error"]
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
