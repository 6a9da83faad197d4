//! The messages so far, and how the checkpoint's chat template writes them as a prompt.

use serde_json::{Map, Value, json};

use crate::{Checkpoint, Result, template};

/// A chat with one model.
pub struct Conversation {
    template: String,
    /// What the template sees: `messages`, and the special tokens.
    context: Value,
}

impl Conversation {
    /// One without messages so far.
    pub fn new(checkpoint: &Checkpoint<'_>) -> Result<Self> {
        let mut settings: Map<String, Value> =
            checkpoint.optional_json("tokenizer_config.json")?.unwrap_or_default();
        // Older checkpoints have their special tokens in a file of their own.
        if !settings.contains_key("added_tokens_decoder") {
            settings.extend(
                checkpoint.optional_json::<Map<_, _>>("special_tokens_map.json")?.unwrap_or_default(),
            );
        }
        let template = checkpoint
            .text("chat_template.jinja")?
            .or_else(|| default_template(settings.get("chat_template")?))
            .ok_or("the model has no default chat template; --raw continues a text without one")?;

        let mut context =
            json!({ "messages": [], "add_generation_prompt": true, "tools": null, "documents": null });
        for (name, token) in settings.iter().filter(|(name, _)| name.ends_with("_token")) {
            // A null one stays undefined, which a template writes as nothing.
            if let Some(text) = token.get("content").unwrap_or(token).as_str() {
                context[name] = text.into();
            }
        }
        Ok(Self { template, context })
    }

    /// Adds a message of the `user` or the `assistant`.
    pub fn add(&mut self, role: &str, content: &str) {
        let messages = self.context["messages"].as_array_mut().expect("it was made as a list");
        messages.push(json!({ "role": role, "content": content }));
    }

    /// The text that the assistant's next message continues.
    pub fn prompt(&self) -> Result<String> {
        Ok(template::render(&self.template, &self.context)
            .map_err(|error| format!("the chat template: {error}"))?)
    }
}

/// The setting is a template, or a list of named ones.
fn default_template(setting: &Value) -> Option<String> {
    let template = match setting.as_array() {
        Some(list) => &list.iter().find(|entry| entry["name"] == "default")?["template"],
        None => setting,
    };
    template.as_str().map(String::from)
}
