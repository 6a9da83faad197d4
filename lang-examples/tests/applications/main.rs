//! The applications on small checkpoints of our own making.

mod chat;
mod folder;
mod image_classes;
mod prompts;
mod sentence_search;

#[path = "../../chat/conversation.rs"]
mod conversation;
#[path = "../../sentence-search/model.rs"]
mod minilm;
#[path = "../../image-classes/model.rs"]
mod resnet;
#[path = "../../chat/template.rs"]
mod template;
