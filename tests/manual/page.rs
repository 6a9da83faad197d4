//! Reads a page of the manual into its blocks, links, headings and pieces of code.

use std::fs;
use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::ROOT;

#[derive(Clone, Default)]
pub struct Page {
    /// From the root of the checkout.
    pub path: String,
    pub blocks: Vec<Block>,
    /// The targets of its links and images.
    pub links: Vec<String>,
    pub headings: Vec<String>,
    /// What stands between backticks in its prose.
    pub code_spans: Vec<String>,
}

#[derive(Clone)]
pub struct Block {
    pub line: usize,
    pub language: String,
    pub mark: Option<Mark>,
    pub text: String,
}

/// The HTML comment before a block. docs/testing.md says what each means.
#[derive(Clone)]
pub enum Mark {
    Skip(String),
    File(String),
    Excerpt(String),
    InputOf(String),
    OutputOf(String),
    Output,
    NumbersVary,
}

impl Mark {
    fn parse(html: &str) -> Option<Self> {
        let comment = html.trim().strip_prefix("<!--")?.strip_suffix("-->")?.trim();
        let (word, detail) = comment.split_once(": ").unwrap_or((comment, ""));
        Some(match word {
            "skip" if !detail.is_empty() => Mark::Skip(detail.into()),
            "file" => Mark::File(detail.into()),
            "excerpt" => Mark::Excerpt(detail.into()),
            "input of" => Mark::InputOf(detail.into()),
            "output of" => Mark::OutputOf(detail.into()),
            "output" => Mark::Output,
            "numbers vary" => Mark::NumbersVary,
            _ => panic!("`{comment}` is no mark of a block; docs/testing.md lists them"),
        })
    }
}

impl Page {
    pub fn all() -> Vec<Self> {
        let mut paths = vec!["README.md".to_string(), "lang-examples/README.md".to_string()];
        for entry in fs::read_dir(Path::new(ROOT).join("docs")).unwrap() {
            paths.push(format!("docs/{}", entry.unwrap().file_name().display()));
        }
        paths.retain(|path| path.ends_with(".md"));
        paths.sort();
        paths.iter().map(|path| Self::open(path)).collect()
    }

    pub fn open(path: &str) -> Self {
        Self::parse(path, &fs::read_to_string(Path::new(ROOT).join(path)).unwrap())
    }

    pub fn parse(path: &str, markdown: &str) -> Self {
        let mut page = Self { path: path.into(), ..Self::default() };
        let mut mark = None;
        let mut events = Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter();
        while let Some((event, bytes)) = events.next() {
            let mut text_until = |end: TagEnd| {
                let mut text = String::new();
                for (event, _) in events.by_ref().take_while(|(event, _)| *event != Event::End(end)) {
                    if let Event::Text(part) | Event::Code(part) = event {
                        text.push_str(&part);
                    }
                }
                text
            };
            match event {
                Event::Html(html) => mark = Mark::parse(&html),
                Event::Start(Tag::CodeBlock(kind)) => page.blocks.push(Block {
                    line: markdown[..bytes.start].lines().count() + 1,
                    language: match kind {
                        CodeBlockKind::Fenced(language) => language.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    },
                    mark: mark.take(),
                    text: text_until(TagEnd::CodeBlock),
                }),
                Event::Start(Tag::Heading { level, .. }) => {
                    page.headings.push(text_until(TagEnd::Heading(level)))
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Code(code) => page.code_spans.push(code.into_string()),
                _ => {}
            }
        }
        page
    }
}
