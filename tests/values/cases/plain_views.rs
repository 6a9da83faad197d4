//! Chains of views, against a judge that moves elements by plain loops. The interpreter could not judge these
//! alone, as it evaluates the same simplified index expressions that the compiler does.

use fastrand::Rng;
use wavefuse::{Error, Tensor};
use wavefuse_ir::comma_separated;

use crate::harness::{Rig, seeded, test_name};

const EXTENTS: &[usize] = &[1, 2, 3, 4, 4, 5, 6, 6, 8, 9, 12];
const MAX_ELEMENTS: usize = 3000;
const CHAINS_PER_GRAPH: usize = 4;

#[derive(Clone, Debug, PartialEq)]
struct Array {
    shape: Vec<usize>,
    elements: Vec<i32>,
}

impl Array {
    fn new(shape: Vec<usize>, element: impl Fn(Vec<usize>) -> i32) -> Self {
        let index = |mut position: usize| {
            let mut index = vec![0; shape.len()];
            for axis in (0..shape.len()).rev() {
                (index[axis], position) = (position % shape[axis], position / shape[axis]);
            }
            index
        };
        Self {
            elements: (0..shape.iter().product()).map(|position| element(index(position))).collect(),
            shape,
        }
    }

    fn at(&self, index: &[usize]) -> i32 {
        self.elements[index.iter().zip(&self.shape).fold(0, |position, (at, extent)| position * extent + at)]
    }

    /// The slices at these positions along an axis, with `fill` for those outside it.
    fn take(&self, axis: usize, positions: impl Iterator<Item = i64>, fill: i32) -> Self {
        let (positions, mut shape) = (Vec::from_iter(positions), self.shape.clone());
        shape[axis] = positions.len();
        Self::new(shape, |mut index| {
            index[axis] = positions[index[axis]] as usize;
            if index[axis] < self.shape[axis] { self.at(&index) } else { fill }
        })
    }

    fn reshaped(&self, shape: Vec<usize>) -> Option<Self> {
        (shape.iter().product::<usize>() == self.elements.len()).then(|| Self { shape, ..self.clone() })
    }
}

/// A step as text on `y`, and what it gives for an array, if it is defined for that.
type Step = (String, Box<dyn Fn(&Array) -> Option<Array>>);

/// The same, given the extent of the step's axis too.
type Along = dyn Fn(&Array, i64) -> Option<Array>;

fn step(random: &mut Rng, rank: usize) -> Step {
    let (axis, other) = (random.usize(..rank), random.usize(..rank));
    let (a, b, small) = (random.i64(-4..6), random.i64(-4..6), random.usize(2..5));
    let extents = |axes: &[usize]| comma_separated(axes.iter().map(|axis| format!("y.shape[{axis}]")));
    let (all, skipped) = (Vec::from_iter(0..rank), ":, ".repeat(axis));
    let mut order = all.clone();
    random.shuffle(&mut order);
    let step = |text: String, apply: Box<Along>| -> Step {
        (text, Box::new(move |y| apply(y, y.shape[axis] as i64)))
    };
    match random.u32(..11) {
        0 | 1 => step(
            format!("permute(y, [{}])", comma_separated(&order)),
            Box::new(move |y, _| {
                Some(Array::new(order.iter().map(|&axis| y.shape[axis]).collect(), |index| {
                    let mut source = index.clone();
                    order.iter().zip(index).for_each(|(&axis, at)| source[axis] = at);
                    y.at(&source)
                }))
            }),
        ),
        2 => step(
            format!("reshape(y, [{}])", extents(&order)),
            Box::new(move |y, _| y.reshaped(order.iter().map(|&axis| y.shape[axis]).collect())),
        ),
        3 => {
            let (first, last) = (axis.min(other), axis.max(other));
            let merged = move |shape: &[usize]| {
                [&shape[..first], &[shape[first..=last].iter().product()], &shape[last + 1..]].concat()
            };
            step(format!("flatten(y, {first}, {last})"), Box::new(move |y, _| y.reshaped(merged(&y.shape))))
        }
        4 => {
            let (is_first, mut texts) =
                (random.bool(), Vec::from_iter(all.iter().map(|&axis| extents(&[axis]))));
            texts[axis] += &format!(" / {small}");
            texts.insert(axis + usize::from(!is_first), small.to_string());
            let split = move |y: &Array, _| {
                let mut shape = y.shape.clone();
                shape[axis] /= small;
                shape.insert(axis + usize::from(!is_first), small);
                y.reshaped(shape)
            };
            step(format!("reshape(y, [{}])", texts.join(", ")), Box::new(split))
        }
        5 | 6 => {
            let stride = random.choice([1, 1, 2, 3, -1, -1, -2, -3_i64]).unwrap();
            let ends = [a, b].map(|end| Some(end).filter(|_| random.u32(..3) == 0));
            let [start, end] = ends.map(|end| end.map(|end| end.to_string()).unwrap_or_default());
            let slice = move |y: &Array, n: i64| {
                let (low, high) = if stride > 0 { (0, n) } else { (-1, n - 1) };
                let place = |end: i64| (if end < 0 { end + n } else { end }).clamp(low, high);
                let start = ends[0].map_or(if stride > 0 { low } else { high }, place);
                let end = ends[1].map_or(if stride > 0 { high } else { low }, place);
                let positions = (0..).map(|count| start + count * stride);
                Some(y.take(axis, positions.take_while(|at| (end - at) * stride > 0), 0))
            };
            step(format!("y[{skipped}{start}:{end}:{stride}]"), Box::new(slice))
        }
        7 => {
            let (before, after, fill) = (a.max(-1), b.max(-1), -random.i32(1..100));
            let pad = move |y: &Array, n| (n >= 2).then(|| y.take(axis, -before..n + after, fill));
            step(format!("pad(y, ({before}, {after}), {fill}, axis = {axis})"), Box::new(pad))
        }
        8 => {
            let mode = random.choice(["edge", "wrap", "reflect"]).unwrap();
            let inside = move |mut at: i64, n: i64| {
                while !(0..n).contains(&at) {
                    at = match mode {
                        "wrap" => at - at.signum() * n,
                        "reflect" if n > 1 => (if at < 0 { 0 } else { 2 * (n - 1) }) - at,
                        _ => at.clamp(0, n - 1),
                    };
                }
                at
            };
            let (before, after) = (a.abs(), b.abs());
            let pad = move |y: &Array, n| {
                (n > 0).then(|| y.take(axis, (-before..n + after).map(|at| inside(at, n)), 0))
            };
            step(format!("pad(y, ({before}, {after}), axis = {axis}, mode = {mode:?})"), Box::new(pad))
        }
        9 => step(
            format!("concat([flip(y, {axis}), y[{skipped}::2]], {axis})"),
            Box::new(move |y, n| Some(y.take(axis, (0..n).rev().chain((0..n).step_by(2)), 0))),
        ),
        _ => {
            let mut texts = Vec::from_iter(all.iter().map(|&axis| extents(&[axis])));
            texts.insert(axis, small.to_string());
            let repeat = move |y: &Array, _| {
                let shape = [&y.shape[..axis], &[1], &y.shape[axis..]].concat();
                Some(y.reshaped(shape)?.take(axis, std::iter::repeat_n(0, small), 0))
            };
            step(format!("broadcast(unsqueeze(y, {axis}), [{}])", texts.join(", ")), Box::new(repeat))
        }
    }
}

/// An expression on `x`, and what it gives for each of the inputs. It is defined for the first.
fn chain(random: &mut Rng, inputs: &[Array]) -> (String, Vec<Option<Array>>) {
    let (mut text, mut arrays) =
        ("{ let y = x; ".to_owned(), Vec::from_iter(inputs.iter().cloned().map(Some)));
    for _ in 0..random.usize(2..9) {
        let (statement, apply) = step(random, arrays[0].as_ref().unwrap().shape.len());
        let next = Vec::from_iter(arrays.iter().map(|array| apply(array.as_ref()?)));
        if next[0]
            .as_ref()
            .is_some_and(|y| (1..MAX_ELEMENTS).contains(&y.elements.len()) && y.shape.len() < 6)
        {
            (text, arrays) = (format!("{text}let y = {statement}; "), next);
        }
    }
    (text + "y }", arrays)
}

pub fn chains_of_views(on: &Rig) {
    let random = &mut seeded(test_name());
    let graphs = if on.is_reference() {
        1000
    } else if on.is_cpu() {
        30
    } else {
        4
    };
    let (mut compared, mut refused) = (0, 0);
    for _ in 0..graphs {
        let is_symbolic = Vec::from_iter((0..random.usize(1..4)).map(|_| random.u32(..3) == 0));
        let mut shapes = vec![Vec::from_iter(is_symbolic.iter().map(|_| *random.choice(EXTENTS).unwrap()))];
        for _ in 0..if is_symbolic.contains(&true) { 3 } else { 0 } {
            let extents = shapes[0].iter().zip(&is_symbolic);
            shapes.push(
                extents.map(|(&extent, &varies)| if varies { random.usize(..14) } else { extent }).collect(),
            );
        }
        let array = |shape: &Vec<usize>| Array {
            shape: shape.clone(),
            elements: (1..=shape.iter().product::<usize>() as i32).collect(),
        };
        let inputs = Vec::from_iter(shapes.iter().map(array));
        let (texts, results): (Vec<_>, Vec<_>) =
            (0..CHAINS_PER_GRAPH).map(|_| chain(random, &inputs)).unzip();
        let extent =
            |axis: usize| if is_symbolic[axis] { format!("n{axis}") } else { shapes[0][axis].to_string() };
        let text = format!(
            "pub fn f(x: i32[{}]) {{ (\n{}\n) }}",
            comma_separated((0..is_symbolic.len()).map(extent)),
            texts.join(",\n")
        );
        let model = on.compile(&text);
        for (run, input) in inputs.iter().enumerate() {
            let outputs = match model.run([&Tensor::new(&input.shape, &input.elements).unwrap()]) {
                // A slice of a symbolic axis is not clamped, but must lie inside.
                Err(Error::Input(_)) if inputs.len() > 1 => {
                    refused += 1;
                    continue;
                }
                outputs => outputs.unwrap(),
            };
            for (number, (output, right)) in outputs.iter().zip(&results).enumerate() {
                let Some(right) = &right[run] else { continue };
                let found =
                    Array { shape: output.shape().into(), elements: output.as_slice().unwrap().into() };
                assert_eq!(found, *right, "output {number} for {:?} of\n{text}", input.shape);
                compared += 1;
            }
        }
    }
    assert!(
        compared >= graphs * CHAINS_PER_GRAPH / 2,
        "{compared} results were compared, and {refused} runs refused"
    );
}
