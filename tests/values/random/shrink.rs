//! Makes a failing graph smaller for as long as it still fails.

use std::collections::BTreeSet;

use wavefuse_ir::{Bindings, Expr};

use super::draft::{Definition, Draft, accepts, with_words};
use super::trial::Mode;
use crate::harness::Data;

const MAX_TRIALS: usize = 300;

/// The smallest graph that was found to have a `failure`, and that failure.
pub fn shrink(
    mut draft: Draft,
    mut cause: String,
    mut failure: impl FnMut(&Draft) -> Option<String>,
) -> (Draft, String) {
    let mut tried = BTreeSet::from([draft.text()]);
    'smaller: loop {
        let ways = [fewer_runs, fewer_outputs, fewer_statements, smaller_sizes, plainer];
        for mut candidate in ways.iter().flat_map(|way| way(&draft)) {
            candidate.prune();
            let is_valid = |candidate: &mut Draft| {
                let graph = candidate.infer_types();
                graph.is_some_and(|graph| candidate.setup.runs.iter().all(|sizes| accepts(&graph, sizes)))
            };
            if tried.len() <= MAX_TRIALS
                && is_valid(&mut candidate)
                && tried.insert(candidate.text())
                && let Some(found) = failure(&candidate)
            {
                (draft, cause) = (candidate, found);
                continue 'smaller;
            }
        }
        return (draft, cause);
    }
}

fn changed(draft: &Draft, change: impl FnOnce(&mut Draft)) -> Draft {
    let mut draft = draft.clone();
    change(&mut draft);
    draft
}

fn replace_word(draft: &mut Draft, old: &str, new: &str) {
    for value in &mut draft.values {
        if let Definition::Statement(text) = &mut value.definition {
            *text = with_words(text, |word| (word == old).then(|| new.into()));
        }
    }
    draft.outputs.iter_mut().filter(|output| *output == old).for_each(|output| *output = new.into());
}

/// One run, and then with a symbol fixed at its size.
fn fewer_runs(draft: &Draft) -> Vec<Draft> {
    let [sizes] = &draft.setup.runs[..] else {
        let alone = |sizes: &Bindings| changed(draft, |draft| draft.setup.runs = vec![sizes.clone()]);
        return draft.setup.runs.iter().map(alone).collect();
    };
    let fixed = sizes.iter().map(|(symbol, &size)| {
        changed(draft, |draft| {
            let size_of_symbol = Bindings::from([(symbol.clone(), size)]);
            draft.setup.runs[0].remove(symbol);
            draft.values.iter_mut().for_each(|value| value.ty = value.ty.with_symbols(&size_of_symbol));
            replace_word(draft, symbol, &size.to_string());
        })
    });
    fixed.collect()
}

fn fewer_outputs(draft: &Draft) -> Vec<Draft> {
    let statements = draft.values.iter().filter(|value| value.words().next().is_some());
    let alone = statements.map(|value| changed(draft, |draft| draft.outputs = vec![value.name.clone()]));
    let places = (0..draft.outputs.len()).filter(|_| draft.outputs.len() > 1);
    alone.chain(places.map(|place| changed(draft, |draft| _ = draft.outputs.remove(place)))).collect()
}

/// A statement becomes an input, or one of its operands takes its place.
fn fewer_statements(draft: &Draft) -> Vec<Draft> {
    let mut drafts = Vec::new();
    for (place, value) in draft.values.iter().enumerate().rev().filter(|(_, value)| value.words().count() > 0)
    {
        let input = Definition::Input { is_weight: false };
        drafts.push(changed(draft, |draft| draft.values[place].definition = input));
        for operand in value.words().filter(|word| draft.values.iter().any(|value| value.name == *word)) {
            drafts.push(changed(draft, |draft| replace_word(draft, &value.name, operand)));
        }
    }
    drafts
}

fn smaller_sizes(draft: &Draft) -> Vec<Draft> {
    let smaller =
        |size: i64| [1, 2, size / 2, size - 1].into_iter().filter(move |&new| 0 < new && new < size);
    let mut drafts = Vec::new();
    for (symbol, &size) in &draft.setup.runs[0] {
        let resized = |new| changed(draft, |draft| _ = draft.setup.runs[0].insert(symbol.clone(), new));
        drafts.extend(smaller(size).map(resized));
    }
    let inputs = draft.values.iter().filter(|value| matches!(value.definition, Definition::Input { .. }));
    let extents = BTreeSet::from_iter(inputs.flat_map(|value| &value.ty.shape).filter_map(Expr::as_constant));
    for (old, new) in extents.into_iter().rev().flat_map(|old| smaller(old).map(move |new| (old, new))) {
        let in_types = changed(draft, |draft| {
            let extents = draft.values.iter_mut().flat_map(|value| &mut value.ty.shape);
            extents.filter(|extent| **extent == old.into()).for_each(|extent| *extent = new.into());
        });
        let everywhere = changed(&in_types, |draft| replace_word(draft, &old.to_string(), &new.to_string()));
        drafts.extend([everywhere, in_types]);
    }
    drafts
}

fn plainer(draft: &Draft) -> Vec<Draft> {
    let mut drafts = vec![
        changed(draft, |draft| draft.setup.data = Data::Small),
        changed(draft, |draft| draft.setup.mode = Mode::Default),
    ];
    for (place, value) in draft.values.iter().enumerate() {
        if value.definition == (Definition::Input { is_weight: true }) {
            let input = Definition::Input { is_weight: false };
            drafts.push(changed(draft, |draft| draft.values[place].definition = input));
        }
    }
    drafts
}
