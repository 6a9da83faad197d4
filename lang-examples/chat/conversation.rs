//! The messages so far, and how the checkpoint's chat template writes them as a prompt.

use lang_examples::{Checkpoint, Result};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Value, json};

pub struct Conversation {
    template: String,
    /// What the template sees: `messages`, and the special tokens.
    context: Value,
}

impl Conversation {
    pub fn new(checkpoint: &Checkpoint<'_>) -> Result<Self> {
        let settings: Value = checkpoint.optional_json("tokenizer_config.json")?.unwrap_or_default();
        let template = match settings["chat_template"].as_str() {
            Some(template) => template.into(),
            None => checkpoint
                .text("chat_template.jinja")?
                .ok_or("the model has no chat template; --raw continues a text without one")?,
        };
        let mut context = json!({ "messages": [], "add_generation_prompt": true });
        for name in ["bos_token", "eos_token"] {
            context[name] = settings[name].get("content").unwrap_or(&settings[name]).clone();
        }
        Ok(Self { template, context })
    }

    pub fn add(&mut self, role: &str, content: &str) {
        let messages = self.context["messages"].as_array_mut().expect("it was made as a list");
        messages.push(json!({ "role": role, "content": content }));
    }

    /// The text that the assistant's next message continues.
    pub fn prompt(&self) -> Result<String> {
        // These are the settings of transformers, for which templates are written.
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |why: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, why))
        });
        Ok(jinja
            .render_str(&self.template, &self.context)
            .map_err(|error| format!("the chat template: {error}"))?)
    }
}
