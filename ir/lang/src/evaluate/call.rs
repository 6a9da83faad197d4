//! Calls: how arguments bind a function's symbols and type parameters, and are held to its types.

use std::collections::{BTreeMap, HashMap};

use proc_macro2::Span;
use wavefuse_ir::ops::Literal;
use wavefuse_ir::{Builder, DType, Expr, Graph, TensorType, comma_separated};

use super::{At, Budget, Evaluated, Evaluator, Frame};
use crate::Value;
use crate::library::{self, Argument};
use crate::lines::Lines;
use crate::report::{Mistake, unknown};
use crate::syntax::{Code, Function, INTEGER_TYPE, Items, Name, Step, Type};

/// How deep calls, and constants that use constants, may stand in one another.
const MAX_CALL_DEPTH: usize = 128;
/// To bind a call's arguments and keep its result takes about as long as so many steps.
const STEPS_IN_A_CALL: usize = 4;

/// The graph of a function whose parameters all have tensor types.
pub(crate) fn graph(
    items: &Items,
    function: &Function,
    dtypes: &[DType],
    budget: &mut Budget,
    lines: Option<Lines<'_>>,
) -> Evaluated<Graph> {
    let Name { text: name, span } = &function.name;
    let builder = Builder::new(name);
    let (running, results) = (Vec::new(), HashMap::new());
    let mut evaluator = Evaluator { items, builder, budget, running, results, lines, outermost: None };
    let mut frame = Frame::new(function, dtypes, *span)?;
    let dtypes = frame.complete_types(*span)?;

    let typed =
        || function.parameters.iter().filter_map(|parameter| Some((parameter, parameter.ty.as_ref()?)));
    for symbol in typed().flat_map(|(_, ty)| &ty.shape).filter_map(|extent| evaluator.symbol(extent)) {
        frame.names.insert(symbol, Expr::symbol(symbol).into());
    }
    let mut inputs = Vec::new();
    for (parameter, ty) in typed() {
        let ty = evaluator.tensor_type(ty, &mut frame)?;
        evaluator.reach(parameter.name.span);
        let input = evaluator.builder.input(&parameter.name.text, ty, parameter.is_weight);
        inputs.push(Value::Tensor(input.at(parameter.name.span)?));
    }

    let result = evaluator.call(function, &dtypes, inputs, *span)?;
    let results = flattened(&result);
    if results.is_empty() {
        return Err(Mistake::at(function.end(), "a graph needs a result"));
    }
    evaluator.reach(function.end());
    let mut outputs = Vec::new();
    for (position, value) in results.iter().enumerate() {
        let name = match function.results.get(position) {
            Some((Some(name), _)) => name.text.clone(),
            _ if results.len() == 1 => "output".into(),
            _ => format!("output{position}"),
        };
        outputs.push((name, value.tensor(&mut evaluator.builder).at(function.end())?));
    }
    evaluator.builder.finish(outputs).at(*span)
}

/// The values in a tuple and in the tuples within it.
fn flattened(value: &Value) -> Vec<&Value> {
    match value {
        Value::List(list) if list.is_tuple => list.items.iter().flat_map(flattened).collect(),
        single => vec![single],
    }
}

impl Function {
    /// The token of the step that gives the result.
    fn end(&self) -> Span {
        self.body.last().map_or(self.name.span, |(_, span)| *span)
    }
}

impl<'a> Frame<'a> {
    fn new(function: &'a Function, dtypes: &[DType], span: Span) -> Evaluated<Self> {
        let parameters = &function.type_parameters;
        if dtypes.len() > parameters.len() {
            let (name, count) = (&function.name.text, parameters.len());
            return Err(Mistake::at(
                span,
                format!("`{name}` has {count} type parameters, not {}", dtypes.len()),
            ));
        }
        let given = parameters
            .iter()
            .zip(dtypes)
            .map(|((name, _), &dtype)| (name.text.as_str(), Value::DType(dtype)));
        let variables = vec![Value::None; function.variables.len()];
        Ok(Self { function, names: BTreeMap::from_iter(given), variables })
    }

    /// Gives `ty` the value `dtype`, if it is a type parameter that has none yet.
    fn infer_type(&mut self, ty: &'a Type, dtype: DType) {
        if self.function.type_parameters.iter().any(|(name, _)| name.text == ty.dtype.text) {
            self.names.entry(&ty.dtype.text).or_insert(Value::DType(dtype));
        }
    }

    /// The value of every type parameter, with defaults for those that have none.
    fn complete_types(&mut self, span: Span) -> Evaluated<Vec<DType>> {
        let function = self.function;
        let complete = |(name, default): &'a (Name, Option<DType>)| {
            let dtype = match (self.names.get(name.text.as_str()), default) {
                (Some(Value::DType(dtype)), _) | (_, Some(dtype)) => *dtype,
                _ => {
                    let (function, name) = (&function.name.text, &name.text);
                    let cure =
                        format!("name it as `{function}::<f32>`, or declare a default as `<{name} = f32>`");
                    return Err(Mistake::at(span, format!("nothing says which type `{name}` is; {cure}")));
                }
            };
            self.names.insert(&name.text, Value::DType(dtype));
            Ok(dtype)
        };
        function.type_parameters.iter().map(complete).collect()
    }
}

impl<'a> Evaluator<'a> {
    /// A program's own function hides the library's, unless it is called as a method.
    pub(super) fn call_by_name(
        &mut self,
        name: &str,
        is_method: bool,
        types: Vec<Value>,
        mut arguments: Vec<Argument<'_>>,
        span: Span,
    ) -> Evaluated {
        let is_builtin = library::names_and_aliases().any(|builtin| builtin == name);
        let Some(function) = self.items.get(name, false).filter(|_| !(is_method && is_builtin)) else {
            if !is_builtin {
                let known = self.items.names(false).chain(library::names_and_aliases());
                return Err(Mistake::at(span, unknown("function", name, known)));
            }
            arguments.extend(types.into_iter().map(|dtype| (Some("dtype"), dtype)));
            return library::call(&mut self.builder, name, arguments).at(span);
        };
        let dtype = |value: &Value| match value {
            Value::DType(dtype) => Ok(*dtype),
            other => other.mismatch(&self.builder, "a type").at(span),
        };
        let dtypes = types.iter().map(dtype).collect::<Evaluated<Vec<_>>>()?;
        let parameters: Vec<&str> =
            function.parameters.iter().map(|parameter| parameter.name.text.as_str()).collect();
        let arguments = library::bind(name, &parameters, arguments).at(span)?;
        self.call(function, &dtypes, arguments, span)
    }

    pub(super) fn call(
        &mut self,
        function: &'a Function,
        dtypes: &[DType],
        arguments: Vec<Value>,
        span: Span,
    ) -> Evaluated {
        let name = function.name.text.as_str();
        let tensors = arguments.iter().map(|argument| match argument {
            Value::Tensor(id) => Some(*id),
            _ => None,
        });
        let key = tensors.collect::<Option<Vec<_>>>().map(|tensors| (name, dtypes.to_vec(), tensors));
        if let Some(result) = key.as_ref().and_then(|key| self.results.get(key)) {
            return Ok(result.clone());
        }
        if let Some(start) = self.running.iter().position(|&running| running == name) {
            let cycle = self.running[start..].join(" -> ");
            return Err(Mistake::at(
                span,
                format!("`{name}` is recursive ({cycle} -> {name}), which a graph cannot be"),
            ));
        }
        if self.running.len() == MAX_CALL_DEPTH {
            return Err(Mistake::at(
                span,
                format!("calls are nested above the limit of {MAX_CALL_DEPTH} levels"),
            ));
        }

        self.budget.spend(STEPS_IN_A_CALL, span)?;
        self.running.push(name);
        let mut frame = self.enter(function, dtypes, &arguments, span)?;
        let result = self.value(&function.body, &mut frame).and_then(|result| self.leave(result, &mut frame));
        // Only the innermost call explains itself, and it is the one whose name is still on top.
        let is_innermost =
            self.running.last() == Some(&name) && self.running.len() > 1 && !arguments.is_empty();
        let result = result.map_err(|mut mistake| {
            if is_innermost {
                let arguments = comma_separated(arguments.iter().map(|value| value.describe(&self.builder)));
                mistake.message += &format!(" (in the call `{name}({arguments})`)");
            }
            mistake
        })?;
        self.running.pop();
        self.results.extend(key.map(|key| (key, result.clone())));
        Ok(result)
    }

    fn enter(
        &mut self,
        function: &'a Function,
        dtypes: &[DType],
        arguments: &[Value],
        span: Span,
    ) -> Evaluated<Frame<'a>> {
        let mut frame = Frame::new(function, dtypes, span)?;
        let pairs = || function.parameters.iter().zip(arguments);
        let tensors =
            || pairs().filter_map(|(parameter, argument)| Some((parameter.tensor_type()?, argument)));
        // Tensors decide a type parameter before numbers do.
        for is_tensor in [true, false] {
            for (ty, argument) in tensors().filter(|(_, argument)| argument.has_type() == is_tensor) {
                frame.infer_type(ty, Value::common_dtype(&self.builder, std::slice::from_ref(argument)));
            }
        }
        frame.complete_types(span)?;
        for (parameter, argument) in pairs().filter(|(parameter, _)| parameter.tensor_type().is_none()) {
            frame.names.insert(&parameter.name.text, argument.clone());
        }
        for (ty, argument) in tensors() {
            let dtype = self.dtype(&ty.dtype, &frame)?;
            let tensor = argument.tensor_like(&mut self.builder, dtype).at(span)?;
            let found = self.builder.shape(tensor);
            for (axis, symbol) in
                ty.shape.iter().enumerate().filter_map(|(axis, extent)| Some((axis, self.symbol(extent)?)))
            {
                // With the wrong rank the symbol stands for itself, and the check below shows it so.
                let extent =
                    if found.len() == ty.shape.len() { found[axis].clone() } else { Expr::symbol(symbol) };
                frame.names.entry(symbol).or_insert(extent.into());
            }
        }
        for (variable, (parameter, argument)) in pairs().enumerate() {
            let what = format!("`{}` of `{}`", parameter.name.text, function.name.text);
            frame.variables[variable] = match &parameter.ty {
                Some(ty) => self.conform(argument.clone(), ty, &what, span, &mut frame)?,
                None => argument.clone(),
            };
        }
        Ok(frame)
    }

    /// Holds a function's result to the types that it declares.
    fn leave(&mut self, result: Value, frame: &mut Frame<'a>) -> Evaluated {
        let function = frame.function;
        let (span, what) = (function.end(), format!("the result of `{}`", function.name.text));
        match (&function.results[..], &result) {
            ([], _) => Ok(result),
            // A constant stays a plain number, which dimensions and tensors of any type can use.
            ([(_, ty)], Value::Number(number)) if function.is_constant => {
                self.conform(result.clone(), ty, &what, span, frame)?;
                Ok(match (number.literal(), DType::from_name(&ty.dtype.text)) {
                    (Some(&Literal::Integer(value)), Some(dtype)) if dtype.is_float() => {
                        Literal::Float(value as f64).into()
                    }
                    _ => result,
                })
            }
            (types, Value::List(list)) if list.is_tuple && list.items.len() == types.len() => {
                let items = list.items.iter().zip(types);
                let items = items.map(|(item, (_, ty))| self.conform(item.clone(), ty, &what, span, frame));
                Value::list(items.collect::<Evaluated<_>>()?, true).at(span)
            }
            ([(_, ty)], _) => self.conform(result, ty, &what, span, frame),
            (types, _) => result.mismatch(&self.builder, &format!("{} results", types.len())).at(span),
        }
    }

    /// `value` as the type `ty`, which is declared for `what`.
    pub(super) fn conform(
        &mut self,
        value: Value,
        ty: &'a Type,
        what: &str,
        span: Span,
        frame: &mut Frame<'a>,
    ) -> Evaluated {
        if ty.dtype.text == INTEGER_TYPE && ty.shape.is_empty() {
            return value.dimension(&self.builder).at(span).map(|_| value);
        }
        let expected = self.tensor_type(ty, frame)?;
        let tensor = value.tensor_like(&mut self.builder, expected.dtype).at(span)?;
        match self.builder.ty(tensor) {
            found if *found == expected => Ok(Value::Tensor(tensor)),
            found => Err(Mistake::at(span, format!("expected {expected} for {what}, but found {found}"))),
        }
    }

    /// The name, if this extent is a symbol and no more.
    fn symbol(&self, extent: &'a Code) -> Option<&'a str> {
        let [(Step::Lookup(name), _)] = &extent[..] else { return None };
        (!name.starts_with(char::is_uppercase) && name != "_" && self.items.get(name, true).is_none())
            .then_some(name)
    }

    fn dtype(&self, Name { text, span }: &Name, frame: &Frame<'a>) -> Evaluated<DType> {
        if let Some(Value::DType(dtype)) = frame.names.get(text.as_str()) {
            return Ok(*dtype);
        }
        let parameters = frame.function.type_parameters.iter().map(|(name, _)| name.text.as_str());
        let known = parameters.chain(DType::ALL.iter().map(|dtype| dtype.name()));
        DType::from_name(text).ok_or_else(|| Mistake::at(*span, unknown("type", text, known)))
    }

    fn tensor_type(&mut self, ty: &'a Type, frame: &mut Frame<'a>) -> Evaluated<TensorType> {
        let (dtype, mut shape) = (self.dtype(&ty.dtype, frame)?, Vec::new());
        for code in &ty.shape {
            let extent = self.value(code, frame).map_err(|mut mistake| {
                if mistake.message.starts_with("unknown name") && !mistake.message.ends_with('?') {
                    mistake.message +=
                        "; a symbol is a lower-case name that is a whole extent of some parameter";
                }
                mistake
            })?;
            shape.push(extent.dimension(&self.builder).at(code[0].1)?);
        }
        Ok(TensorType { dtype, shape })
    }
}
