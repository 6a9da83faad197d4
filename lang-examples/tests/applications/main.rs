//! The applications on small checkpoints of our own making.

mod chat;
mod folder;
#[cfg(feature = "hub")]
mod hub;
mod image_classes;
mod prompts;
mod sentence_search;
