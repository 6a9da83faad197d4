//! Normalising an index expression keeps its value and its bounds true, and undoes reshapes.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use wavefuse_ir::Expr;
use wavefuse_ir::index::{Atom, axes, element_count, flatten, unflatten};

/// The values of the symbols `n` and `m`, and seeds for those of four variables.
#[derive(Clone, Debug)]
struct Point {
    symbols: [i64; 2],
    seeds: [i64; 4],
}

impl Point {
    fn value(&self, expr: &Expr) -> i64 {
        expr.evaluate_with(&|leaf| match leaf {
            Atom::Symbol(name) => self.symbols[usize::from(&**name == "m")],
            Atom::Variable(id, extent) => self.seeds[*id as usize] % self.value(extent),
            _ => unreachable!(),
        })
    }
}

#[derive(Clone, Debug)]
enum Tree {
    Leaf(Expr),
    Binary(char, Box<Tree>, Box<Tree>),
}

impl Tree {
    /// The normalised expression, and the value by plain arithmetic.
    fn build(&self, point: &Point) -> (Expr, i64) {
        let (operator, (a, x), (b, y)) = match self {
            Tree::Leaf(leaf) => return (leaf.clone(), point.value(leaf)),
            Tree::Binary(operator, a, b) => (operator, a.build(point), b.build(point)),
        };
        match operator {
            '+' => (a + b, x + y),
            '-' => (a - b, x - y),
            '*' => (a * b, x * y),
            '/' => (a / b, x.div_euclid(y)),
            '%' => (a % b, x.rem_euclid(y)),
            '<' => (a.minimum(b), x.min(y)),
            _ => (a.maximum(b), x.max(y)),
        }
    }
}

fn extent() -> impl Strategy<Value = Expr> {
    let (n, m) = (Expr::symbol("n"), Expr::symbol("m"));
    let symbolic = vec![n.clone(), m.clone(), &n * 4, &n * &m, &n + 1, &n + &m];
    prop_oneof![3 => (1..13_i64).prop_map(Expr::from), 1 => prop::sample::select(symbolic)]
}

/// Each is 1 or more where `n` is at least 3 and `m` at least 5.
fn shrunk_extents() -> [Expr; 4] {
    let (n, m) = (Expr::symbol("n"), Expr::symbol("m"));
    [&n - 2, (&m - 4) * (&n - 1), (&n + 1) / 2 - 1, m / 4 * 4 - 1]
}

fn tree() -> impl Strategy<Value = Tree> {
    tree_over([Expr::from(4), 12.into(), Expr::symbol("n"), Expr::symbol("m") * 2], || extent().boxed())
}

/// The variables have these `extents`, and `extent` gives the factors and divisors.
fn tree_over(extents: [Expr; 4], extent: fn() -> BoxedStrategy<Expr>) -> impl Strategy<Value = Tree> {
    let leaf = prop_oneof![3 => prop::sample::select(axes(&extents)), 1 => (-9..9_i64).prop_map(Expr::from), 1 => extent()];
    let binary = |(operator, a, b)| Tree::Binary(operator, Box::new(a), Box::new(b));
    leaf.prop_map(Tree::Leaf).prop_recursive(5, 24, 2, move |inner| {
        let operators = |all: &str| prop::sample::select(all.chars().collect::<Vec<_>>());
        prop_oneof![
            (operators("+++-<>"), inner.clone(), inner.clone()).prop_map(binary),
            (operators("*/%"), inner, extent().prop_map(Tree::Leaf)).prop_map(binary),
        ]
    })
}

fn point() -> impl Strategy<Value = Point> {
    (prop::array::uniform2(1..8_i64), prop::array::uniform4(0..1000_i64))
        .prop_map(|(symbols, seeds)| Point { symbols, seeds })
}

fn check(tree: &Tree, bound: &Expr, point: &Point) -> Result<(), TestCaseError> {
    let (expr, value) = tree.build(point);
    prop_assert_eq!(point.value(&expr), value, "{}", expr);
    prop_assert_eq!(point.value(&expr.at(&[])), value, "{} rebuilt", expr);
    prop_assert!((expr.low()..=expr.high()).contains(&value), "{}", expr);
    prop_assert!(!expr.is_non_negative() || value >= 0, "{}", expr);
    prop_assert!(!expr.is_below(bound) || value < point.value(bound), "{} < {}", expr, bound);
    Ok(())
}

proptest! {
    #![proptest_config(Config { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn normalising_keeps_values_and_proofs_are_true(tree in tree(), bound in extent(), point in point()) {
        check(&tree, &bound, &point)?;
    }

    #[test]
    fn proofs_are_true_where_extents_have_shrunk(
        tree in tree_over(shrunk_extents(), || prop_oneof![extent(), prop::sample::select(shrunk_extents().to_vec())].boxed()),
        bound in prop::sample::select(shrunk_extents().to_vec()),
        point in point(),
    ) {
        let [n, m] = point.symbols;
        check(&tree, &bound, &Point { symbols: [n + 2, m + 4], ..point })?;
    }
}

#[test]
fn unflattening_undoes_flattening_where_extents_have_shrunk() {
    let [shorter, product, pooled, aligned] = shrunk_extents();
    for [rows, columns] in [[shorter, Expr::symbol("m") - 4], [3.into(), product], [pooled, aligned]] {
        let shape = [Expr::symbol("batch"), rows, columns, 8.into()];
        assert_eq!(unflatten(&flatten(&axes(&shape), &shape), &shape), axes(&shape));
        let of_image = flatten(&axes(&shape), &shape) / element_count(&shape[1..]);
        assert_eq!(of_image, axes(&shape)[0]);
    }
}

#[test]
fn flattening_undoes_unflattening() {
    let (batch, length) = (Expr::symbol("batch"), Expr::symbol("length"));
    let shapes = [
        vec![batch.clone(), length.clone(), 12.into(), 32.into()],
        vec![3.into(), 1.into(), 7.into(), 8.into()],
    ];
    for shape in shapes {
        for width in [1, 4, 8] {
            let position =
                Expr::variable(0, element_count(&shape) / width) * width + Expr::variable(1, width);
            assert_eq!(flatten(&unflatten(&position, &shape), &shape), position);
        }
        assert_eq!(unflatten(&flatten(&axes(&shape), &shape), &shape), axes(&shape));
    }
}

#[test]
fn splitting_heads_leaves_other_axes_alone() {
    let (batch, length) = (Expr::symbol("batch"), Expr::symbol("length"));
    let split = [batch.clone(), length.clone(), 12.into(), 32.into()];
    let index = unflatten(&flatten(&axes(&split), &split), &[batch, length, 384.into()]);
    assert_eq!(format!("{index:?}"), "[#0, #1, 32 * #2 + #3]");
}

#[test]
fn a_negative_dividend_rounds_down() {
    let expr = (Expr::variable(0, 5) * 4 - 9) / 4;
    assert_eq!(expr.to_string(), "#0 - 3");
}

#[test]
fn a_transposed_position_keeps_its_bounds() {
    let shape = [Expr::from(32), 32.into()];
    let mut index = unflatten(&Expr::variable(0, 1024), &shape);
    index.reverse();
    let position = flatten(&index, &shape);
    assert_eq!((position.low(), position.high()), (0, 1023));
}

/// Where a position comes from when a tensor of `shape` is permuted and then flattened.
fn before_permuting(position: &Expr, shape: &[Expr; 3], order: &[usize]) -> Expr {
    let permuted = unflatten(position, &Vec::from_iter(order.iter().map(|&axis| shape[axis].clone())));
    let mut index = permuted.clone();
    order.iter().zip(permuted).for_each(|(&axis, at)| index[axis] = at);
    flatten(&index, shape)
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn chains_of_views_of_large_tensors_do_not_overflow(
        sizes in prop::array::uniform3(2..40_000_i64),
        is_symbolic in any::<bool>(),
        orders in prop::collection::vec(Just(vec![0, 1, 2]).prop_shuffle(), 2..6),
        seed in 0..i64::MAX,
    ) {
        let (point, numbers) = (Point { symbols: [sizes[0], sizes[1]], seeds: [seed; 4] }, sizes.map(Expr::from));
        let shape = if is_symbolic { [Expr::symbol("n"), Expr::symbol("m"), sizes[2].into()] } else { numbers.clone() };
        let position = Expr::variable(0, element_count(&shape));
        let (mut composed, mut value) = (position.clone(), Expr::from(point.value(&position)));
        for order in orders {
            composed = before_permuting(&position, &shape, &order).at(&[composed]);
            value = before_permuting(&value, &numbers, &order);
        }
        prop_assert_eq!(Some(point.value(&composed)), value.as_constant(), "{}", composed);
    }
}
