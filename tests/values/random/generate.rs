//! From a seed to a graph. Each step takes earlier values where they fit and new inputs where none does, and is
//! kept if the language accepts it and the graph stays small.

use std::collections::BTreeMap;

use fastrand::Rng;
use wavefuse_ir::DType::{self, *};
use wavefuse_ir::{Bindings, Expr, Graph, Op, TensorType, comma_separated};

use super::draft::{Definition, Draft, Value, accepts, with_words};
use super::steps::{DELICATE_TOPICS, Step, TOPICS};
use super::trial::{Mode, Setup};
use crate::harness::Data;

const SYMBOLS: [&str; 2] = ["m", "n"];
const SHORT: &[i64] = &[1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12];
/// Around the widths of vectors, waves and tiles.
const MEDIUM: &[i64] = &[13, 15, 16, 16, 17, 24, 31, 32, 32, 33, 40, 48, 63, 64, 64, 65, 72];
/// Around those of workgroups, and of the rows that they hold.
const LONG: &[i64] = &[96, 127, 128, 129, 200, 255, 256, 257, 384, 511, 512, 513, 1023, 1024, 1025, 2050];
/// The sides of matrices that maps take by patches, and lengths from which rows and depths are split.
const WIDE: &[i64] = &[258, 259, 260, 264, 272];
const DEEP: &[i64] = &[4104, 5001, 16_384, 17_001, 33_000, 131_080];
const DTYPES: &[DType] = &[
    F32, F32, F32, F32, F32, F16, F16, F16, BF16, BF16, F64, I32, I32, I32, I64, I8, U8, I16, U16, U32, U64,
    Bool,
];
/// The elements of all nodes in one run: of most graphs, and of the one in `LARGE_EVERY` that is large.
const MAX_WORK: [i64; 2] = [40_000, 900_000];
const LARGE_EVERY: u32 = 60;
/// Each is that of one graph in 16. The other graphs have the default rules.
const MODES: &[Mode] = &[Mode::Exact, Mode::Plain, Mode::Stored, Mode::Reassociate, Mode::Reassociate];
const ORDINARY_DATA: &[Data] = &[Data::Random, Data::Random, Data::Small, Data::Small, Data::Sprinkled];
/// On these, a step in another order or type gives a very different result.
pub const TRYING_DATA: &[Data] = &[Data::Extreme, Data::Cancelling, Data::Constant, Data::Ties, Data::Whole];
const ATTEMPTS: usize = 5;

pub fn generate(seed: u64) -> Draft {
    let mut random = Rng::with_seed(seed);
    let is_large = random.u32(..LARGE_EVERY) == 0;
    // With few extents and types in one graph, more values fit each other.
    let classes = match random.u32(..10) {
        0..5 if is_large => [WIDE, WIDE, WIDE, SHORT],
        _ if is_large => [DEEP, DEEP, SHORT, SHORT],
        0..3 => [SHORT; 4],
        3..8 => [MEDIUM, MEDIUM, SHORT, SHORT],
        _ => [LONG, MEDIUM, SHORT, SHORT],
    };
    let sizes = classes.map(|class| pick(&mut random, class));
    let mut extents = sizes.map(Expr::from);
    let mut first_run = Bindings::new();
    for (symbol, place) in SYMBOLS.into_iter().zip([0, 2]).take(pick(&mut random, &[0, 0, 0, 0, 1, 2])) {
        let place = place + random.usize(..2);
        extents[place] = Expr::symbol(symbol);
        first_run.insert(symbol.into(), sizes[place]);
    }
    let mode = MODES.get(random.usize(..16)).copied().unwrap_or_default();
    // On the other data, `reassociate` may lose every digit, so no bound would hold.
    let is_ordinary = mode == Mode::Reassociate || random.bool();
    let data = pick(&mut random, if is_ordinary { ORDINARY_DATA } else { TRYING_DATA });
    let setup = Setup { data, mode, runs: vec![first_run] };
    let mut generator = Generator {
        draft: Draft { values: Vec::new(), outputs: Vec::new(), setup },
        dtypes: [(); 2].map(|()| pick(&mut random, DTYPES)),
        max_work: MAX_WORK[usize::from(is_large)],
        min_work: if is_large { 1 << 17 } else { 0 },
        extents,
        random,
    };
    let most = if generator.one_in(10) { 16 } else { 8 };
    let steps = generator.random.usize(if is_large { 1..5 } else { 2..most });
    // The first step is tried until one fits, at the last with a graph of any size.
    let first = (0..).find_map(|tries| {
        generator.min_work *= i64::from(tries < 20);
        generator.grow()
    });
    let graph = (1..steps).fold(first.unwrap(), |graph, _| generator.grow().unwrap_or(graph));
    generator.finish(&graph)
}

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

/// The elements of all nodes, of which a product's multiply-adds count as a sixteenth.
fn work(graph: &Graph, sizes: &Bindings) -> i64 {
    let of_node = |node: &wavefuse_ir::Node| {
        let depth = match node.op {
            Op::Contract { left, .. } => graph[left].ty.shape.last().unwrap().evaluate(sizes),
            _ => 0,
        };
        node.ty.elements().evaluate(sizes).saturating_mul(1 + depth / 16)
    };
    graph.nodes().map(|(_, node)| of_node(node)).fold(0, i64::saturating_add)
}

struct Generator {
    random: Rng,
    draft: Draft,
    extents: [Expr; 4],
    dtypes: [DType; 2],
    min_work: i64,
    max_work: i64,
}

/// One of a step's operands.
struct Pattern<'a> {
    name: &'a str,
    is_weight: bool,
    kind: &'a str,
    axes: Vec<&'a str>,
    may_broadcast: bool,
}

/// The extents that each name in a step's shapes has so far.
type Extents = BTreeMap<String, Vec<Expr>>;

impl<'a> Pattern<'a> {
    fn all(operands: &'a str) -> Vec<Self> {
        let mut patterns: Vec<Self> = Vec::new();
        for piece in operands.split(']') {
            patterns.last_mut().into_iter().for_each(|last| last.may_broadcast = piece.starts_with('?'));
            let Some((name, ty)) = piece.trim_start_matches(['?', ',', ' ']).split_once(": ") else { break };
            let (kind, axes) = ty.split_once('[').unwrap();
            patterns.push(Self {
                name: name.trim_start_matches("weight "),
                is_weight: name.starts_with("weight "),
                kind,
                axes: axes.split(", ").filter(|axis| !axis.is_empty()).collect(),
                may_broadcast: false,
            });
        }
        patterns
    }

    /// The extents once `shape` is this operand's, if it can be.
    fn unify(&self, shape: &[Expr], known: &Extents) -> Option<Extents> {
        let (mut known, mut rest) = (known.clone(), shape);
        for &axis in &self.axes {
            let count = if axis == ".." { (shape.len() + 1).checked_sub(self.axes.len())? } else { 1 };
            let own;
            (own, rest) = rest.split_at_checked(count)?;
            let literal = axis.parse::<i64>().map(|extent| vec![extent.into()]);
            (known.entry(axis.into()).or_insert(literal.unwrap_or(own.to_vec())) == own).then_some(())?;
        }
        rest.is_empty().then_some(known)
    }

    fn admits(&self, dtype: DType) -> bool {
        match self.kind {
            "T" => true,
            "N" => dtype != Bool,
            "F" => dtype.is_float(),
            "I" | "J" => dtype.is_integer(),
            "B" => !dtype.is_float(),
            name => dtype.name() == name,
        }
    }
}

impl Generator {
    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    /// Tries to add one step of some topic, and gives the graph with it.
    fn grow(&mut self) -> Option<Graph> {
        let shares = Vec::from_iter(TOPICS.iter().flat_map(|&(share, steps)| vec![steps; share as usize]));
        // Trying data does most in a first step, which gets it before any other has rounded it.
        let is_delicate =
            self.draft.values.is_empty() && TRYING_DATA.contains(&self.draft.setup.data) && !self.one_in(3);
        let steps = pick(&mut self.random, if is_delicate { DELICATE_TOPICS } else { &shares });
        let (step, length) = (pick(&mut self.random, steps), self.draft.values.len());
        (0..ATTEMPTS).find_map(|_| {
            self.add_step(step);
            let graph = self.draft.infer_types().filter(|graph| self.suits(graph, &self.draft.setup.runs[0]));
            let graph = graph.filter(|graph| work(graph, &self.draft.setup.runs[0]) >= self.min_work);
            if graph.is_none() {
                self.draft.values.truncate(length);
            }
            graph
        })
    }

    fn suits(&self, graph: &Graph, sizes: &Bindings) -> bool {
        accepts(graph, sizes) && work(graph, sizes) <= self.max_work
    }

    /// Chooses the outputs, and further sizes for the symbols.
    fn finish(mut self, graph: &Graph) -> Draft {
        for value in self.draft.values.clone() {
            let is_used = self.draft.values.iter().any(|user| user.words().any(|word| word == value.name));
            let is_input = matches!(value.definition, Definition::Input { .. });
            if self.one_in(if is_input { 40 } else { 8 }) || !(is_used || is_input) {
                self.draft.outputs.push(value.name);
            }
        }
        for _ in 0..6 {
            let mut sizes = self.draft.setup.runs[0].clone();
            for size in sizes.values_mut() {
                let class = pick(&mut self.random, &[&[0, 1][..], SHORT, SHORT, MEDIUM, MEDIUM, LONG]);
                *size = pick(&mut self.random, class);
            }
            let runs = &self.draft.setup.runs;
            if runs.len() < 3 && !runs.contains(&sizes) && self.suits(graph, &sizes) {
                self.draft.setup.runs.push(sizes);
            }
        }
        self.draft
    }

    /// The text with one alternative of each `{a|b}`.
    fn choose(&mut self, text: &str) -> String {
        let mut text = text.to_owned();
        while let Some(start) = text.rfind('{') {
            let end = start + text[start..].find('}').unwrap();
            let chosen = pick(&mut self.random, &Vec::from_iter(text[start + 1..end].split('|'))).to_owned();
            text.replace_range(start..=end, &chosen);
        }
        text
    }

    fn add_step(&mut self, (operands, body): Step) {
        let (operands, body) = (self.choose(operands), self.choose(body));
        let (mut extents, mut names, mut first) = (Extents::new(), BTreeMap::new(), None::<TensorType>);
        for pattern in Pattern::all(&operands) {
            let operand = self.operand(&pattern, first.as_ref(), &mut extents);
            first.get_or_insert(operand.ty);
            names.insert(pattern.name.to_owned(), operand.name);
        }
        let first = first.unwrap();
        names.insert("T".into(), first.dtype.to_string());
        for (name, extents) in extents.iter().filter(|(name, _)| name.starts_with(char::is_alphabetic)) {
            let is_word = extents[0].as_constant().is_some() || extents[0].as_symbol().is_some();
            let text = if is_word { extents[0].to_string() } else { format!("({})", extents[0]) };
            names.entry(name.clone()).or_insert(text);
        }
        let axis = self.random.usize(..first.rank().max(1)).to_string();
        let body = body.replace('#', &axis).replace('$', pick(&mut self.random, DTYPES).name());
        for statement in body.split("; ") {
            let named = statement.split_once(" = ").filter(|(name, _)| name.len() == 1);
            let text = with_words(named.map_or(statement, |(_, text)| text), |word| names.get(word).cloned());
            let value = self.define(Definition::Statement(text), first.clone());
            names.extend(named.map(|(name, _)| (name.to_owned(), value.name)));
        }
    }

    fn define(&mut self, definition: Definition, ty: TensorType) -> Value {
        let value = Value { name: format!("v{}", self.draft.values.len()), definition, ty };
        self.draft.values.push(value.clone());
        value
    }

    /// An earlier value that fits the pattern, cast if it must be, or a new one.
    fn operand(&mut self, pattern: &Pattern<'_>, first: Option<&TensorType>, extents: &mut Extents) -> Value {
        let fitting =
            self.draft.values.iter().filter(|value| pattern.unify(&value.ty.shape, extents).is_some());
        let fitting = Vec::from_iter(fitting.cloned());
        let is_new = pattern.is_weight || self.one_in(if first.is_some() { 2 } else { 16 });
        // A step mostly goes on from the latest result, so that there are chains to fuse.
        let earlier = match first.is_none() && !self.one_in(4) {
            true => fitting.last().cloned(),
            false => self.random.choice(fitting),
        };
        let earlier = earlier.filter(|_| !is_new);
        let own = first.filter(|_| pattern.kind.len() == 1 && pattern.kind != "J").map(|first| first.dtype);
        self.random.shuffle(&mut self.dtypes);
        let indices =
            (pattern.kind == "J").then(|| pick(&mut self.random, &[I32, I32, I64, I64, I16, U8, U32]));
        let mut dtypes = (own.into_iter().chain(earlier.as_ref().map(|value| value.ty.dtype)).chain(indices))
            .chain(self.dtypes)
            .chain(std::iter::repeat_with(|| pick(&mut self.random, DTYPES)));
        let dtype = dtypes.find(|&dtype| pattern.admits(dtype)).unwrap();
        let Some(earlier) = earlier else {
            let shape = self.new_shape(pattern, extents);
            return self.source(TensorType::new(dtype, shape), pattern.is_weight);
        };
        *extents = pattern.unify(&earlier.ty.shape, extents).unwrap();
        if earlier.ty.dtype == dtype {
            return earlier;
        }
        let cast = Definition::Statement(format!("{} as {dtype}", earlier.name));
        self.define(cast, TensorType::new(dtype, earlier.ty.shape))
    }

    fn new_shape(&mut self, pattern: &Pattern<'_>, extents: &mut Extents) -> Vec<Expr> {
        let mut shape = Vec::new();
        for &axis in &pattern.axes {
            let rank = pick(&mut self.random, &[0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4_usize]);
            let count = if axis == ".." { rank.saturating_sub(pattern.axes.len() - 1) } else { 1 };
            let mut extent = || match (axis.parse::<i64>(), self.random.u32(..150)) {
                (Ok(literal), _) => literal.into(),
                (_, 0) => 0.into(),
                (_, 1..8) => 1.into(),
                // Images have many axes, and leave room for few long ones.
                (_, 8..90) if pattern.axes.len() > 3 => self.extents[self.random.usize(2..4)].clone(),
                _ => self.extents[self.random.usize(..4)].clone(),
            };
            let fresh = Vec::from_iter((0..count).map(|_| extent()));
            shape.extend_from_slice(extents.entry(axis.into()).or_insert(fresh));
        }
        if pattern.may_broadcast && self.one_in(2) {
            shape.drain(..self.random.usize(..=shape.len()));
            shape.iter_mut().filter(|_| self.random.u32(..3) == 0).for_each(|extent| *extent = 1.into());
        }
        shape
    }

    /// A new value of this type: an input, a weight or a constant, or a view of one.
    fn source(&mut self, ty: TensorType, is_weight: bool) -> Value {
        let (elements, mut stored) = (ty.elements().as_constant(), ty.clone());
        let view = match (self.random.u32(..28), &mut stored.shape[..]) {
            (0..3, [.., rows, columns]) => {
                std::mem::swap(rows, columns);
                ".mT"
            }
            (3, [.., last]) => {
                *last = &*last + 1;
                "[..., 1..]"
            }
            (4, [.., last]) => {
                *last = &*last * 2;
                "[..., ::2]"
            }
            (5, [_, ..]) => "[::-1]",
            (6..9, [_, ..]) if ty.dtype != Bool && matches!(elements, Some(1..=24)) => {
                let elements = comma_separated((0..elements.unwrap()).map(|_| self.random.u8(..5)));
                let text =
                    format!("tensor([{elements}], {}).reshape({})", ty.dtype, comma_separated(&ty.shape));
                return self.define(Definition::Statement(text), ty);
            }
            _ => {
                let is_weight = ty.symbols().is_empty() && (is_weight || self.one_in(4));
                return self.define(Definition::Input { is_weight }, ty);
            }
        };
        let source = self.source(stored, is_weight);
        self.define(Definition::Statement(source.name + view), ty)
    }
}
