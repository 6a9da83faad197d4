//! Rust's token trees as one flat list, with doc comments set aside.

use std::collections::BTreeMap;
use std::fmt;

use proc_macro2::{Delimiter, Group, Spacing, Span, TokenStream, TokenTree};

use crate::report::Mistake;

/// The longest name or literal, in bytes.
const MAX_TOKEN_BYTES: usize = 256;
/// Each takes over a hundred bytes by the time that it is code.
const MAX_TOKENS: usize = 1 << 22;

pub(crate) enum Kind {
    Word(String),
    Literal(proc_macro2::Literal),
    /// A bracket, or one character of an operator, and whether the next mark follows with no space.
    Mark(char, Spacing),
}

pub(crate) struct Token {
    pub kind: Kind,
    pub span: Span,
}

#[derive(Default)]
pub(crate) struct Tokens {
    pub list: Vec<Token>,
    /// The lines of the doc comment before the token at each position.
    pub docs: BTreeMap<usize, Vec<String>>,
}

fn too_many_tokens() -> String {
    format!("the text is above the limit of {MAX_TOKENS} tokens")
}

pub(crate) fn lex(text: &str) -> Result<TokenStream, Mistake> {
    // The lexer takes seconds and gigabytes for a text of nothing but marks.
    if text.bytes().filter(|byte| byte.is_ascii_punctuation() && !b"_.".contains(byte)).count() > MAX_TOKENS {
        return Err(Mistake::general(too_many_tokens()));
    }
    text.parse().map_err(|error: proc_macro2::LexError| {
        let start = error.span().start();
        let line = text.lines().nth(start.line.saturating_sub(1)).unwrap_or_default();
        let message = match line.chars().nth(start.column).unwrap_or(' ') {
            bracket @ ('(' | '[' | '{') => format!("this `{bracket}` is never closed"),
            bracket @ (')' | ']' | '}') => format!("this `{bracket}` does not match the last open bracket"),
            '/' | '"' => "this comment or string does not end properly".into(),
            other => format!("cannot read the text from {other:?} on"),
        };
        Mistake::at(error.span(), message)
    })
}

impl Tokens {
    pub fn new(stream: TokenStream) -> Result<Self, Mistake> {
        let mut tokens = Self::default();
        let mut open = vec![(stream.into_iter().peekable(), None)];
        while let Some((trees, closing)) = open.last_mut() {
            let Some(tree) = trees.next() else {
                tokens.list.extend(closing.take());
                open.pop();
                continue;
            };
            let span = tree.span();
            if tokens.list.len() >= MAX_TOKENS {
                return Err(Mistake::at(span, too_many_tokens()));
            }
            let kind = match tree {
                TokenTree::Punct(mark) if mark.as_char() == '#' => {
                    let inner =
                        trees.next_if(|next| matches!(next, TokenTree::Punct(mark) if mark.as_char() == '!'));
                    let line = trees.next().and_then(doc_line);
                    let line =
                        line.ok_or_else(|| Mistake::at(span, "unexpected `#`; a comment starts with `//`"))?;
                    tokens.docs.entry(tokens.list.len()).or_default().extend(inner.is_none().then_some(line));
                    continue;
                }
                TokenTree::Group(group) => {
                    let bracket = |letter, span| Token { kind: Kind::Mark(letter, Spacing::Alone), span };
                    let pair = brackets(&group);
                    tokens.list.extend(pair.map(|[opening, _]| bracket(opening, group.span_open())));
                    let closing = pair.map(|[_, closing]| bracket(closing, group.span_close()));
                    let stream = group.stream();
                    // While the group shares its stream, iterating would copy it.
                    drop(group);
                    open.push((stream.into_iter().peekable(), closing));
                    continue;
                }
                TokenTree::Punct(mark) => Kind::Mark(mark.as_char(), mark.spacing()),
                TokenTree::Ident(word) => Kind::Word(word.to_string().trim_start_matches("r#").into()),
                TokenTree::Literal(literal) => Kind::Literal(literal),
            };
            if !matches!(kind, Kind::Mark(..)) && kind.to_string().len() > MAX_TOKEN_BYTES {
                return Err(Mistake::at(span, format!("this is above the limit of {MAX_TOKEN_BYTES} bytes")));
            }
            tokens.list.push(Token { kind, span });
        }
        Ok(tokens)
    }
}

fn brackets(group: &Group) -> Option<[char; 2]> {
    match group.delimiter() {
        Delimiter::Brace => Some(['{', '}']),
        Delimiter::Bracket => Some(['[', ']']),
        Delimiter::Parenthesis => Some(['(', ')']),
        // A `macro_rules!` fragment. An expression must stay together; a name or `pub(..)` needs no brackets.
        Delimiter::None => {
            let mut trees = group.stream().into_iter();
            let is_visibility = matches!(trees.next(), Some(TokenTree::Ident(word)) if word == "pub");
            (!is_visibility && trees.next().is_some()).then_some(['(', ')'])
        }
    }
}

/// The text of `[doc = "..."]`, which is what a lexer makes of a doc comment.
fn doc_line(attribute: TokenTree) -> Option<String> {
    let TokenTree::Group(group) = attribute else { return None };
    // The time to parse a number grows with the square of its length.
    let is_string = |literal: &proc_macro2::Literal| literal.to_string().starts_with(['"', 'r']);
    match Vec::from_iter(group.stream()).as_slice() {
        [TokenTree::Ident(name), _, TokenTree::Literal(line)] if name == "doc" && is_string(line) => {
            match syn::Lit::new(line.clone()) {
                syn::Lit::Str(line) => Some(line.value()),
                _ => None,
            }
        }
        _ => None,
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Kind::Word(word) => word.fmt(f),
            Kind::Literal(literal) => literal.fmt(f),
            Kind::Mark(mark, _) => mark.fmt(f),
        }
    }
}

impl Tokens {
    /// Text that has these tokens, and for each of its lines, the line on which they stood.
    pub fn text(&self) -> (String, Vec<u32>) {
        let (mut text, mut lines, mut is_joined) = (String::new(), Vec::new(), false);
        for Token { kind, span } in &self.list {
            let line = span.start().line as u32;
            if !is_joined && lines.last() != Some(&line) {
                text.extend(lines.last().map(|_| '\n'));
                lines.push(line);
            }
            is_joined = matches!(kind, Kind::Mark(_, Spacing::Joint));
            text += &kind.to_string();
            text.extend((!is_joined).then_some(' '));
        }
        (text, lines)
    }
}
