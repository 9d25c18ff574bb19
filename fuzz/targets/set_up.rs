//! A set-up of pi's. Paragraphs of the input are its models, its settings, a template and a prompt.
#![no_main]

use omni_agent::compat::pi::agent_settings::{self, Choices};
use omni_agent::compat::pi::commands::Commands;
use omni_agent::compat::pi::flags::Flags;
use omni_agent::compat::pi::registry::Registry;
use omni_agent::compat::pi::setting_names::Review;
use omni_agent::compat::pi::setup::Setup;

const FILES: [&str; 3] = ["models.json", "settings.json", "prompts/t.md"];

libfuzzer_sys::fuzz_target!(|input: &str| {
    // With these, a set-up could run a command, or name files outside its folder.
    if input.contains(['!', '~', '\\']) || input.contains("\"/") || input.contains("..") {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join(".pi/agent");
    std::fs::create_dir_all(folder.join("prompts")).unwrap();
    let mut paragraphs = input.split("\n\n");
    for (name, text) in FILES.iter().zip(&mut paragraphs) {
        std::fs::write(folder.join(name), text).unwrap();
    }
    let prompt = paragraphs.next().unwrap_or_default();
    let _ = Flags::read(prompt.split(' ').map(String::from));

    let environment = [("HOME".into(), home.path().display().to_string())].into();
    let flags = Flags::read([]).unwrap();
    let Ok(setup) = Setup::load(flags, environment, home.path().into()) else {
        return;
    };
    Review::of(&setup);
    Commands::discover(&setup).expand(&format!("/t {prompt}"));
    let Ok(registry) = Registry::load(&setup) else {
        return;
    };
    if let Ok(model) = registry.choose(&setup, None) {
        let choices = Choices {
            model: &model,
            thinking: model.clamp("high"),
            session_id: "s",
            session_file: None,
        };
        let _ = registry.entry(&setup, &model, choices.thinking);
        let _ = agent_settings::of(&setup, &choices);
    }
});
