//! Small programs of the mock's one kernel, and tests of the verifier on them.

use std::sync::Arc;

use wavefuse_ir::program::{Buffer, BufferId, EntryPoint, Executable, Launch, Role, Step};
use wavefuse_ir::{DType, Expr, Parameter, Program, Signature, Tensor, TensorType};

fn vector(length: impl Into<Expr>) -> TensorType {
    TensorType::new(DType::I32, [length])
}

/// `to = from + amount`, for `length` elements. Buffer 0 is the flag.
fn add(from: usize, to: usize, amount: i64, length: impl Into<Expr>) -> Step {
    Step::Launch(Launch {
        kernel: 0,
        grid: [length.into(), 1.into()],
        reads: vec![BufferId(from)],
        writes: vec![BufferId(to), BufferId(0)],
        scalars: vec![amount.into()],
    })
}

fn program(
    inputs: Vec<Parameter>,
    buffers: Vec<(Role, TensorType)>,
    prepare: Vec<Step>,
    steps: Vec<Step>,
) -> Program {
    let outputs = buffers.iter().filter(|(role, _)| matches!(role, Role::Output(_)));
    let outputs = outputs.map(|(_, ty)| parameter("y", ty, false)).collect();
    let flag = (Role::Fault("a sum is negative".into()), TensorType::new(DType::U32, [1]));
    let executable = Executable {
        notes: Default::default(),
        isa: "cpu".into(),
        updates: Vec::new(),
        cpu_features: vec![std::env::consts::ARCH.into()],
        modules: vec![vec![0]],
        kernels: vec![EntryPoint {
            name: "add".into(),
            module: 0,
            workgroup_size: 1,
            launch_shared_bytes: 0,
        }],
        buffers: [flag].into_iter().chain(buffers).map(|(role, ty)| Buffer { role, ty }).collect(),
        prepare,
        steps,
    };
    let signature = Signature { name: "f".into(), inputs, outputs, ..Signature::default() };
    Program { signature, constants: Vec::new(), executables: vec![executable], origins: Default::default() }
}

fn parameter(name: &str, ty: &TensorType, is_weight: bool) -> Parameter {
    Parameter { name: name.into(), ty: ty.clone(), is_weight }
}

/// `y = x + 111`: in four launches through three temporaries from 4 elements up, else in one.
pub fn chain() -> Program {
    let n = &Expr::symbol("n");
    let roles = [Role::Input(0), Role::Output(0), Role::Temporary, Role::Temporary, Role::Temporary];
    let choice = Step::Choose {
        non_negative: n - 4,
        then: vec![add(1, 3, 1, n), add(3, 4, 10, n), add(4, 5, 100, n), add(5, 2, 0, n)],
        otherwise: vec![add(1, 2, 111, n)],
    };
    program(
        vec![parameter("x", &vector(n), false)],
        roles.map(|role| (role, vector(n))).into(),
        vec![],
        vec![choice],
    )
}

/// For the weights `a` and `b` and a constant `c`: `(a + 1, b + 2, c + 3)`, the first two prepared.
pub fn weighted() -> Program {
    let n = &Expr::symbol("n");
    let roles =
        [Role::Input(0), Role::Input(1), Role::Prepared, Role::Prepared, Role::Output(0), Role::Output(1)];
    let buffers = roles.into_iter().map(|role| (role, vector(n)));
    let buffers = buffers.chain([Role::Constant(0), Role::Output(2)].map(|role| (role, vector(2))));
    let program = program(
        ["a", "b"].map(|name| parameter(name, &vector(n), true)).into(),
        buffers.collect(),
        vec![add(1, 3, 1, n), add(2, 4, 2, n)],
        vec![add(3, 5, 0, n), add(4, 6, 0, n), add(7, 8, 3, 2)],
    );
    Program { constants: vec![Arc::new(Tensor::new(&[2], &[70, 80]).unwrap())], ..program }
}

/// `y = w + 0` for a weight that must be one longer than the input `x`.
pub fn dependent_weight() -> Program {
    let (n, longer) = (Expr::symbol("n"), Expr::symbol("n") + 1);
    let inputs = vec![parameter("w", &vector(&longer), true), parameter("x", &vector(n), false)];
    let buffers = [Role::Input(0), Role::Output(0)].map(|role| (role, vector(&longer)));
    program(inputs, buffers.into(), vec![], vec![add(1, 2, 0, longer)])
}

#[test]
fn the_verifier_names_each_broken_rule() {
    let refusal = |mut program: Program, change: &dyn Fn(&mut Executable)| {
        program.verify().unwrap();
        change(&mut program.executables[0]);
        program.verify().unwrap_err().reason
    };
    let with_step = |step: Step| refusal(chain(), &|code| code.steps.push(step.clone()));
    assert_eq!(with_step(add(9, 2, 0, 1)), "$9 is missing");
    assert_eq!(with_step(add(2, 1, 0, 1)), "`add` may not write $1, which is Input(0)");
    assert_eq!(with_step(add(2, 2, 0, 1)), "`add` writes $2, and takes it twice");
    assert_eq!(with_step(add(1, 2, 0, Expr::symbol("m"))), "`m` has no value where it is used");
    // Only one branch of the choice writes it.
    assert_eq!(with_step(add(3, 2, 0, 1)), "`add` reads $3 before it is filled");
    assert_eq!(refusal(chain(), &|code| code.steps.clear()), "the output `y` is not written");
    assert_eq!(refusal(chain(), &|code| code.kernels.clear()), "kernel 0 is missing");
    assert_eq!(refusal(chain(), &|code| code.modules.clear()), "the module of `add` is missing");
    assert_eq!(refusal(chain(), &|code| code.buffers[1].ty = vector(3)), "$1 cannot be i32[3] as Input(0)");
    assert_eq!(
        refusal(chain(), &|code| code.prepare.push(add(1, 3, 0, 1))),
        "`n` has no value where it is used"
    );
    assert_eq!(refusal(weighted(), &|code| code.prepare.clear()), "`add` reads $3 before it is filled");
    assert!(refusal(weighted(), &|code| code.steps.push(add(1, 3, 0, 1))).ends_with("which is Prepared"));
}

#[test]
fn a_program_prints_its_buffers_and_steps() {
    insta::assert_snapshot!(chain());
}
